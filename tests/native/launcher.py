"""Drives programs/launcher.c: a puppet that launches kernels of known length."""

import time

from tests.native.builds import Builds
from tests.native.puppet import OUT, Puppet

MS = 1_000_000
ENTRY_POINTS = [
    f"cuLaunch{name}{suffix}"
    for name in ("Kernel", "CooperativeKernel", "KernelEx")
    for suffix in ("", "_ptsz")
]
LEGACY, PER_THREAD = 1, 2
NON_BLOCKING = 1
NOT_READY = 600


def launcher(builds: Builds, kind: str = "release"):
    return builds.puppet(kind, "launcher")


def seconds_of(call, *arguments) -> float:
    start = time.monotonic()
    call(*arguments)
    return time.monotonic() - start


def captured_graph(puppet: Puppet, nanoseconds: int, kernels: int) -> int:
    stream = puppet.cuStreamCreate(OUT, 0)
    puppet.cuStreamBeginCapture_v2(stream, 0)
    puppet.launch(nanoseconds, kernels, stream)
    return puppet.cuGraphInstantiateWithFlags(OUT, puppet.cuStreamEndCapture(stream, OUT), 0)


class HostWord:
    """Four bytes that streams can write and wait for."""

    def __init__(self, puppet: Puppet):
        self.puppet, self.address = puppet, puppet.cuMemHostAlloc(OUT, 4096, 0)

    def read(self) -> int:
        _, [copy] = self.puppet.raw("memcpy", bytes(4), self.address, 4)
        return int.from_bytes(copy, "little")

    def block(self, stream: int):
        self.puppet.cuStreamWaitValue32_v2(stream, self.address, 1, 0)

    def release(self):
        self.puppet.raw("memset", self.address, 1, 1)
