"""What a request takes from a card, and from a node's NICs."""

from collections.abc import Iterable

from gpushare.model.grant import Grant
from gpushare.model.inventory import Gpu
from gpushare.model.lifetime import peak_use
from gpushare.model.request import ContainerRequest
from gpushare.model.resources import RDMA, Resource
from gpushare.placement.fit.compute import ComputeNeed
from gpushare.placement.fit.shortfall import TOLERATED_OUTSIDE_MIB, Need, on_card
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


def uuid_verdicts(containers: Iterable[ContainerRequest], gpu: Gpu) -> tuple[bool, ...]:
    """Cards that are otherwise alike can stand for each other only if this is equal too."""
    return tuple(c.allows_uuid(gpu.uuid) for c in containers if c.gpu_uuids)


def least_need(
    container: ContainerRequest,
    gpu: Gpu,
    nominal_mib: int,
    settings: PlacementSettings,
    compute: ComputeNeed | None = None,
) -> Need:
    """On a card where `need_on` gave that size."""
    mib = nominal_mib
    if gpu.outside_mib:
        mib = max(least_mib(container, settings), mib - tolerated_mib(container, gpu))
    return Need(mib, not container.hooked, settings.max_pods_per_gpu, container.resources, compute)


def grant_needs(grant: Grant, settings: PlacementSettings) -> dict[str, Need]:
    """By GPU UUID."""
    whole = {gpu.uuid for c in grant.containers if c.whole for gpu in c.gpus}
    resources = grant.resource_use()
    return {
        uuid: Need(mib, uuid in whole, settings.max_pods_per_gpu, on_card(resources, uuid))
        for uuid, mib in grant.gpu_use().items()
    }


def least_total(containers: Iterable[ContainerRequest], resource: Resource) -> int:
    """The least that a pod books of a resource other than GPU memory, which depends on the card."""
    if resource is RDMA:
        return total_gbps(containers)
    each = ((c.kind, {name: c.gpu_count * n for name, n in c.resources}) for c in containers)
    return peak_use(each).get(resource.name, 0)


def least_mib(container: ContainerRequest, settings: PlacementSettings) -> int:
    """Admission has checked sizes against the context overhead, but cannot check shares."""
    return settings.context_overhead_mib + 1 if container.gpu_percent and container.hooked else 1


def total_gbps(containers: Iterable[ContainerRequest]) -> int:
    return sum(c.rdma_gbps for c in containers if c.kind != "init")


def tolerated_mib(container: ContainerRequest, gpu: Gpu) -> int:
    """How far below its nominal size this card's outside use may trim a share."""
    return min(gpu.outside_mib, TOLERATED_OUTSIDE_MIB) if container.gpu_percent else 0
