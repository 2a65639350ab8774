"""Loops of launches that are too quick to be sent call by call. This runs in a worker."""

import ctypes
import mmap
import statistics
import tempfile
import time
from collections.abc import Callable

from gpushare.verify.api import Constant
from gpushare.verify.calls import call
from gpushare.verify.errors import ProbeError

_MARKS = 50
_MARKED_KERNEL_SECONDS = 0.001
_SHORT_KERNEL_SECONDS = 50e-6
_SHORT_KERNELS = 500
_LONGEST_MARK_SECONDS = 1.0


def _launch(function: int, stream: int, seconds: float) -> None:
    call("cuLaunchKernel", [function, 1, 1, 1, 1, 1, 1, 0, stream, [int(seconds * 1e9)], []])


def time_marks(function: int, stream: int, folder: str) -> tuple[float, float]:
    """Seconds by which a mark is late, and by which it slows the kernels around it."""
    with tempfile.TemporaryFile(dir=folder) as file:
        file.truncate(mmap.PAGESIZE)
        completed = ctypes.c_uint32.from_buffer(mmap.mmap(file.fileno(), mmap.PAGESIZE))
    address = ctypes.addressof(completed)
    call("cuMemHostRegister_v2", [address, mmap.PAGESIZE, Constant.CU_MEMHOSTREGISTER_DEVICEMAP])
    pointer = call("cuMemHostGetDevicePointer_v2", [address, 0])

    def mark(number: int) -> None:
        call("cuStreamWriteValue32_v2", [stream, pointer, number, 0])

    def arrival(number: int) -> float:
        started = time.monotonic()
        _launch(function, stream, _MARKED_KERNEL_SECONDS)
        mark(number)
        # No call to the driver may be needed to bring it.
        while completed.value != number:
            if time.monotonic() - started > _LONGEST_MARK_SECONDS:
                raise ProbeError(f"a mark did not arrive in {_LONGEST_MARK_SECONDS:g} s")
        return time.monotonic() - started

    def each_kernel(after: Callable[[int], None]) -> float:
        started = time.monotonic()
        for number in range(_SHORT_KERNELS):
            _launch(function, stream, _SHORT_KERNEL_SECONDS)
            after(number)
        call("cuStreamSynchronize", [stream])
        return (time.monotonic() - started) / _SHORT_KERNELS

    late = statistics.median(map(arrival, range(1, _MARKS + 1))) - _MARKED_KERNEL_SECONDS
    cost = each_kernel(mark) - each_kernel(lambda _: None)
    call("cuMemHostUnregister", [address])
    return late, max(0.0, cost)


def count_kernels(
    function: int, stream: int, kernel_seconds: float, batch: int, start: float, end: float
) -> float:
    """Launches batch after batch until `end`. Returns how many kernels a second ran from `start`.

    Both are readings of the monotonic clock, which all processes share.
    """
    ran, before = 0.0, time.monotonic()
    while before < end:
        for _ in range(batch):
            _launch(function, stream, kernel_seconds)
        call("cuStreamSynchronize", [stream])
        after = time.monotonic()
        ran += batch * max(0, min(after, end) - max(before, start)) / (after - before)
        before = after
    return ran / (end - start)
