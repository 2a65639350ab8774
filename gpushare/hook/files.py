"""The compiled hook, and the limits that it reads (see native/hook/limits_file.h)."""

from collections.abc import Mapping
from pathlib import Path

from gpushare.model.errors import GpushareError, InvalidValueError
from gpushare.model.sizes import MIB

LIBRARY_NAME = "libgpushare.so"
COMPUTE_LIBRARY_NAME = "libgpushare-compute.so"
EXEC_LIBRARY_NAME = "libgpushare-exec.so"
LIMITS_NAME = "limits"
EVERY_GPU = "*"
MOST_GPUS = 32


def library_path(name: str = LIBRARY_NAME) -> Path:
    path = Path(__file__).resolve().with_name(name)
    if not path.is_file():
        raise GpushareError(f"{path} is missing: reinstall gpushare on Linux, which compiles it")
    return path


def format_limits(mib_by_gpu: Mapping[str, int], context_overhead_mib: int | None) -> str:
    """GPUs are named by UUID, or by `EVERY_GPU`. With no overhead, the hook goes by the card."""
    if len(mib_by_gpu) > MOST_GPUS:
        raise InvalidValueError(f"one container can share at most {MOST_GPUS} GPUs")
    if context_overhead_mib is None:
        head = "gpushare-limits 2\ncontext-overhead auto\n"
    else:
        head = f"gpushare-limits 1\ncontext-overhead {context_overhead_mib * MIB}\n"
    return head + "".join(f"gpu {gpu} {mib * MIB}\n" for gpu, mib in mib_by_gpu.items()) + "end\n"
