"""Decides when to have the kubelet try a pod's tickets again. No I/O.

Left alone it waits 60 to 90 seconds, but it tries at once when the pod changes.
"""

from collections.abc import Mapping
from typing import NamedTuple

# Long enough for the kubelet to mount most new pods' volumes, which comes first.
_FIRST_PAUSE = 3.0
# Beyond this the kubelet's own retry is as quick.
_LONGEST_PAUSE = 60.0


class _Retry(NamedTuple):
    due: float
    pause: float


class WakeSchedule:
    def __init__(self) -> None:
        self._retries: dict[str, _Retry] = {}

    def due(self, unprepared: Mapping[str, bool], now: float, at_once: bool) -> list[str]:
        """``unprepared`` says by UID whether the pod would pass the node's recheck."""
        before, self._retries, due = self._retries, {}, []
        for uid, passes in unprepared.items():
            retry = before.get(uid, _Retry(now + _FIRST_PAUSE, _FIRST_PAUSE * 2))
            if at_once or not passes:
                retry = _Retry(now, _FIRST_PAUSE)
            if passes and retry.due <= now and retry.pause <= _LONGEST_PAUSE:
                due.append(uid)
                retry = _Retry(now + retry.pause, retry.pause * 2)
            self._retries[uid] = retry
        return due
