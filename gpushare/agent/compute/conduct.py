"""Whether a container that was granted control really waits for its turns. No I/O."""

from dataclasses import dataclass

from gpushare.hook.arbiter import TimeAccount

# A new context shows in NVML before its hook has tried a mark and the arbiter has found its file.
GRACE_SECONDS = 10.0
# NVML's samples are coarse, so only a long and wide difference means anything.
_COMPARED_SECONDS = 300.0
_OVERRUN_FACTOR, _OVERRUN_MARGIN = 1.5, 0.1

_FAULTS = {
    "absent": "it has the GPU open without a hook that takes turns, such as an earlier release's",
    "uncontrolled": "its hook cannot follow the GPU's progress, or cannot be told its turn",
    "damaged": "its activity file is damaged",
}
_OVERRUN = "NVML shows far more use of the GPU than its hook accounts for"


@dataclass(slots=True)
class Conduct:
    """One container on one GPU."""

    fault: str | None = None
    _amiss_seconds: float = 0.0
    _overran: bool = False
    # Since the last comparison, and only while the arbiter watched.
    _watched: float = 0.0
    _charged: float = 0.0
    _sampled: float = 0.0

    def observe(
        self, growth: TimeAccount, seconds: float, holds_memory: bool, nvml_ratio: float | None
    ) -> None:
        """`growth` has what the account gained in those seconds."""
        if growth.control == "absent" and not holds_memory:
            self.fault, self._amiss_seconds, self._overran = None, 0, False
            return
        if nvml_ratio is not None:
            self._compare(growth, nvml_ratio)
        self._amiss_seconds = self._amiss_seconds + seconds if growth.control in _FAULTS else 0
        if self._amiss_seconds >= GRACE_SECONDS:
            self.fault = _FAULTS[growth.control]
        else:
            self.fault = _OVERRUN if self._overran else None

    def _compare(self, growth: TimeAccount, nvml_ratio: float) -> None:
        self._watched += growth.watched_seconds
        self._charged += growth.used_seconds
        self._sampled += nvml_ratio * growth.watched_seconds
        if self._watched >= _COMPARED_SECONDS:
            allowed = _OVERRUN_FACTOR * self._charged + _OVERRUN_MARGIN * self._watched
            self._overran = self._sampled > allowed
            self._watched = self._charged = self._sampled = 0


def gained(before: TimeAccount, after: TimeAccount) -> TimeAccount:
    return TimeAccount(
        after.key,
        after.gpu,
        after.control,
        after.launches - before.launches,
        max(after.used_seconds - before.used_seconds, 0),
        max(after.waited_seconds - before.waited_seconds, 0),
        max(after.watched_seconds - before.watched_seconds, 0),
    )
