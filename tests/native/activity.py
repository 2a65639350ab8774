"""Stands in for a container's hooks, by writing `activity` and reading `gate` as layout.h says."""

import fcntl
import os
import struct
import uuid

from gpushare.hook.arbiter import ACTIVITY_NAME, EMPTY_GATE, GATE_NAME, TimeTenant

GPU = "GPU-5c89852c-d268-c3f3-1b07-005d5ae1dc3f"
OTHER_GPU = "GPU-00000000-0000-0000-0000-000000000001"
UNWATCHED, UNBOUNDED, OPEN, CLOSED = range(4)
CONTROLLED, UNCONTROLLED = 1, 2
SIZE, SLOT = 65536, 256


def header(slots=1, version=1):
    return struct.pack("<8sII", b"GPUSHACT", version, slots).ljust(SLOT, b"\0")


def slot(gpu=GPU, state=CONTROLLED, launches=0, waiting=0, polls=0, busy=False):
    card = uuid.UUID(gpu.removeprefix("GPU-")).bytes
    fields = struct.pack("<16sIIII16xII", card, state, launches, waiting, polls, busy, 0)
    return fields.ljust(SLOT, b"\0")


class PretendHook:
    """One process with a context, which lives until `die`."""

    def __init__(self, root, name, **fields):
        self.root, self.name = root, name
        (root / name).mkdir()
        self.activity, self.gate = root / name / ACTIVITY_NAME, root / name / GATE_NAME
        self.gate.write_bytes(EMPTY_GATE)
        self.activity.write_bytes(header().ljust(SIZE, b"\0"))
        self.file = self.activity.open("r+b")
        fcntl.fcntl(
            self.file, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, SLOT, 1, 0)
        )
        self.show(**fields)

    def show(self, **fields):
        os.pwrite(self.file.fileno(), slot(**fields), SLOT)

    def die(self):
        self.file.close()

    def mode(self):
        return struct.unpack_from("<I", self.gate.read_bytes())[0]

    def tenant(self, percent=50, **terms):
        paths = {"activity": f"{self.name}/{ACTIVITY_NAME}", "gate": f"{self.name}/{GATE_NAME}"}
        terms = {"gpus": (GPU,), **paths, **terms}
        return TimeTenant(key=self.name, root=self.root, percent=percent, **terms)
