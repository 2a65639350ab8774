"""What a request takes from a card, and from a node's NICs."""

from collections.abc import Iterable

from gpushare.model.inventory import Gpu
from gpushare.model.request import ContainerRequest
from gpushare.placement.node_state import TOLERATED_OUTSIDE_MIB
from gpushare.placement.settings import PlacementSettings


def need_on(
    container: ContainerRequest, model: str, offered_mib: int, settings: PlacementSettings
) -> int | None:
    """The MiB on such a card, or None if even an empty one would not do."""
    need = container.memory_on(offered_mib)
    return (
        need
        if least_mib(container, settings) <= need <= offered_mib and container.allows(model)
        else None
    )


def least_mib(container: ContainerRequest, settings: PlacementSettings) -> int:
    """Admission has checked sizes against the context overhead, but cannot check shares."""
    return settings.context_overhead_mib + 1 if container.gpu_percent and container.hooked else 1


def total_gbps(containers: Iterable[ContainerRequest]) -> int:
    return sum(c.rdma_gbps for c in containers if c.kind != "init")


def tolerated_mib(container: ContainerRequest, gpu: Gpu) -> int:
    """How far below its nominal size this card's outside use may trim a share."""
    return min(gpu.outside_mib, TOLERATED_OUTSIDE_MIB) if container.gpu_percent else 0
