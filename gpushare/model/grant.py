"""What a pod was given, as the bind stores it in ``gpushare.io/grant``."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import AwareDatetime, Field, with_config

from gpushare.model import names
from gpushare.model.cards.compute import ComputeGrant
from gpushare.model.lifetime import Kind, peak_use
from gpushare.model.resources import CardResources
from gpushare.model.stored import STORED, Fields, Format, Version


@with_config(STORED)
@dataclass(frozen=True, slots=True)
class GpuGrant:
    uuid: str
    # Kept here so that a quota can count a card that has left the inventory.
    model: str
    memory_mib: Annotated[int, Field(gt=0, le=1 << 40)]
    resources: CardResources = ()


@with_config(STORED)
@dataclass(frozen=True, slots=True)
class NicGrant:
    name: str
    gbps: Annotated[int, Field(gt=0, le=1 << 30)]


@with_config(STORED)
@dataclass(frozen=True, slots=True)
class ContainerGrant:
    name: str
    kind: Kind = "app"
    gpus: tuple[GpuGrant, ...] = ()
    # The one nearest to the GPUs comes first.
    nics: tuple[NicGrant, ...] = ()
    # True when the container asked for whole GPUs.
    whole: bool = False
    # None where its launches are neither held nor measured.
    compute: ComputeGrant | None = None

    @property
    def hooked(self) -> bool:
        return bool(self.gpus) and not self.whole

    @property
    def controlled(self) -> bool:
        """Whether it waits for its turn on the GPU."""
        return self.compute is not None and self.compute.controlled

    def gpu_names(self, cdi_kind: str | None) -> list[str]:
        """As the container toolkit of a node with that ``Inventory.cdi_kind`` takes them."""
        return [f"{cdi_kind}={gpu.uuid}" if cdi_kind else gpu.uuid for gpu in self.gpus]


@with_config(STORED)
@dataclass(frozen=True, slots=True)
class Grant:
    """Containers are in the order that they start."""

    time: AwareDatetime
    containers: Annotated[tuple[ContainerGrant, ...], Field(min_length=1)]
    # When it last grew. It then exceeds what the pod's request and resources say.
    resized: AwareDatetime | None = None

    def container(self, name: str) -> ContainerGrant | None:
        return next((c for c in self.containers if c.name == name), None)

    def gpu_use(self) -> dict[str, int]:
        """The MiB that the pod books, by GPU UUID."""
        return peak_use((c.kind, {g.uuid: g.memory_mib for g in c.gpus}) for c in self.containers)

    def resource_use(self) -> dict[tuple[str, str], int]:
        """What it books of its GPUs' other resources, by UUID and resource."""
        if not [g for c in self.containers for g in c.gpus if g.resources]:
            return {}
        return peak_use(
            (c.kind, {(g.uuid, name): amount for g in c.gpus for name, amount in g.resources})
            for c in self.containers
        )

    def compute_use(self) -> dict[str, int]:
        """The percent of their time that the pod books, by GPU UUID."""
        return peak_use(
            (c.kind, {g.uuid: c.compute.percent for g in c.gpus} if c.compute else {})
            for c in self.containers
        )

    def nic_use(self) -> dict[str, int]:
        """The Gb/s that the pod books, by NIC name."""
        return peak_use((c.kind, {n.name: n.gbps for n in c.nics}) for c in self.containers)

    def annotations(self, cdi_kind: str | None = None) -> dict[str, str]:
        """All that a Binding carries: the grant, and the parts that variables refer to."""
        written = {names.GRANT: self.to_json()}
        for c in self.containers:
            if c.gpus:
                written[names.DEVICES_PREFIX + c.name] = ",".join(c.gpu_names(cdi_kind))
                written[names.UUIDS_PREFIX + c.name] = ",".join(g.uuid for g in c.gpus)
                written[names.MEMORY_PREFIX + c.name] = str(min(g.memory_mib for g in c.gpus))
        return written

    def to_json(self) -> str:
        return _FORMAT.dump(self)

    @staticmethod
    def from_json(text: str) -> "Grant":
        return _FORMAT.load(text)


def _as_version_1(fields: Fields) -> Fields:
    for container in fields["containers"]:
        for gpu in container["gpus"]:
            del gpu["resources"]
    return fields


def _promises_no_compute(grant: Grant) -> bool:
    """A release that divides no time can do without the defaults."""
    return all(c.compute is None or c.compute.is_default for c in grant.containers)


_FORMAT = Format(
    "grant",
    Grant,
    Version(lambda g: not g.resource_use() and _promises_no_compute(g), write=_as_version_1),
    Version(_promises_no_compute),
    Version(),
)
