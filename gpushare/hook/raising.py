"""Raises the limits of a running container, whose hook reads them again when it runs short."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress

from gpushare.hook.files import LIMITS_NAME
from gpushare.model.sizes import MIB

_GPU_LINE = re.compile(rb"^gpu ([-\w]+) (\d{1,19})$", re.MULTILINE)
_LONGEST = 4096
_DRAFT_NAME = f".{LIMITS_NAME}-raised"


def raise_limits(folder: int, mib_by_gpu: Mapping[str, int]) -> bool:
    """Takes a descriptor of the container's hook folder, and returns whether anything rose.

    The rest of the file stays as it is, since the pod's hook may be of another release.
    """

    def opener(name: str, flags: int) -> int:
        return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)

    def raised(line: re.Match[bytes]) -> bytes:
        granted = mib_by_gpu.get(line[1].decode(), 0) * MIB
        return b"gpu %s %d" % (line[1], max(int(line[2]), granted))

    with open(LIMITS_NAME, "rb", opener=opener) as file:
        present = file.read(_LONGEST)
    if not present or (wanted := _GPU_LINE.sub(raised, present)) == present:
        return False
    with suppress(FileNotFoundError):
        os.unlink(_DRAFT_NAME, dir_fd=folder)
    with open(_DRAFT_NAME, "xb", opener=opener) as draft:
        draft.write(wanted)
        os.fchmod(draft.fileno(), 0o444)
    os.replace(_DRAFT_NAME, LIMITS_NAME, src_dir_fd=folder, dst_dir_fd=folder)
    return True
