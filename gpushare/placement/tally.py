"""Running totals that forget a key at zero, so that equal contents always compare equal."""

from collections.abc import Hashable
from typing import TypeVar

K = TypeVar("K", bound=Hashable)


def tally(totals: dict[K, int], key: K, amount: int) -> None:
    if total := totals.get(key, 0) + amount:
        totals[key] = total
    else:
        totals.pop(key, None)
