"""Parts of a GPU's time: what a container asks for, and what it is granted. All in percent."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, with_config

from gpushare.model.stored import STORED

ComputeClass = Literal["critical", "normal", "best-effort"]
WHOLE_CARD = 100
# The weight of a container that books less, so that none ever starves.
LEAST_WEIGHT = 2

_Percent = Annotated[int, Field(ge=1, le=WHOLE_CARD)]


@with_config(STORED)
@dataclass(frozen=True, slots=True)
class ComputeRequest:
    """None stands for what was not asked."""

    percent: _Percent | None = None
    limit_percent: _Percent | None = None
    compute_class: ComputeClass | None = None

    @property
    def guaranteed(self) -> bool:
        """Whether it counts on every neighbour giving way."""
        return self.percent is not None or self.compute_class == "critical"

    def __str__(self) -> str:
        return _in_words(self.percent, self.limit_percent, self.compute_class)


@with_config(STORED)
@dataclass(frozen=True, slots=True)
class ComputeGrant:
    """Each container with part of a GPU has one, if its node controls compute."""

    # False for one that is only measured, as it may be a rank of a collective. That books nothing.
    controlled: bool = True
    # What it books of its one GPU.
    percent: Annotated[int, Field(ge=0, le=WHOLE_CARD)] = 0
    limit_percent: _Percent | None = None
    compute_class: ComputeClass = "normal"
    # It was promised this, so only controlled containers may join it. False for a default.
    guaranteed: bool = False

    @property
    def weight(self) -> int:
        return max(self.percent, LEAST_WEIGHT)

    @property
    def is_default(self) -> bool:
        return not (self.guaranteed or self.limit_percent) and self.compute_class == "normal"

    def __str__(self) -> str:
        if not self.controlled:
            return "only measured"
        if self.compute_class == "best-effort":
            return _in_words(None, self.limit_percent, self.compute_class)
        compute_class = None if self.compute_class == "normal" else self.compute_class
        return _in_words(self.percent, self.limit_percent, compute_class)


def _in_words(percent: int | None, limit: int | None, compute_class: str | None) -> str:
    share = None if percent is None else f"{percent}%"
    cap = None if limit is None else f"at most {limit}%"
    return ", ".join(filter(None, (share, cap, compute_class)))


def default_percent(memory_mib: int, offered_mib: int, unbooked_percent: int) -> int:
    """Its fraction of the card's memory, as far as that much time is left."""
    return max(0, min(round(WHOLE_CARD * memory_mib / offered_mib), unbooked_percent))
