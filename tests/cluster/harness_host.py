"""Sees what a sandbox has left on the machine, for tests that start their own."""

import os
import uuid
from contextlib import suppress
from pathlib import Path

from gpushare.sandbox.cluster import STATE

_SYSCTLS = ["vm/overcommit_memory", "kernel/panic", "kernel/hostname", "net/ipv4/ip_forward"]


class HostWatch:
    """Made before the start. Commands get ``env``, by which their descendants are recognised."""

    def __init__(self) -> None:
        mark = uuid.uuid4().hex
        self.env = {**os.environ, "SANDBOX_TEST_MARK": mark}
        self._mark = mark.encode()
        self._before = _host_state()

    def processes(self) -> set[str]:
        found = set()
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if self._mark in (folder / "environ").read_bytes():
                    found.add("process " + (folder / "comm").read_text().strip())
        return found

    def traces(self) -> set[str]:
        return self.processes() | (_host_state() - self._before)

    def sees_containers(self) -> bool:
        return any(trace.startswith("cgroup ") for trace in self.traces())


def _host_state() -> set[str]:
    cgroups = Path("/sys/fs/cgroup")
    tops = [*cgroups.glob("k*"), *cgroups.glob("*/k*")]  # k8s.io, kubepods and kubelet
    mounts = Path("/proc/self/mountinfo").read_text().splitlines()
    return {
        *(f"cgroup {folder}" for top in tops for folder, _, _ in os.walk(top)),
        *(f"mount {line.split()[4]}" for line in mounts),
        *(f"interface {link.name}" for link in Path("/sys/class/net").iterdir()),
        *(f"device {device}" for device in Path("/dev").glob("nvidia*")),
        *(f"sysctl {name}={Path('/proc/sys', name).read_text()}" for name in _SYSCTLS),
        *([f"folder {STATE}"] if STATE.exists() else []),
    }
