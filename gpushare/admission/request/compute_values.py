"""Reads the values of ``compute``, ``compute-limit`` and ``compute-class``."""

import math
import re
from fractions import Fraction
from typing import get_args

from gpushare.model.cards.compute import WHOLE_CARD, ComputeClass
from gpushare.model.errors import InvalidValueError

_PART = re.compile(r"\+?(\d{1,9}\.?\d{0,20}|\.\d{1,20})\s*(%?)", re.ASCII)


def parse_percent(text: str) -> int:
    """30% or 0.3, as for a share of memory."""
    quoted = f'"{text:.64}"'
    match = _PART.fullmatch(text.strip())
    if match is None:
        raise InvalidValueError(
            f"{quoted} is not a part of a GPU's time: write a share such as 30%"
        )
    number = Fraction(match[1])
    percent = number if match[2] or number >= 1 else number * WHOLE_CARD
    if percent > WHOLE_CARD:
        raise InvalidValueError(f"{quoted} is more than all of one GPU's time: write up to 100%")
    if not percent:
        raise InvalidValueError(
            f"{quoted} would leave it no time: remove the key, or for only the time that others "
            "leave, set compute-class to best-effort"
        )
    if not match[2] and number == 1:
        raise InvalidValueError(f"{quoted} is ambiguous: write 1%, or 100% for all of a GPU's time")
    if percent.denominator != 1:
        near = " or ".join(f"{n}%" for n in (math.floor(percent), math.ceil(percent)) if n)
        raise InvalidValueError(f"{quoted} is finer than time is divided: write {near}")
    if not match[2] and number > 1:
        raise InvalidValueError(f"{quoted} has no unit: did you mean {percent}%?")
    return int(percent)


def parse_class(text: str) -> str:
    classes: tuple[str, ...] = get_args(ComputeClass)
    typed = re.sub(r"[-_\s]", "", text).lower()
    for name in classes:
        if typed == name.replace("-", ""):
            return name
    raise InvalidValueError(
        f'"{text:.64}" is not a compute class: write critical, normal or best-effort'
    )
