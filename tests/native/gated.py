"""Real processes under the hook's second build, and a view of their `gate` and `activity`."""

import os
import struct
from typing import NamedTuple

from gpushare.hook.account import FILE_NAME
from gpushare.hook.arbiter import ACTIVITY_NAME, EMPTY_GATE, GATE_NAME, TimeTenant
from gpushare.hook.run import hooked_environment
from tests.native.activity import SLOT
from tests.native.lab import Lab
from tests.native.launcher import launcher
from tests.native.puppet import Puppet

STREAM_LANES = 24


class SlotView(NamedTuple):
    state: int
    launches: int
    waiting: int
    lanes: list[tuple[int, int]]  # submitted and completed

    @property
    def marks(self) -> list[int]:
        """Each lane's last, which counts the launches before it."""
        return [submitted for submitted, _ in self.lanes[:STREAM_LANES] if submitted]

    @property
    def busy(self) -> bool:
        return any(submitted != completed for submitted, completed in self.lanes)


class GatedContainer:
    def __init__(self, lab: Lab, name: str = "container"):
        self.lab, self.name, self.folder = lab, name, lab.folder / name
        self.folder.mkdir()
        self.gate, self.activity = self.folder / GATE_NAME, self.folder / ACTIVITY_NAME
        self.gate.write_bytes(EMPTY_GATE)

    def start(self, route="dlsym", device=0, **variables) -> Puppet:
        lab = self.lab
        hook, base = lab.builds.compute_hook(lab.kind), lab.machine.env() | variables
        environment = hooked_environment(base, hook, lab.limits, self.folder / FILE_NAME)
        puppet = lab.launch([launcher(lab.builds, lab.kind), route], environment)
        if device is not None:
            puppet.open_context(device)
        return puppet

    def set_gate(self, mode: int, puppet: Puppet | None = None, target_ms: int = 4):
        """In the arbiter's place. `puppet` keeps the heartbeat from now on."""
        with self.gate.open("r+b") as file:
            os.pwrite(file.fileno(), struct.pack("<I", target_ms * 1000), 16)
            os.pwrite(file.fileno(), struct.pack("<II", mode, 1), 0)
        if puppet:
            puppet.keep_heartbeat(bytes(self.gate) + b"\0")

    def slot(self, index: int = 0) -> SlotView:
        start = SLOT * (index + 1)
        fields = self.activity.read_bytes()[start : start + SLOT]
        lanes = list(struct.iter_unpack("<II", fields[48:]))
        return SlotView(*struct.unpack_from("<16xIII", fields), lanes)

    def tenant(self, percent: int, **terms) -> TimeTenant:
        gpus = (self.lab.uuids[0],)
        return TimeTenant(self.name, gpus, self.folder, ACTIVITY_NAME, GATE_NAME, percent, **terms)
