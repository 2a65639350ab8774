"""Who holds what in one cluster, and what is left."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gpushare.kube.survey import Survey
from gpushare.model import names
from gpushare.model.cards.compute import ComputeGrant
from gpushare.model.errors import GpushareError
from gpushare.model.inventory import Gpu
from gpushare.model.resources import GPU_MEMORY, RDMA, Resource
from gpushare.model.wording import counted
from gpushare.placement.explain.headroom import Headroom
from gpushare.placement.ledger import Ledger
from gpushare.placement.node_state import NodeState
from gpushare.placement.quotas import borrowed, quota_use
from gpushare.placement.usage import is_member


@dataclass(frozen=True, slots=True)
class Holder:
    namespace: str
    pod: str
    # MiB of a GPU, or Gb/s of a NIC.
    amount: int
    # Of each of its containers on that GPU, where compute is divided.
    compute: Sequence[ComputeGrant] = ()


@dataclass(frozen=True, slots=True)
class GpuStatus:
    index: int
    uuid: str
    model: str
    memory_mib: int
    granted_mib: int
    outside_mib: int
    # What could still be granted: nothing on a card or node that takes no pods.
    free_mib: int
    unavailable: str | None
    pods: Sequence[Holder]
    # How much of its time is booked. None where that is not divided.
    compute_percent: int | None = None
    # Where it is: why the card takes no pod that wants a guarantee.
    no_guarantees: str | None = None


@dataclass(frozen=True, slots=True)
class NicStatus:
    name: str
    link_layer: str
    gbps: int
    granted_gbps: int
    unavailable: str | None
    pods: Sequence[Holder]


@dataclass(frozen=True, slots=True)
class NodeSummary:
    name: str
    pools: Sequence[str]
    unavailable: str | None
    largest_fit_mib: int
    whole_gpus_free: int
    rdma_free_gbps: int
    cpu_free_milli: int
    host_memory_free_mib: int
    gpus: Sequence[GpuStatus]
    nics: Sequence[NicStatus]


@dataclass(frozen=True, slots=True)
class Allowance:
    """One line of a quota, pool or queue: MiB of GPU memory, or Gb/s of RDMA."""

    kind: str
    name: str
    resource: str
    used: int
    limit: int | None
    note: str = ""
    problem: str | None = None
    # Only of a quota that has a guarantee.
    guaranteed: int | None = None
    borrowed: int | None = None


@dataclass(frozen=True, slots=True)
class ClusterStatus:
    # The namespace whose quotas and pools were counted, if any.
    namespace: str | None
    nodes: Sequence[NodeSummary]
    allowances: Sequence[Allowance]
    # As NAMESPACE/NAME.
    waiting: Sequence[str]


def read_status(
    survey: Survey, namespace: str | None = None, nodes: Sequence[str] = ()
) -> ClusterStatus:
    ledger = survey.ledger
    served = {n: s for n, s in sorted(ledger.nodes.items()) if s.facts.inventory or s.facts.problem}
    if namespace and namespace not in ledger.namespaces:
        raise GpushareError(f'there is no namespace "{namespace}": see kubectl get namespaces')
    for name in nodes:
        if name not in served:
            raise GpushareError(f'gpushare serves no node "{name}": see gpushare status -o wide')
    headroom = Headroom(ledger, survey.installation.pod_spec(), namespace)
    return ClusterStatus(
        namespace,
        [_node(served[name], headroom) for name in nodes or served],
        [*_quotas(ledger, namespace), *_pools(ledger, namespace), *_queues(survey)],
        sorted(
            f"{pod.namespace}/{pod.name}"
            for pod in ledger.waiting()
            if namespace in (None, pod.namespace)
        ),
    )


def _node(state: NodeState, headroom: Headroom) -> NodeSummary:
    holders: dict[str, list[Holder]] = defaultdict(list)
    for uid, grant in sorted(state.grants.items(), key=lambda item: item[1].time):
        pod = state.pods[uid]
        for device, amount in (grant.gpu_use() | grant.nic_use()).items():
            here = (c for c in grant.containers if any(g.uuid == device for g in c.gpus))
            compute = tuple(c.compute for c in here if c.compute)
            holders[device].append(Holder(pod.namespace, pod.name, amount, compute))
    available = headroom.on(state)
    free = {card.gpu.uuid: card.free_mib for card in available.cards}
    gpus = [
        GpuStatus(
            index=gpu.index,
            uuid=gpu.uuid,
            model=gpu.model,
            memory_mib=gpu.memory_mib,
            granted_mib=state.used_mib.get(gpu.uuid, 0),
            outside_mib=gpu.outside_mib,
            free_mib=free.get(gpu.uuid, 0),
            unavailable=gpu.unavailable,
            pods=holders[gpu.uuid],
            compute_percent=state.used_compute.get(gpu.uuid, 0) if state.controls_compute else None,
            no_guarantees=_why_no_guarantees(state, gpu),
        )
        for gpu in state.gpus
    ]
    nics = [
        NicStatus(
            name=nic.name,
            link_layer=nic.link_layer,
            gbps=nic.gbps,
            granted_gbps=state.used_gbps.get(nic.name, 0),
            unavailable=nic.unavailable,
            pods=holders[nic.name],
        )
        for nic in state.nics
    ]
    return NodeSummary(
        name=state.facts.name,
        pools=sorted(state.pools),
        unavailable=available.closed,
        largest_fit_mib=available.largest_mib,
        whole_gpus_free=available.whole_gpus,
        rdma_free_gbps=available.rdma_gbps,
        cpu_free_milli=max(0, state.free_cpu_milli),
        host_memory_free_mib=max(0, state.free_ram_mib),
        gpus=gpus,
        nics=nics,
    )


def _why_no_guarantees(state: NodeState, gpu: Gpu) -> str | None:
    if not state.controls_compute or gpu.uuid in state.held_whole:
        return None
    if loose := state.compute_on(gpu).uncontrolled:
        return f"{counted(loose, 'pod')} not controlled"
    return gpu.uncontrolled


def _quotas(ledger: Ledger, namespace: str | None) -> Iterator[Allowance]:
    for name, quota in sorted(ledger.quotas.items()):
        if namespace and not is_member(quota.members, namespace, ledger.namespaces):
            continue
        use = quota_use(ledger, name)
        if GPU_MEMORY in {*quota.limits, *quota.guaranteed} or quota.problem:
            yield _quota_line(ledger, name, GPU_MEMORY, "memory")
        for model, limit in quota.model_mib.items():
            yield Allowance(
                "quota", name, "memory", use.total(GPU_MEMORY, model), limit, f"on {model}"
            )
        if RDMA in {*quota.limits, *quota.guaranteed}:
            yield _quota_line(ledger, name, RDMA, "rdma")


def _quota_line(ledger: Ledger, name: str, resource: Resource, word: str) -> Allowance:
    quota, used = ledger.quotas[name], quota_use(ledger, name).total(resource)
    line = Allowance("quota", name, word, used, quota.limits.get(resource), problem=quota.problem)
    if resource not in quota.guaranteed:
        return line
    promised, beyond = quota.guaranteed[resource], borrowed(ledger, name, resource)
    note = f"{resource.format(promised)} guaranteed"
    note += f", {resource.format(beyond)} borrowed" if beyond else ""
    return replace(line, note=note, guaranteed=promised, borrowed=beyond)


def _pools(ledger: Ledger, namespace: str | None) -> Iterator[Allowance]:
    nodes, granted, offered = Counter[str](), Counter[str](), Counter[str]()
    for state in ledger.nodes.values():
        for name in state.pools if state.facts.inventory else ():
            nodes[name] += 1
            granted[name] += sum(state.used_mib.values())
            offered[name] += sum(gpu.memory_mib for gpu in state.gpus)
    for name, pool in sorted(ledger.pools.items()):
        if not namespace or is_member(pool.members, namespace, ledger.namespaces):
            note = counted(nodes[name], "node") + ", spills over" * pool.spill_over
            yield Allowance(
                "pool", name, "memory", granted[name], offered[name], note, pool.problem
            )


def _queues(survey: Survey) -> Iterator[Allowance]:
    book = survey.ledger.queues
    theirs = (pod for pod in survey.ledger.waiting() if pod.scheduler == names.VOLCANO_SCHEDULER)
    waiting = Counter(map(book.queue_of, theirs))
    for name, queue in sorted(book.queues.items()):
        use = book.use(name)
        used = use.total(GPU_MEMORY)
        note = f"{waiting[name]} waiting" if waiting[name] else ""
        problem = queue.problem or (None if queue.state == "Open" else queue.state)
        if use.pods or waiting[name] or GPU_MEMORY in queue.limits:
            yield Allowance(
                "queue", name, "memory", used, queue.limits.get(GPU_MEMORY), note, problem
            )
        if RDMA in queue.limits:
            yield Allowance("queue", name, "rdma", use.total(RDMA), queue.limits[RDMA])
