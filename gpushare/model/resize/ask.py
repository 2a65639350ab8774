"""The sizes that a running pod wants, as the webhook stores them in ``gpushare.io/resize``."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from pydantic import Field, with_config

from gpushare.model import names
from gpushare.model.grant import ContainerGrant
from gpushare.model.sizes import Share, format_size
from gpushare.model.stored import STORED, Format

# The annotations that may be raised. gpushare.cel.isSize in the chart has the same pattern.
SIZE_KEY = re.compile(rf"([a-z0-9-]+[.])?{re.escape(names.GPU_MEMORY)}")
# The reasons of events: the scheduler's, then the agent's.
RESIZE_REFUSED = "GPUMemoryResizeRefused"
RESIZED, RESIZE_FAILED = "GPUMemoryResized", "GPUMemoryResizeFailed"


@with_config(STORED)
@dataclass(frozen=True, slots=True)
class NewSize:
    """On each of one container's GPUs: a size or a share."""

    container: str
    gpu_memory_mib: Annotated[int, Field(ge=0, le=1 << 40)] = 0
    gpu_percent: Annotated[float, Field(gt=0, le=100)] | None = None

    @staticmethod
    def of(container: str, typed: int | Share) -> "NewSize":
        if isinstance(typed, Share):
            return NewSize(container, gpu_percent=typed.percent)
        return NewSize(container, typed)

    def memory_on(self, offered_mib: int) -> int:
        return Share(self.gpu_percent).of(offered_mib) if self.gpu_percent else self.gpu_memory_mib


@with_config(STORED)
@dataclass(frozen=True, slots=True)
class Resize:
    sizes: tuple[NewSize, ...]
    # What a refusal puts back into the raised annotations. Empty for one that was not there.
    before: Mapping[str, str]

    def __post_init__(self) -> None:
        if not all(map(SIZE_KEY.fullmatch, self.before)):
            raise ValueError(f"only {names.GPU_MEMORY} can be raised")

    def then(self, later: "Resize") -> "Resize":
        """One ask in place of both."""
        sizes = {size.container: size for size in (*self.sizes, *later.sizes)}
        return Resize(tuple(sizes.values()), {**later.before, **self.before})

    def to_json(self) -> str:
        return _FORMAT.dump(self)

    @staticmethod
    def from_json(text: str) -> "Resize":
        return _FORMAT.load(text)


_FORMAT = Format("resize", Resize)


class OpenResize(NamedTuple):
    """One that has no answer yet. An answer is valid only for this version of its pod."""

    stored: str
    pod_version: str


def is_kueues(labels: Iterable[str]) -> bool:
    """Kueue's quota goes by such a pod's resources, and so would not count its growth."""
    return any(label.startswith("kueue.x-k8s.io/") for label in labels)


def describe_size(part: ContainerGrant) -> str:
    """The agent's event has these words, and the command waits for them."""
    sizes = " and ".join(dict.fromkeys(format_size(gpu.memory_mib) for gpu in part.gpus))
    where = f" on each of its {len(part.gpus)} GPUs" if len(part.gpus) > 1 else ""
    return f'container "{part.name}" has {sizes} of GPU memory{where}'
