"""What a pod asks for, as the webhook stores it in ``gpushare.io/request``."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, Literal

from pydantic import Field, with_config

from gpushare.model.cards.compute import ComputeRequest
from gpushare.model.cards.names import NOT, allows_model, describe_choice
from gpushare.model.lifetime import Kind
from gpushare.model.resources import CardResources
from gpushare.model.sizes import Share
from gpushare.model.stored import STORED, Fields, Format, Version

Placement = Literal["pack", "spread"]
LARGEST_GANG = 1024


@with_config(STORED)
@dataclass(frozen=True, slots=True)
class ContainerRequest:
    """With GPUs, exactly one of the size and the share is set. Whole GPUs are 100 percent."""

    name: str
    kind: Kind = "app"
    gpu_count: Annotated[int, Field(ge=0, le=1024)] = 0
    gpu_memory_mib: Annotated[int, Field(gt=0, le=1 << 40)] | None = None
    gpu_percent: Annotated[float, Field(gt=0, le=100)] | None = None
    # In this and in `gpu_uuids`, an entry that starts with "!" excludes.
    gpu_models: tuple[str, ...] = ()
    rdma_gbps: Annotated[int, Field(ge=0, le=1 << 30)] = 0
    # On each of its GPUs.
    resources: CardResources = ()
    # The same for all of a pod's containers that have RDMA.
    rdma_link_layer: str | None = None
    gpu_uuids: tuple[str, ...] = ()
    compute: ComputeRequest | None = None

    def __post_init__(self) -> None:
        sizes = (self.gpu_memory_mib is not None) + (self.gpu_percent is not None)
        if sizes != (1 if self.gpu_count else 0):
            raise ValueError("GPUs need either a size or a share, and those need GPUs")
        if self.resources and not self.gpu_count:
            raise ValueError("a GPU's resources need GPUs")
        if self.compute and not (self.hooked and self.runs_alone):
            raise ValueError("compute needs part of one GPU, and no RDMA")

    @property
    def hooked(self) -> bool:
        """Whole GPUs need no limit."""
        return self.gpu_count > 0 and self.gpu_percent != 100

    @property
    def runs_alone(self) -> bool:
        """Otherwise it may be a rank of a collective, and holding one rank stalls them all."""
        return self.gpu_count == 1 and not self.rdma_gbps

    def memory_on(self, offered_mib: int) -> int:
        """The MiB that it needs on a GPU which offers that much."""
        if self.gpu_percent is not None:
            return Share(self.gpu_percent).of(offered_mib)
        return self.gpu_memory_mib or 0

    def allows(self, card_name: str) -> bool:
        return not self.gpu_models or allows_model(self.gpu_models, card_name)

    def allows_uuid(self, uuid: str) -> bool:
        listed = self.gpu_uuids
        return NOT + uuid not in listed and (uuid in listed or not self.names_its_cards)

    @property
    def names_its_cards(self) -> bool:
        return any(not uuid.startswith(NOT) for uuid in self.gpu_uuids)

    @property
    def gpu_noun(self) -> str:
        """Such as "A100 or H100 GPU"."""
        return f"{describe_choice(self.gpu_models, self.gpu_uuids)} GPU".strip()


@with_config(STORED)
@dataclass(frozen=True, slots=True)
class GangRequest:
    """So many pods of one namespace with this name start together."""

    name: str
    size: Annotated[int, Field(ge=1, le=LARGEST_GANG)]


@with_config(STORED)
@dataclass(frozen=True, slots=True)
class Request:
    """Only the containers that ask, in the order that they start."""

    containers: Annotated[tuple[ContainerRequest, ...], Field(min_length=1)]
    placement: Placement = "pack"
    gang: GangRequest | None = None
    # False if it waits rather than run beyond its quota's guarantee.
    borrow: bool = True
    # Microseconds since 1970. It orders the pods of one second, so a reader can do without it.
    admitted: Annotated[int, Field(ge=0)] | None = field(default=None, compare=False)
    # Its containers have the variables that fail them on a node without the driver's own limits.
    driver_limits: bool = False
    # Its hook takes up a raised limit. Older releases leave this out, as their hooks do not.
    # False for a pod of Kueue's, since its owner can take Kueue's labels off later.
    resizable: bool | None = field(default=None, compare=False)

    @property
    def names_compute(self) -> bool:
        return any(c.compute for c in self.containers)

    def to_json(self) -> str:
        return _FORMAT.dump(self)

    @staticmethod
    @lru_cache(maxsize=4096)
    def from_json(text: str) -> "Request":
        return _FORMAT.load(text)


def _version_1_can_say(request: Request) -> bool:
    if request.gang or request.driver_limits or not request.borrow or request.names_compute:
        return False
    if any(model.startswith(NOT) for c in request.containers for model in c.gpu_models):
        return False
    return not any(c.resources or c.rdma_link_layer or c.gpu_uuids for c in request.containers)


def _as_version_1(fields: Fields) -> Fields:
    del fields["borrow"], fields["driverLimits"]
    for container in fields["containers"]:
        del container["resources"], container["gpuUuids"]
    return fields


_FORMAT = Format(
    "request",
    Request,
    Version(_version_1_can_say, write=_as_version_1),
    Version(lambda request: not request.names_compute),
    Version(),
)
