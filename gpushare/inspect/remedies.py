"""What would let a waiting pod run. Sizes and pods that are named have been tried on the ledger."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace

from gpushare.model import names
from gpushare.model.pod import PodFacts
from gpushare.model.request import ContainerRequest
from gpushare.model.sizes import format_bandwidth, format_size
from gpushare.model.wording import counted, some
from gpushare.placement.decide import plan_grant
from gpushare.placement.evaluation import ANY_TIME, Evaluation
from gpushare.placement.explain.node_filters import node_obstacles
from gpushare.placement.explain.what_if import DryRun, Reason
from gpushare.placement.fairness.order import party_of
from gpushare.placement.node_state import NodeState
from gpushare.placement.preemption.plan import Preemption, plan_preemption
from gpushare.placement.refusal import Refusal
from gpushare.placement.usage import Usage

_ABOVE_ALL = 1 << 31
_REVISION = "pod-template-hash"
_SURE_PREFIX = 47
ROOM_CAUSES = (
    "quota",
    "rdma",
    "memory",
    "fragmentation",
    "resource",
    "compute",
    "pod-limit",
    "cpu",
    "host-memory",
)
_FIXED = {
    "no-devices": "No node offers anything. See why: gpushare doctor",
    "request": "Delete the pod and create it again",
    "selector": "Change the pod's nodeSelector or affinity, or label a node to match",
    "taint": "Add a toleration for that taint to the pod",
    "no-compute": (
        f"Have the chart's compute.enabled set and a node labelled {names.NODE_COMPUTE}=true, "
        "or create the pod without its compute annotations"
    ),
    "cpu": "Ask for less CPU",
    "host-memory": "Ask for less RAM",
    "gate": "Wait for the controller that set the gate, such as Kueue, to lift it",
    "preemption": "Wait for those pods to end",
    "gang": "Make the gang or its pods smaller, or wait until there is room for all",
    "order": "Wait for the pods that are ahead of it, or give it a higher priority",
    "scheduler": "If this lasts, check the scheduler: gpushare doctor",
    "other": "Meet the rule that the scheduler names. It tries again when the cluster changes",
}


def remedies(dry_run: DryRun, reason: Reason) -> list[str]:
    return [
        *_smaller(dry_run),
        *(_departures(dry_run) if reason.cause in ROOM_CAUSES and not dry_run.pod.gang else ()),
        *_for_cause(dry_run, reason),
    ] or ["Add a node with room for it, or ask for less"]


def _smaller(dry_run: DryRun) -> Iterator[str]:
    request = dry_run.pod.request
    if request is None or request.gang or len(request.containers) > 1 or dry_run.fitting():
        return
    (asked,) = request.containers
    nodes = dry_run.open_nodes()

    def fits(container: ContainerRequest) -> bool:
        pod = replace(dry_run.pod, request=replace(request, containers=(container,)))
        return any(map(Evaluation(dry_run.ledger, pod).plan, nodes))

    def largest(values: range, field: str, base: ContainerRequest = asked) -> int | None:
        index = bisect_left(values, True, key=lambda v: not fits(replace(base, **{field: v})))  # type: ignore[arg-type]
        return values[index - 1] if index else None

    if asked.gpu_count:
        offered = max((mib for _, (_, mib) in dry_run.ledger.cards_by_zone), default=0)
        sizes = range(dry_run.ledger.settings.context_overhead_mib + 1, offered + 1)
        sized = replace(asked, gpu_percent=None, gpu_memory_mib=1)
        if mib := largest(sizes, "gpu_memory_mib", sized):
            yield f"Ask for at most {format_size(mib)} of GPU memory, which fits now"
    if count := largest(range(1, asked.gpu_count), "gpu_count"):
        yield f"Ask for at most {counted(count, 'GPU')}, which fits now"
    if gbps := largest(range(1, asked.rdma_gbps), "rdma_gbps"):
        yield f"Ask for at most {format_bandwidth(gbps)} of RDMA, which fits now"
    if (compute := asked.compute) and compute.percent:
        smaller = [replace(compute, percent=percent) for percent in range(1, compute.percent)]
        if most := bisect_left(smaller, True, key=lambda c: not fits(replace(asked, compute=c))):
            yield f"Ask for at most {most}% of compute, which fits now"


def _departures(dry_run: DryRun) -> Iterator[str]:
    ledger, spec = dry_run.ledger, dry_run.spec
    nodes = [n for n, state in ledger.nodes.items() if not any(node_obstacles(spec, state.facts))]
    mighty = replace(dry_run.pod, priority=_ABOVE_ALL, may_preempt=True)

    def plan_without(ending: Callable[[PodFacts], bool]) -> Preemption | None:
        plan = plan_preemption(
            ledger, mighty, nodes, may_evict=lambda p: bool(p.node) and ending(p)
        )
        return plan if plan and plan.victims else None

    def replaced(other: PodFacts) -> bool:
        return _is_replaced_by(other, dry_run.pod)

    holders = [pod for pod, _ in ledger.holders() if replaced(pod)]
    with ledger.trial(remove=[pod.uid for pod in holders]):
        stalled = bool(holders and dry_run.fitting())
    if stalled:
        yield (
            "Its Deployment keeps the old pod until this one is ready. Let the old one go first: "
            "set maxSurge: 0 and maxUnavailable: 1 in strategy.rollingUpdate"
        )
    if plan := plan_without(lambda other: not replaced(other)):
        pods = some(sorted(f"{pod.namespace}/{pod.name}" for pod in plan.victims))
        yield f"Wait for {pods} to end, which makes room on {plan.node}"


def _is_replaced_by(old: PodFacts, new: PodFacts) -> bool:
    """A Deployment's pods are named DEPLOYMENT-HASH-SUFFIX, and each revision has its own hash."""
    hashes = [pod.labels.get(_REVISION) for pod in (old, new)]
    if not all(hashes) or hashes[0] == hashes[1] or old.terminating:
        return False
    owners = {
        # A long name is cut short before its suffix, and may lose the hash.
        (pod.namespace, pod.name[:-5].removesuffix(f"{revision}-")[:_SURE_PREFIX])
        for pod, revision in zip((old, new), hashes, strict=True)
    }
    return len(owners) == 1


def _for_cause(dry_run: DryRun, reason: Reason) -> Iterator[str]:
    request = dry_run.pod.request
    if reason.cause == "quota" and request and not request.borrow:
        yield "Create it without gpushare.io/borrow, if it may be evicted for other teams' pods"
    if reason.cause == "gang" and dry_run.pod.gang and not party_of(dry_run.ledger, dry_run.pod):
        yield "Create the rest of its gang, or create it again with a smaller gpushare.io/gang-size"
    elif reason.cause in _FIXED:
        yield _FIXED[reason.cause]
    elif reason.message.startswith("ResourceQuota "):
        yield f"Have it raised: kubectl get resourcequotas -n {dry_run.pod.namespace}"
    elif reason.cause in ("quota", "queue"):
        yield from _raised_caps(dry_run, reason)
    elif reason.cause == "pool":
        yield (
            f'Have the pools changed, so that namespace "{dry_run.pod.namespace}" may use a node '
            "that fits: their members, nodeSelector or spillOver (kubectl edit gpupools)"
        )
    elif reason.cause == "model":
        cards = {gpu.model for name in reason.nodes for gpu in dry_run.ledger.nodes[name].gpus}
        request = dry_run.pod.request
        if request and any(c.gpu_uuids for c in request.containers):
            yield "Allow other cards in gpushare.io/gpu-uuid, or remove it"
        elif cards:
            yield f"Allow another model in gpushare.io/gpu-model: {some(sorted(cards), 6)}"
    elif reason.cause == "cordon":
        yield f"Have the node opened again: kubectl uncordon {reason.nodes[0]}"
    elif reason.cause == "health":
        faults = [f for name in reason.nodes for f in _faults(dry_run.ledger.nodes[name])]
        yield f"Have {some(faults or reason.nodes)} repaired. For the fix, run: gpushare doctor"


def _faults(state: NodeState) -> Iterator[str]:
    devices = [(f"GPU {gpu.index}", gpu.unavailable) for gpu in state.gpus]
    devices += [(nic.name, nic.unavailable) for nic in state.nics]
    return (f"{device} of {state.facts.name} ({why})" for device, why in devices if why)


def _raised_caps(dry_run: DryRun, reason: Reason) -> Iterator[str]:
    ledger, pod = dry_run.ledger, dry_run.pod
    kind = "gpuquota" if reason.cause == "quota" else "queue"
    unlimited = dry_run.at_best().ledger
    for name in list(unlimited.quotas):
        unlimited.remove_quota(name)
    for queue in ledger.queues.queues.values():
        unlimited.queues.set_queue(replace(queue, limits={}))
    borrowing = replace(pod, request=pod.request and replace(pod.request, borrow=True))
    grant = plan_grant(unlimited, borrowing, reason.nodes[0], ANY_TIME) if reason.nodes else None
    caps = Evaluation(ledger, pod).caps
    if grant is None or isinstance(grant, Refusal):
        yield f"Have the {reason.cause} raised, opened or mended: kubectl get {kind}s"
        return
    for cap in caps:
        if (need := cap.charge(Usage.of(grant))) > cap.left:
            whose = "the guarantee of " if cap.guarantee else ""
            amount = cap.resource.format(cap.used + need)
            where = f" on {cap.model}" if cap.model else ""
            edit = f"kubectl edit {'gpuquota' if cap.cause == 'quota' else 'queue'} {cap.owner}"
            yield f'Have {whose}{cap.cause} "{cap.owner}" raised to {amount}{where}: {edit}'
