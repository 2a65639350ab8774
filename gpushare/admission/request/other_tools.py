"""How other tools let a container ask for GPUs, each in its own unit."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

from gpushare.admission.request.annotations import COMPUTE, COUNT, MEMORY, MODEL, UUID
from gpushare.model.cards.compute import WHOLE_CARD
from gpushare.model.cards.names import NOT
from gpushare.model.errors import InvalidValueError
from gpushare.model.quantity import parse_quantity
from gpushare.model.sizes import MIB

NVIDIA_GPUS = ("nvidia.com/gpu", "nvidia.com/gpu.shared")
KAI_CONTAINER = "gpu-fraction-container-name"

# Aliyun's plugin counts GiB unless it was started with MiB. No card has this many GiB.
_LEAST_ALIYUN_MIB = 512


@dataclass(frozen=True, slots=True)
class Word:
    """One resource or annotation of another tool, and the annotation of ours that it becomes."""

    ours: str
    # Gives our annotation's value, or None for a zero, which those tools read as not set.
    convert: Callable[[str], str | None]


def _whole_number(text: str) -> int:
    # The API server respells 3000 as 3k.
    if re.fullmatch(r"\d{1,9}(k|Ki|[eE]\d)?", text, re.ASCII):
        return int(parse_quantity(text))
    raise InvalidValueError(f'"{text:.64}" is not a plain whole number')


def _in_unit(unit: str) -> Callable[[str], str | None]:
    return lambda text: f"{number}{unit}" if (number := _whole_number(text)) else None


def _aliyun_memory(text: str) -> str | None:
    return _in_unit("Mi" if _whole_number(text) >= _LEAST_ALIYUN_MIB else "Gi")(text)


def _fraction(text: str) -> str:
    if not (re.fullmatch(r"0?\.\d{1,20}", text, re.ASCII) and Fraction(text)):
        raise InvalidValueError(f'"{text:.64}" is not a fraction between 0 and 1, such as 0.5')
    return f"{float(Fraction(text) * 100):.6g}%"


def _quantity(text: str) -> str:
    if (size := parse_quantity(text)) < MIB:
        raise InvalidValueError(f'"{text:.64}" is less than 1Mi: give its unit, as in 4Gi')
    return f"{math.ceil(size / MIB)}Mi"


def _cores(text: str) -> str | None:
    # HAMi reads more than 100 as 100.
    return f"{percent}%" if (percent := min(_whole_number(text), WHOLE_CARD)) else None


CORES = Word(COMPUTE, _cores)
_COUNT = Word(COUNT, _in_unit(""))
_MIB = Word(MEMORY, _in_unit("Mi"))
_PERCENT = Word(MEMORY, _in_unit("%"))

# Of two sizes the earlier counts, as it does in that tool. The chart selects pods by these names.
RESOURCES = {
    **dict.fromkeys(NVIDIA_GPUS, _COUNT),
    "nvidia.com/gpumem": _MIB,
    "nvidia.com/gpumem-percentage": _PERCENT,
    "volcano.sh/vgpu-number": _COUNT,
    "volcano.sh/vgpu-memory-percentage": _PERCENT,
    "volcano.sh/vgpu-memory": _MIB,
    "volcano.sh/gpu-number": _COUNT,
    "volcano.sh/gpu-memory": _MIB,
    "aliyun.com/gpu-mem": Word(MEMORY, _aliyun_memory),
}
# A zero here asks for no GPU, whatever size stands beside it.
DECISIVE_COUNTS = ("nvidia.com/gpu", "volcano.sh/vgpu-number")
# HAMi gives a GPU to a container that names only this.
IMPLIES_A_GPU = "nvidia.com/gpucores"

# For one container of the pod.
KAI_ANNOTATIONS = {
    "gpu-fraction": Word(MEMORY, _fraction),
    "gpu-memory": _MIB,
    "gpu-fraction-num-devices": _COUNT,
}
# NVIDIA's, for the container that it names. The chart selects pods by the same pattern.
NVIDIA_MEMORY_KEY = re.compile("^nvidia[.]com/container[.]([^.]+)[.]gpu-memory[.](request|limit)$")
NVIDIA_MEMORY = Word(MEMORY, _quantity)
# For every container that gets a GPU.
# With our word, and what marks each entry there.
CARD_CHOICES = {
    "nvidia.com/use-gputype": (MODEL, ""),
    "nvidia.com/nouse-gputype": (MODEL, NOT),
    "nvidia.com/use-gpuuuid": (UUID, ""),
    "nvidia.com/nouse-gpuuuid": (UUID, NOT),
    "volcano.sh/vgpu-use-gpuuuid": (UUID, ""),
    "volcano.sh/vgpu-nouse-gpuuuid": (UUID, NOT),
}
KAI_QUEUE_LABELS = ("kai.scheduler/queue", "runai/queue")

# Percent of a GPU's time. Those tools hold a container to it only while others want the card,
# unless it has this variable, so it is a share and not a cap.
COMPUTE_SHARES = (IMPLIES_A_GPU, "volcano.sh/vgpu-cores")
CORE_POLICY, ALWAYS_CAPPED = "GPU_CORE_UTILIZATION_POLICY", ("force", "FORCE")

_NO_COMPUTE_SHARE = "gpushare divides GPU memory, not compute, unless compute.enabled is set"
_NO_CHOICE_OF_CARD = "gpushare picks the card: use gpushare.io/gpu-model, gpu-uuid or a GPUPool"
_NO_MODE = "gpushare has one way to share a GPU, and uses neither MIG nor MPS"
RESOURCES_WITHOUT_EQUAL = {
    **dict.fromkeys(COMPUTE_SHARES, _NO_COMPUTE_SHARE),
    "nvidia.com/priority": "where compute is divided, set gpushare.io/compute-class instead",
}
ANNOTATIONS_WITHOUT_EQUAL = {
    "nvidia.com/numa-bind": _NO_CHOICE_OF_CARD,
    "nvidia.com/vgpu-mode": _NO_MODE,
    "volcano.sh/vgpu-mode": _NO_MODE,
    "hami.io/gpu-scheduler-policy": "set gpushare.io/placement instead",
    "hami.io/node-scheduler-policy": "set gpushare.io/placement instead",
}
# Each follows nvidia.com/container.NAME.
NVIDIA_KEYS_WITHOUT_EQUAL = {
    "gpu-compute.request": "where compute is divided, set gpushare.io/compute instead",
    "gpu-compute.mode": _NO_MODE,
    "gpus.devices": _NO_CHOICE_OF_CARD,
}

KEYS = frozenset({*RESOURCES, *RESOURCES_WITHOUT_EQUAL, *KAI_ANNOTATIONS})


def is_known(key: str) -> bool:
    return key in KEYS or bool(NVIDIA_MEMORY_KEY.match(key))
