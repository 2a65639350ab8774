"""Works out which container the kubelet is asking about, and rechecks its grant. No I/O.

Allocate names no pod. But the kubelet admits one pod at a time, lists that pod in pod-resources
already, and goes through its containers in order.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from gpushare.agent.container_edits import AllocationError, admitted_for
from gpushare.agent.devices.readings import describe
from gpushare.model import names
from gpushare.model.cards.compute import WHOLE_CARD
from gpushare.model.grant import ContainerGrant, Grant
from gpushare.model.installation import Handover
from gpushare.model.inventory import ONLY_NO_NEW_PODS, Inventory
from gpushare.model.objects import Pod, PodSpec
from gpushare.model.pod import PodFacts, containers_in_order, read_only_mounts, read_pod
from gpushare.model.quantity import parse_quantity
from gpushare.model.sizes import format_bandwidth, format_size, format_sizes

_HANDLES = (names.GPU_MEMORY_BLOCKS, names.RDMA_GBPS)


@dataclass(frozen=True, slots=True)
class Listed:
    """A pod in the kubelet's pod-resources list, which gives no UID."""

    namespace: str
    name: str
    # The (container, resource) pairs that have devices.
    served: frozenset[tuple[str, str]] = frozenset()


@dataclass(frozen=True, slots=True)
class NextContainer:
    pod: PodFacts
    container: str
    started: bool
    # Where it mounts read-only volumes.
    read_only_paths: tuple[str, ...] = ()
    # The one that it was admitted for, where its spec shows that.
    handover: Handover | None = None


@dataclass(frozen=True, slots=True)
class Admission:
    # The likeliest first.
    candidates: Sequence[NextContainer]
    # The pods that the kubelet has let in.
    admitted: Sequence[PodFacts]


def match(resource: str, count: int, listed: Iterable[Listed], pods: Iterable[Pod]) -> Admission:
    """``count`` is how many devices the kubelet asks for."""
    entries: dict[tuple[str, str], list[Listed]] = {}
    for entry in listed:
        # A pod that was re-created may be listed beside its namesake.
        entries.setdefault((entry.namespace, entry.name), []).append(entry)
    candidates, admitted = [], []
    for pod in pods:
        own = entries.get((pod["metadata"]["namespace"], pod["metadata"]["name"]))
        if not own or (facts := read_pod(pod)).finished:
            continue
        started = bool((pod.get("status") or {}).get("startTime"))
        asks = _asks(pod["spec"], resource)
        for entry in own:
            first = next((name for name in asks if (name, resource) not in entry.served), None)
            if first and asks[first] == count:
                candidates.append(_next_container(facts, pod["spec"], first, started))
                break
        if any(r in _HANDLES for entry in own for _, r in entry.served) or (
            facts.grant and not any(_asks(pod["spec"], r) for r in _HANDLES)
        ):
            admitted.append(facts)
    return Admission(sorted(candidates, key=_likelihood), admitted)


def recheck(
    candidate: NextContainer, resource: str, admitted: Iterable[PodFacts], inventory: Inventory
) -> ContainerGrant:
    """The last defence. The whole pod is checked each time, so that it fails at its first call."""
    pod = candidate.pod
    if pod.grant is None:
        why = pod.problem or f"it was not placed by {names.SCHEDULER} or Volcano"
        raise AllocationError(f"pod {pod.namespace}/{pod.name} has no grant: {why}")
    part = pod.grant.container(candidate.container)
    if part is None or not (part.nics if resource == names.RDMA_GBPS else part.gpus):
        raise AllocationError(f'the grant gives container "{candidate.container}" no {resource}')
    others = []
    for other in admitted:
        if other.uid == pod.uid:
            continue
        if other.grant is None:
            raise AllocationError(
                f"the node counts as full, as what pod {other.namespace}/{other.name} holds "
                f"is unknown: {other.problem or 'it has no grant'}"
            )
        others.append(other.grant)
    check_room(pod.grant, others, inventory)
    return part


def check_room(grant: Grant, others: Sequence[Grant], inventory: Inventory) -> None:
    """Raises unless its devices are there and well, and hold it beside the others."""
    booked: Counter[str] = Counter()
    for other in others:
        booked.update(other.gpu_use() | other.nic_use())
    devices = {
        **{g.uuid: (describe(g), g.memory_mib, g.unavailable, format_size) for g in inventory.gpus},
        **{
            n.name: (f"NIC {n.name}", n.gbps, n.unavailable, format_bandwidth)
            for n in inventory.nics
        },
    }
    for key, amount in (grant.gpu_use() | grant.nic_use()).items():
        if key not in devices:
            raise AllocationError(f"the grant names {key}, which this node does not offer")
        device, size, unavailable, show = devices[key]
        if unavailable and unavailable not in ONLY_NO_NEW_PODS:
            raise AllocationError(f"{device} is unavailable: {unavailable}")
        if booked[key] + amount > size:
            figures = booked[key], size, amount
            used, whole, need = (
                format_sizes(*figures) if show is format_size else map(show, figures)
            )
            raise AllocationError(
                f"{device} would be overbooked: {used} of {whole} in use, this pod needs {need}"
            )
    for uuid, percent in _guarantees(grant).items():
        promised = sum(_guarantees(other).get(uuid, 0) for other in others)
        if promised + percent > WHOLE_CARD:
            raise AllocationError(
                f"{devices[uuid][0]} would be overbooked: {promised}% of its compute is "
                f"guaranteed, this pod needs {percent}%"
            )


def _guarantees(grant: Grant) -> dict[str, int]:
    """A default share is no promise, so no pod is failed for one."""
    promised = tuple(c for c in grant.containers if c.compute and c.compute.guaranteed)
    return replace(grant, containers=promised).compute_use() if promised else {}


def _next_container(pod: PodFacts, spec: PodSpec, name: str, started: bool) -> NextContainer:
    container = next(c for _, c in containers_in_order(spec) if c["name"] == name)
    paths = tuple(mount["mountPath"] for mount, _ in read_only_mounts(spec, container))
    return NextContainer(pod, name, started, paths, admitted_for(container))


def _asks(spec: PodSpec, resource: str) -> dict[str, int]:
    """In the kubelet's order. Plain init containers never carry handles."""
    asks = {
        container["name"]: int(parse_quantity(limits.get(resource, 0)))
        for kind, container in containers_in_order(spec)
        if kind != "init" and (limits := (container.get("resources") or {}).get("limits"))
    }
    return {name: count for name, count in asks.items() if count}


def _likelihood(candidate: NextContainer) -> tuple[bool, float]:
    grant = candidate.pod.grant
    return candidate.started, grant.time.timestamp() if grant else float("inf")
