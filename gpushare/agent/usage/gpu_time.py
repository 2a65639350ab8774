"""Shares out each card's time among containers, from NVML's samples. No I/O."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from gpushare.agent.devices.readings import TimeSamples

# A pod's UID and a container's name, and those with a GPU's UUID.
ContainerKey = tuple[str, str]
UseKey = tuple[str, str, str]

# A sample names one process, so a single second says little about a shared card.
_SMOOTHING_SECONDS = 10.0


def time_by_container(
    samples: TimeSamples, owners: Mapping[int, ContainerKey | None]
) -> dict[ContainerKey, float]:
    """Parts of the card's time. A container that was named is there even if its part is 0."""
    # Each process is rounded by itself, and a card has no more than all of its time.
    total = max(sum(samples.ratios.values()), 1)
    parts: dict[ContainerKey, float] = defaultdict(float)
    for pid, ratio in samples.ratios.items():
        if owner := owners.get(pid):
            parts[owner] += ratio / total
    return dict(parts)


@dataclass(slots=True)
class TimeMeter:
    """Seconds in all, and the part of recent time that they make up."""

    seconds: float = 0.0
    # None while there is no reading.
    ratio: float | None = None
    _weight: float = 0.0

    def add(self, seconds: float, within: float) -> None:
        if within <= 0:
            return
        self.seconds += seconds
        self._weight = self._weight * math.exp(-within / _SMOOTHING_SECONDS) + within
        before = self.ratio or 0.0
        self.ratio = min(before + (seconds / within - before) * within / self._weight, 1.0)

    def lose_track(self) -> None:
        self.ratio, self._weight = None, 0.0


def advance_meters(
    meters: Mapping[UseKey, TimeMeter],
    present: Collection[UseKey],
    readings: Mapping[UseKey, tuple[float, float]],
) -> dict[UseKey, TimeMeter]:
    """A reading is seconds, and the time within which they fell. A meter starts with its first."""
    kept = {
        key: meters.get(key) or TimeMeter() for key in present if key in meters or key in readings
    }
    for key, meter in kept.items():
        if key in readings:
            meter.add(*readings[key])
        else:
            meter.lose_track()
    return kept
