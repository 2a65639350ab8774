"""The file in which a simulated GPU keeps time. native/simgpu/shared_time.h defines it."""

import fcntl
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_SETTINGS = struct.Struct("QQ")
_HEAD = struct.Struct(_SETTINGS.format + "Q")
_TALLY = struct.Struct("QI12x")
_MAX_TALLIES = 4096


class TimelineFile:
    def __init__(self, state_folder: Path, gpu: int) -> None:
        self._path = state_folder / f"time{gpu}"

    def create(self) -> None:
        """The driver makes it grow at the first kernel that takes time."""
        self._path.unlink(missing_ok=True)
        self._path.write_bytes(bytes(_HEAD.size))
        self._path.chmod(0o666)

    def set_slices(self, slice_seconds: float, switch_seconds: float) -> None:
        with self.held(), self._path.open("r+b") as file:
            file.write(_SETTINGS.pack(round(slice_seconds * 1e9), round(switch_seconds * 1e9)))

    @contextmanager
    def held(self) -> Iterator[None]:
        """Stop a process inside this: stopped with the lock, it would stop the whole card."""
        with self._path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def useful_seconds(self) -> dict[int, float]:
        with self._path.open("rb") as file:
            *_, count = _HEAD.unpack(file.read(_HEAD.size))
            tallies = file.read(min(count, _MAX_TALLIES) * _TALLY.size)
        seconds: dict[int, float] = defaultdict(float)
        for nanoseconds, pid in _TALLY.iter_unpack(tallies):
            seconds[pid] += nanoseconds / 1e9
        return dict(seconds)
