"""What a request takes from a card, and from a node's NICs."""

from gpushare.model.lifetime import peak_use
from gpushare.model.request import ContainerRequest, Request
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


def total_gbps(request: Request) -> int:
    return peak_use((c.kind, {0: c.rdma_gbps}) for c in request.containers)[0]
