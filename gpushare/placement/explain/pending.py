"""The one reason that a pod is not running yet."""

from gpushare.model import names
from gpushare.model.objects import Pod
from gpushare.model.pod import (
    PodFacts,
    read_pod,
    scheduling_gates,
    stuck_container,
    unschedulable_message,
)
from gpushare.placement.evaluation import Evaluation
from gpushare.placement.explain.what_if import DryRun, Reason
from gpushare.placement.fairness.order import party_of
from gpushare.placement.fairness.reasons import KEPT, SET_ASIDE, gang_refusal, gate_refusal
from gpushare.placement.ledger import Ledger
from gpushare.placement.refusal import Cause, Refusal


def why_unplaced(ledger: Ledger, resource: Pod) -> Reason:
    pod, spec = read_pod(resource), resource["spec"]
    if gates := [gate for gate in scheduling_gates(spec) if gate != names.GATE]:
        return Reason("gate", f"held by the scheduling gate {gates[0]}")
    if not pod.asks:
        return Reason("other", scheduler_says(resource) or "it asks gpushare for nothing")
    if pod.scheduler == names.VOLCANO_SCHEDULER and not ledger.queues.queues:
        return Reason("queue", "it names the scheduler volcano, which is not installed")
    dry_run = DryRun(ledger, pod, spec)
    if refusal := queue_refusal(ledger, pod):
        same = (reason for reason in dry_run.reasons() if reason.message == refusal.message)
        return next(same, Reason(str(refusal.cause), refusal.message))
    if pod.gang and (refusal := gang_refusal(ledger, pod, party_of(ledger, pod))):
        return Reason(str(refusal.cause), refusal.message)
    if pod.nominated_node and not dry_run.fitting():
        return Reason("preemption", f"pods are leaving {pod.nominated_node} to make room for it")
    if limit := dry_run.copies(1).limit:
        return limit
    if gang := _gang_reason(dry_run):
        return gang
    if pod.gated:
        return Reason(str(Cause.ORDER), gate_refusal(ledger, pod).message)
    for yielded in (KEPT, SET_ASIDE):
        if yielded.message in unschedulable_message(resource):
            return Reason(str(Cause.ORDER), yielded.message)
    if said := scheduler_says(resource):
        return Reason("other", f"gpushare has room for it, but {pod.scheduler} last said: {said}")
    return Reason("scheduler", f"there is room, but {pod.scheduler} has not placed it yet")


def why_unstarted(resource: Pod) -> Reason:
    """Of a pod that has a node."""
    if stuck := stuck_container(resource):
        return Reason("container", f'container "{stuck[0]}": {stuck[1]}')
    return Reason("starting", f"starting on {read_pod(resource).node}")


def scheduler_says(resource: Pod) -> str | None:
    return unschedulable_message(resource).partition(" preemption: ")[0] or None


def queue_refusal(ledger: Ledger, pod: PodFacts) -> Refusal | None:
    """Why a waiting pod's queue keeps it waiting, if it does."""
    if pod.scheduler != names.VOLCANO_SCHEDULER:
        return None
    queues = ledger.queues
    caps = queues.caps_on(pod)
    if isinstance(caps, Refusal):
        return caps
    queue, group = queues.queues[queues.queue_of(pod)], queues.group_of(pod)
    if queue.state != "Open":
        return Refusal(Cause.QUEUE, f'queue "{queue.name}" is {queue.state}')
    if group and not group.enqueued:
        who = "this gang" if group.min_member > 1 else "this pod"
        for cap in caps:
            need = group.min_resources.get(cap.resource, 0)
            if need > cap.left:
                return cap.refusal(need, who)
    evaluation = Evaluation(ledger, pod)
    nearest = None
    for node in ledger.nodes if caps else ():
        refusal = evaluation.refusal(node)
        if refusal is None:
            return None
        if refusal.cause == Cause.QUEUE and not (nearest and nearest.shortfall < refusal.shortfall):
            nearest = refusal
    return nearest


def _gang_reason(dry_run: DryRun) -> Reason | None:
    pod, group = dry_run.pod, dry_run.ledger.queues.group_of(dry_run.pod)
    if group is None or group.min_member <= 1:
        return None
    members = [
        other
        for other in dry_run.ledger.pods.values()
        if (other.namespace, other.group) == (pod.namespace, pod.group)
    ]
    if len(members) < group.min_member:
        return Reason(
            "gang", f"its gang has {len(members)} of the {group.min_member} pods it needs"
        )
    unplaced = [member for member in members if not member.node]
    needed = group.min_member - (len(members) - len(unplaced))
    # Whether unequal members fit together is for the scheduler to say.
    if needed > 1 and all(member.request == pod.request for member in unplaced):
        number, limit = dry_run.copies(needed)
        if limit:
            text = f"its gang needs {needed} pods at once, and has room for {number}"
            return Reason("gang", f"{text}. Then: {limit.message}")
    return None
