"""A pod's program that keeps a simulated GPU busy, and says how much of its time it got."""

import json

from tests.cluster.harness_pods import python

_PROGRAM = """
import ctypes, json, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
cuda = ctypes.CDLL("libcuda.so.1")
context, module, spin = (ctypes.c_void_p() for _ in range(3))
assert cuda.cuInit(0) == cuda.cuCtxCreate_v2(ctypes.byref(context), 0, 0) == 0
assert cuda.cuModuleLoadData(ctypes.byref(module), b"any image") == 0
assert cuda.cuModuleGetFunction(ctypes.byref(spin), module, b"spin") == 0
nanoseconds = ctypes.c_uint64(round({kernel_seconds} * 1e9))
arguments = (ctypes.c_void_p * 1)(ctypes.addressof(nanoseconds))
finished, reported = 0, 0
while True:
    for _ in range({kernels}):
        assert cuda.cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, None, arguments, None) == 0
    assert cuda.cuCtxSynchronize() == 0
    finished += {kernels}
    if (now := time.monotonic()) - reported >= 0.25:
        print(json.dumps({{"at": now, "useful": finished * {kernel_seconds}}}), flush=True)
        reported = now
    time.sleep({pause_seconds})
"""


def burner(kernel_seconds: float = 0.005, kernels: int = 10, pause_seconds: float = 0) -> list[str]:
    """Repeats a step: so many kernels, a synchronisation, and a pause."""
    return python(_PROGRAM.format(**locals()))


def useful_share(logs: str, last_seconds: float) -> float:
    """The part of the card's time that a burner's finished kernels took, lately."""
    reports = [json.loads(line) for line in logs.splitlines() if line.startswith("{")]
    last = reports[-1]
    first = next(report for report in reports if report["at"] >= last["at"] - last_seconds)
    return (last["useful"] - first["useful"]) / (last["at"] - first["at"])
