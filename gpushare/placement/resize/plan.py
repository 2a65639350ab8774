"""Whether a running pod may grow, and to what grant. It books nothing."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from gpushare.model.cards.compute import WHOLE_CARD, default_percent
from gpushare.model.grant import ContainerGrant, GpuGrant, Grant
from gpushare.model.inventory import Gpu
from gpushare.model.pod import Pending, PodFacts
from gpushare.model.resize.ask import NewSize, is_kueues
from gpushare.model.sizes import format_sizes
from gpushare.placement.evaluation import Evaluation
from gpushare.placement.fairness.patience import Patience
from gpushare.placement.fit.shortfall import TOLERATED_OUTSIDE_MIB, Need, shortfall
from gpushare.placement.ledger import Ledger
from gpushare.placement.node_state import NodeState
from gpushare.placement.refusal import Cause, Refusal
from gpushare.placement.resize.ceilings import growth_over_ceiling
from gpushare.placement.usage import Usage

ANEW = "delete the pod and create it again"
_SET_ASIDE = Refusal(
    Cause.ORDER,
    "the room is set aside for a pod that has waited long, or that replaces one lost in a reboot",
)


def plan_growth(
    ledger: Ledger, patience: Patience, pod: PodFacts, sizes: Sequence[NewSize], now: datetime
) -> Grant | Refusal:
    """The pod's own grant if that has these sizes already. Growth never preempts."""
    if why := _pod_obstacle(pod) or next(filter(None, (_obstacle(pod, s) for s in sizes)), None):
        return Refusal(Cause.REQUEST, why)
    assert pod.node and pod.grant
    # Without any growth that has been sent for it, which this ask would void.
    with ledger.trial(add=[(pod, pod.node, pod.grant)]):
        state = ledger.nodes.get(pod.node)
        if state is None:
            return Refusal(Cause.HEALTH, f"node {pod.node} is not known to gpushare")
        grown = _resized(pod.grant, sizes, state)
        if isinstance(grown, Refusal) or grown == pod.grant:
            return grown
        if refusal := _refusal(ledger, pod, grown) or growth_over_ceiling(ledger, pod, grown):
            return refusal
        # It takes the place in the queue that a new pod of its namespace and priority would.
        # With its controller it would pass for the replacement of a pod that a reboot failed.
        newcomer = replace(pod, pending=Pending(created=now.timestamp()), service=None, labels={})
        with patience.yielding([newcomer]):
            if _refusal(ledger, pod, grown):
                return _SET_ASIDE
            return replace(_with_compute(pod, grown, state), resized=now)


def _pod_obstacle(pod: PodFacts) -> str | None:
    if pod.problem:
        return pod.problem
    if not (pod.grant and pod.request) or pod.finished or pod.terminating:
        return f"only a running pod that has a grant can be resized: {ANEW}"
    if pod.request.resizable is False or is_kueues(pod.labels):
        return "Kueue admitted this pod, and its quota would not count a resize: submit it again"
    return None


def _obstacle(pod: PodFacts, size: NewSize) -> str | None:
    assert pod.grant and pod.request
    part, who = pod.grant.container(size.container), f'container "{size.container}"'
    if part is None or not part.gpus:
        holders = ", ".join(f'"{c.name}"' for c in pod.grant.containers if c.gpus) or "none"
        return f"{who} has no GPU, and a resize adds none. The pod's containers with one: {holders}"
    if part.whole:
        return f"{who} has whole GPUs, so there is no more to give it"
    if part.kind == "init":
        return f"{who} is a plain init container, which has ended once the pod runs"
    if not pod.request.resizable:
        return f"the pod's hook is from a release that reads its limit only once: {ANEW}"
    if pod.request.driver_limits:
        return f"with driverLimits, the driver's own limit is fixed as a container starts: {ANEW}"
    return None


def _resized(grant: Grant, sizes: Sequence[NewSize], state: NodeState) -> Grant | Refusal:
    cards = {gpu.uuid: gpu for gpu in state.gpus}
    parts: dict[str, ContainerGrant] = {part.name: part for part in grant.containers}
    for size in sizes:
        gpus = []
        for held in parts[size.container].gpus:
            if (card := cards.get(held.uuid)) is None:
                return Refusal(Cause.HEALTH, f"{held.uuid} has left its node")
            mib = _size_on(card, held, size, state.free_mib(held.uuid))
            if mib < held.memory_mib:
                has, wanted = format_sizes(held.memory_mib, mib)
                return Refusal(
                    Cause.REQUEST,
                    f'container "{size.container}" has {has} and cannot shrink to {wanted}, '
                    "as a program cannot be made to give memory back: "
                    f"ask for at least {has}, or {ANEW}",
                )
            gpus.append(replace(held, memory_mib=mib))
        parts[size.container] = replace(parts[size.container], gpus=tuple(gpus))
    return replace(grant, containers=tuple(parts.values()))


def _size_on(card: Gpu, held: GpuGrant, size: NewSize, free_mib: int) -> int:
    """A little outside use comes off a share, as it does at a bind."""
    nominal, most = size.memory_on(card.memory_mib), held.memory_mib + free_mib
    tolerated = min(card.outside_mib, TOLERATED_OUTSIDE_MIB) if size.gpu_percent else 0
    return most if nominal - tolerated <= most < nominal else nominal


def _refusal(ledger: Ledger, pod: PodFacts, grown: Grant) -> Refusal | None:
    """Only what is added must fit, so an ill NIC or another container's card is no obstacle."""
    assert pod.node and pod.grant and pod.request
    # Nor is a node that has stopped dividing time.
    asked = tuple(replace(container, compute=None) for container in pod.request.containers)
    evaluation = Evaluation(ledger, replace(pod, request=replace(pod.request, containers=asked)))
    if isinstance(state := evaluation.eligible(pod.node), Refusal):
        return state
    if not (state.facts.inventory and state.facts.inventory.resizes):
        return Refusal(Cause.HEALTH, f"the agent of {pod.node} is too old to apply a resize")
    before = pod.grant.gpu_use()
    for uuid, mib in grown.gpu_use().items():
        if mib > before[uuid] and (refusal := _card_refusal(state, uuid, before[uuid], mib)):
            return refusal
    added = Usage.of(grown)
    added.add(Usage.of(pod.grant), -1)
    over = ((cap, need) for cap in evaluation.caps if (need := cap.charge(added)) > cap.left)
    return next((cap.refusal(need, "this resize") for cap, need in over), None)


def _card_refusal(state: NodeState, uuid: str, held_mib: int, wanted_mib: int) -> Refusal | None:
    gpu = next(gpu for gpu in state.gpus if gpu.uuid == uuid)
    name = f"GPU {gpu.index} of {state.facts.name}"
    if gpu.unavailable:
        return Refusal(Cause.HEALTH, f"{name} is unavailable: {gpu.unavailable}")
    card = next(card for card in state.open_cards(0) if card.gpu.uuid == uuid)
    if not shortfall(card, Need(wanted_mib - held_mib)):
        return None
    free, more, most = format_sizes(card.free_mib, wanted_mib - held_mib, held_mib + card.free_mib)
    advice = f"the pod can have at most {most} there, and a resize cannot move it"
    return Refusal(Cause.MEMORY, f"{name} has {free} free, this resize needs {more}: {advice}")


def _with_compute(pod: PodFacts, grown: Grant, state: NodeState) -> Grant:
    """A default part of the card's time follows the memory, as far as time is unbooked."""
    assert pod.grant and pod.request
    named = {c.name for c in pod.request.containers if c.compute and c.compute.percent}
    cards = {gpu.uuid: gpu for gpu in state.gpus}
    taken: Counter[str] = Counter()
    parts = []
    for part in grown.containers:
        compute = part.compute
        default = part.controlled and part.name not in named and part not in pod.grant.containers
        if not (compute and default) or compute.compute_class == "best-effort":
            parts.append(part)
            continue
        (gpu,) = part.gpus
        free = state.compute_on(cards[gpu.uuid]).free_percent - taken[gpu.uuid]
        most = min(compute.percent + free, compute.limit_percent or WHOLE_CARD)
        percent = default_percent(gpu.memory_mib, cards[gpu.uuid].memory_mib, most)
        more = max(0, percent - compute.percent)
        taken[gpu.uuid] += more
        parts.append(replace(part, compute=replace(compute, percent=compute.percent + more)))
    return replace(grown, containers=tuple(parts))
