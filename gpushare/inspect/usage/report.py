"""What `usage` reports, and the arithmetic behind it. No I/O."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from gpushare.inspect.usage.queries import LABELS, UNKNOWN_QUOTA, Grouping, Stretch
from gpushare.model.sizes import MIB

Key = tuple[str, ...]

_STEPS_IN_PERIOD = 1440
_LONGEST_STEP_SECONDS = 120
# With 20,000 pods, more would pass Prometheus's limit on the samples of one query.
_STEPS_IN_STRETCH = 360
_LEAST_WATCHED_SECONDS = 3600
_HEADROOM = 1.25
_GI = 1024


@dataclass(frozen=True, slots=True)
class UsageRow:
    """A GPU-hour is all the memory of one card for an hour, or for `busy` all its time."""

    # None where the report is not by that. An empty quota stands for no quota.
    quota: str | None
    namespace: str | None
    pod: str | None
    granted_gpu_hours: float
    used_gpu_hours: float | None
    # The part of what was granted for which the driver gave no use.
    unmeasured_gpu_hours: float
    busy_gpu_hours: float | None


@dataclass(frozen=True, slots=True)
class UsageGap:
    start: str
    end: str
    # The most nodes that had pods and did not report. None if no node reported.
    silent_nodes: int | None


@dataclass(frozen=True, slots=True)
class SmallerSize:
    """Sizes are for each GPU."""

    namespace: str
    workload: str
    container: str
    granted_mib: int
    peak_mib: int
    suggested_mib: int


@dataclass(frozen=True, slots=True)
class UsageReport:
    prometheus: str
    start: str
    end: str
    by: Grouping
    rows: Sequence[UsageRow]
    gaps: Sequence[UsageGap]
    suggestions: Sequence[SmallerSize]

    @property
    def hours_of_unknown_quota(self) -> float:
        return sum(row.granted_gpu_hours for row in self.rows if row.quota == UNKNOWN_QUOTA)


def stretches(now: float, seconds: float) -> list[Stretch]:
    """The period that ends now, oldest first."""
    step = max(1, min(int(seconds / _STEPS_IN_PERIOD), _LONGEST_STEP_SECONDS))
    end, steps = int(now) // step * step, max(1, round(seconds / step))
    return [
        Stretch(end - later * step, min(_STEPS_IN_STRETCH, steps - later), step)
        for later in reversed(range(0, steps, _STEPS_IN_STRETCH))
    ]


def timestamp(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def usage_rows(by: Grouping, hours: Mapping[str, Mapping[Key, float]]) -> list[UsageRow]:
    """`hours` is by figure, then by the grouping's labels. The largest row comes first."""

    def row(key: Key) -> UsageRow:
        labels = dict(zip(LABELS[by], key, strict=True))
        figures = {name: round(found[key], 8) for name, found in hours.items() if key in found}
        return UsageRow(
            labels.get("quota"),
            labels.get("namespace"),
            labels.get("pod"),
            figures["granted"],
            figures.get("used"),
            figures.get("unmeasured", 0),
            figures.get("busy"),
        )

    granted = hours["granted"]
    return [row(key) for key in sorted(granted, key=lambda key: (-granted[key], key))]


def gaps(silent: Iterable[tuple[int, float]], step: int) -> list[UsageGap]:
    """Joins the steps at which `SILENT_NODES` has a value. Each stands for the time up to it."""
    runs: list[tuple[int, int, float]] = []
    for end, nodes in sorted(silent):
        if runs and runs[-1][1] == end - step and (runs[-1][2] < 0) == (nodes < 0):
            start, _, most = runs.pop()
            runs.append((start, end, max(most, nodes)))
        else:
            runs.append((end - step, end, nodes))
    return [
        UsageGap(timestamp(start), timestamp(end), None if nodes < 0 else int(nodes))
        for start, end, nodes in runs
    ]


def smaller_sizes(
    grants: Mapping[Key, float], peaks: Mapping[Key, float], watched_seconds: Mapping[Key, float]
) -> list[SmallerSize]:
    """Where the peak and a quarter more fit in half the grant. The greatest saving comes first."""
    found = []
    for key, peak in peaks.items():
        # One that never started, or whose processes the driver does not list, shows no need.
        if not 0 < peak < math.inf:
            continue
        granted_mib, peak_mib = int(grants.get(key, 0)) // MIB, math.ceil(peak / MIB)
        suggested_mib = max(1, math.ceil(peak_mib * _HEADROOM / _GI)) * _GI
        watched = watched_seconds.get(key, 0)
        if watched >= _LEAST_WATCHED_SECONDS and 2 * suggested_mib <= granted_mib:
            namespace, workload, container = key
            size = SmallerSize(namespace, workload, container, granted_mib, peak_mib, suggested_mib)
            found.append((-(granted_mib - suggested_mib) * watched, key, size))
    return [size for _, _, size in sorted(found)]
