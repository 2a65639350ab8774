"""Holds a request against the cluster's hardware: sizes shares, and warns of what cannot fit."""

from collections.abc import Collection
from dataclasses import dataclass

from gpushare.admission.findings import Findings
from gpushare.model import names
from gpushare.model.request import ContainerRequest
from gpushare.model.sizes import format_bandwidth, format_sizes
from gpushare.placement.cards import eligible_cards
from gpushare.placement.fit.link_layer import has_rate_for
from gpushare.placement.ledger import Ledger

# Stands in while there is no eligible card. It errs low, as resources that overstate a share
# would keep the pod off the first node that arrives.
ASSUMED_CARD_MIB = 4096

_WAITS = "The pod will wait until a node that fits is added"


@dataclass(frozen=True, slots=True)
class Capacity:
    """What a namespace could ever be given, however busy the cluster is now."""

    ledger: Ledger
    namespace: str

    @property
    def bare_gpu(self) -> str | None:
        """What the namespace makes of a bare nvidia.com/gpu, if it has opted in."""
        facts = self.ledger.namespaces.get(self.namespace)
        return facts.labels.get(names.NVIDIA_GPU_MEANS) if facts else None

    @property
    def bounded_resources(self) -> Collection[str] | None:
        known = self.ledger.bounded_resources
        return None if known is None else known.get(self.namespace, ())

    def is_gang(self, pod_group: str | None) -> bool:
        """Whether that PodGroup of Volcano's is known to be one."""
        group = self.ledger.queues.groups.get((self.namespace, pod_group or ""))
        return group is not None and group.min_member > 1

    @property
    def counts_rdma(self) -> bool:
        """Whether a ResourceQuota or LimitRange may need to see the resource on its pods."""
        known = self.ledger.counting_rdma
        return known is None or self.namespace in known

    def cards(self, request: ContainerRequest) -> set[tuple[str, int]]:
        return set(eligible_cards(self.ledger, self.namespace, request))

    def has_node_for(self, request: ContainerRequest) -> bool:
        return any(
            len(node.gpus) >= request.gpu_count and has_rate_for((request,), node.nics)
            for node in self.ledger.nodes.values()
        )


def counted_size(request: ContainerRequest, capacity: Capacity | None, overhead_mib: int) -> int:
    """The MiB on each GPU that its resources state. A share counts on the smallest card."""
    if request.gpu_percent is None:
        return request.gpu_memory_mib or 0
    sizes = [request.memory_on(mib) for _, mib in (capacity.cards(request) if capacity else ())]
    assumed = max(request.memory_on(ASSUMED_CARD_MIB), overhead_mib + 1)
    return min((size for size in sizes if size > overhead_mib), default=assumed)


def warn_if_it_never_fits(
    request: ContainerRequest, path: str, capacity: Capacity, overhead_mib: int, findings: Findings
) -> None:
    reason = _no_card(request, capacity, overhead_mib) or _no_node(request, capacity)
    if reason:
        findings.warn(path, f"{reason}. {_WAITS}")


def _no_card(request: ContainerRequest, capacity: Capacity, overhead_mib: int) -> str | None:
    if not request.gpu_count:
        return None
    kind = request.gpu_noun
    cards = capacity.cards(request)
    if not cards:
        return f'namespace "{capacity.namespace}" has no {kind} to use'
    model, offered = max(cards, key=lambda card: (card[1], card[0]))
    largest = f"the largest, {model}, offers"
    needed = request.memory_on(offered)
    if needed > offered:
        asked, size = format_sizes(needed, offered)
        return f"no {kind} can hold {asked}: {largest} {size}"
    if needed <= overhead_mib:
        overhead, size = format_sizes(overhead_mib, offered)
        return (
            f"{request.gpu_percent:g}% of any {kind} is too small for a CUDA context "
            f"of {overhead}: {largest} {size}"
        )
    return None


def _no_node(request: ContainerRequest, capacity: Capacity) -> str | None:
    count, gbps = request.gpu_count, request.rdma_gbps
    if (count <= 1 and not gbps) or capacity.has_node_for(request):
        return None
    needs = [f"{count} GPU{'s' * (count > 1)}"] if count else []
    rdma = f"{request.rdma_link_layer} RDMA" if request.rdma_link_layer else "RDMA"
    needs += [f"{format_bandwidth(gbps)} of {rdma}"] if gbps else []
    return f"no node has {' and '.join(needs)}"
