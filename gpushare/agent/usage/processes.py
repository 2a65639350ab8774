"""Finds the container that a process of the node runs in."""

import re
import time
from collections.abc import Iterable
from pathlib import Path

# The forms differ by runtime, cgroup version and driver, but each holds the container's whole ID:
# .../ID, .../cri-containerd-ID.scope, .../crio-ID.scope/container, ...slice:cri-containerd:ID.
_CONTAINER_ID = re.compile(r"(?<![0-9a-f])[0-9a-f]{64}(?![0-9a-f])")


def container_ids(cgroup: str) -> tuple[str, ...]:
    """Outermost first, since a container chooses the names of the cgroups within its own."""
    found = sorted(
        (depth, match)
        for line in cgroup.splitlines()
        for depth, match in enumerate(_CONTAINER_ID.findall(line))
    )
    return tuple(dict.fromkeys(match for _, match in found))


class Processes:
    """Remembers a process for as long as NVML lists it."""

    def __init__(self, proc: Path) -> None:
        self._proc = proc
        self._known: dict[int, tuple[str, ...]] = {}

    def locate(self, pids: Iterable[int]) -> dict[int, tuple[str, ...]]:
        """No IDs for a process of the node itself. One that cannot be read is left out."""
        found = {}
        for pid in pids:
            if pid in self._known:
                found[pid] = self._known[pid]
                continue
            try:
                found[pid] = container_ids(
                    (self._proc / str(pid) / "cgroup").read_text(errors="replace")
                )
            except OSError:
                continue
        self._known = found
        return found

    def cpu_seconds(self, pids: Iterable[int]) -> float | None:
        """In all their threads. None if one cannot be read."""
        try:
            # The clocks of clock_getcpuclockid(3). /proc counts only in hundredths of a second.
            return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)
        except (OSError, OverflowError):
            return None
