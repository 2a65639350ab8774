"""Kubernetes quantities, as the API server spells them."""

import re
from decimal import ROUND_DOWN, Context
from fractions import Fraction
from functools import lru_cache

from gpushare.model.errors import InvalidValueError

_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)([A-Za-z]{0,2})", re.ASCII)
# Kubernetes accepts 1e999999999, which would take minutes to write out in full.
_BOUNDED = Context(prec=40, Emin=-40, Emax=40, rounding=ROUND_DOWN, traps=[])
_SCALES = (
    {suffix: Fraction(1000) ** power for power, suffix in enumerate([*"num", "", *"kMGTPE"], -3)}
) | {f"{prefix}i": Fraction(1024) ** power for power, prefix in enumerate("KMGTPE", 1)}


# The client library has a parser too, but importing it loads every API model.
@lru_cache(maxsize=4096)
def parse_quantity(text: str | int | float) -> Fraction:
    match = _QUANTITY.fullmatch(str(text))
    if not match or match[2] not in _SCALES:
        raise InvalidValueError(f'"{text!s:.64}" is not a Kubernetes quantity')
    return Fraction(_BOUNDED.create_decimal(match[1])) * _SCALES[match[2]]
