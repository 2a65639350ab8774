"""A card's time, on nodes that divide it: who may share a card, and what each books.

It is not in the table of resources, as no quota caps it, and a default takes only what is left.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gpushare.model.cards.compute import WHOLE_CARD, ComputeGrant, ComputeRequest, default_percent
from gpushare.model.grant import ContainerGrant, Grant
from gpushare.model.inventory import Inventory
from gpushare.model.lifetime import peak_use
from gpushare.model.request import ContainerRequest
from gpushare.placement.refusal import Cause, Refusal, falls_short

# Keys of a shortfall. The first is in percent, the next two in pods. No eviction mends the last.
COMPUTE = "compute"
GUARANTEED = "guaranteed"
UNCONTROLLED = "uncontrolled"
WITHHELD = "guarantees-withheld"

_NOT_ASKED = ComputeRequest()
_NOT_DIVIDED = Refusal(Cause.NO_COMPUTE, "the node does not divide compute")
IN_A_GANG = Refusal(
    Cause.REQUEST, "it names compute, but its PodGroup is a gang, whose members are never held back"
)
_NEIGHBOURS = {
    WITHHELD: "a container that has escaped compute control, so they offer no guarantee",
    UNCONTROLLED: "pods whose compute is not controlled, so they offer no guarantee",
    GUARANTEED: "compute guarantees, which a pod with several GPUs, RDMA or a gang would void",
}


class CardCompute(NamedTuple):
    # Below zero while room is held for a pod whose victims have yet to leave.
    free_percent: int
    # How many pods have a guarantee here, and how many would not give way to one.
    guaranteed: int
    uncontrolled: int
    # The agent has seen a container run uncontrolled, whatever its grant says.
    withheld: bool


class ComputeNeed(NamedTuple):
    percent: int = 0
    guaranteed: bool = False
    uncontrolled: bool = False


def compute_shortfall(card: CardCompute, need: ComputeNeed) -> dict[str, int]:
    short = {}
    if need.guaranteed and card.withheld:
        short[WITHHELD] = 1
    if need.guaranteed and card.uncontrolled:
        short[UNCONTROLLED] = card.uncontrolled
    if need.uncontrolled and card.guaranteed:
        short[GUARANTEED] = card.guaranteed
    if need.percent and need.percent > card.free_percent:
        short[COMPUTE] = need.percent - card.free_percent
    return short


def compute_need(sharing: Sequence[ContainerRequest], in_gang: bool) -> ComputeNeed:
    """Of one pod's containers on one card, in the order that they start."""
    asked = [(c.kind, c.compute) for c in sharing if c.compute]
    return ComputeNeed(
        peak_use((kind, {0: compute.percent or 0}) for kind, compute in asked).get(0, 0),
        any(compute.guaranteed for _, compute in asked),
        any(c.hooked and (in_gang or not c.runs_alone) for c in sharing),
    )


def granted_need(grant: Grant, uuid: str, *, with_defaults: bool) -> ComputeNeed:
    """Without its defaults, it is what the pod cannot do without."""
    here = [c for c in grant.containers if any(gpu.uuid == uuid for gpu in c.gpus)]
    booked = (
        (c.kind, {0: c.compute.percent})
        for c in here
        if c.compute and (with_defaults or c.compute.guaranteed)
    )
    return ComputeNeed(
        peak_use(booked).get(0, 0),
        any(c.compute and c.compute.guaranteed for c in here),
        any(c.hooked and not c.controlled for c in here),
    )


def divide(
    sharing: Mapping[int, tuple[ContainerRequest, int]], offered_mib: int, free_percent: int
) -> dict[int, ComputeGrant]:
    """For one pod's controlled containers on one card, each with its MiB, by order of start."""
    asked = {index: container.compute or _NOT_ASKED for index, (container, _) in sharing.items()}
    percents = {index: compute.percent or 0 for index, compute in asked.items()}

    def beside(index: int) -> int:
        """With a whole card for that container, the peak is at a time when it runs."""
        supposed = percents | {index: WHOLE_CARD}
        return peak_use((sharing[i][0].kind, {0: n}) for i, n in supposed.items())[0] - WHOLE_CARD

    for index, compute in asked.items():
        if compute.percent is None and compute.compute_class != "best-effort":
            left = min(free_percent - beside(index), compute.limit_percent or WHOLE_CARD)
            percents[index] = default_percent(sharing[index][1], offered_mib, left)
    return {
        index: ComputeGrant(
            percent=percents[index],
            limit_percent=compute.limit_percent,
            compute_class=compute.compute_class or "normal",
            guaranteed=compute.guaranteed,
        )
        for index, compute in asked.items()
    }


def is_pinched(mib: int, offered_mib: int, percent: int) -> bool:
    """Whether that is under half of the default for so much memory."""
    return 2 * percent < default_percent(mib, offered_mib, WHOLE_CARD)


def suits_node(containers: Iterable[ContainerGrant], controls_compute: bool) -> bool:
    """False for a plan that was made before control was turned on or off."""
    return all((c.compute is not None) == controls_compute for c in containers if c.hooked)


def node_compute_refusal(inventory: Inventory | None) -> Refusal | None:
    """For a pod that names compute."""
    if inventory is None or inventory.compute is None:
        return _NOT_DIVIDED
    if inventory.controls_compute:
        return None
    return Refusal(Cause.NO_COMPUTE, f"the node cannot divide compute: {inventory.compute}")


def cards_compute_refusal(
    cards: Sequence[CardCompute], need: ComputeNeed, count: int
) -> Refusal | None:
    """Of cards that lack nothing else. The rule that leaves too few is the reason."""
    left = [(card, compute_shortfall(card, need)) for card in cards]
    for rule, neighbours in _NEIGHBOURS.items():
        left = [(card, short) for card, short in left if rule not in short]
        if len(left) < count:
            return Refusal(Cause.COMPUTE, f"GPUs with room have {neighbours}", True)
    if any(COMPUTE not in short for _, short in left):
        return None
    most = max(0, *(card.free_percent for card, _ in left))
    short = need.percent - most
    topic = f"no GPU with room has {need.percent}% of compute free"
    figures = f"at most {most}%, {short}% short"
    return falls_short(Cause.COMPUTE, topic, figures, short, resolvable=True)


def planned_compute_refusal(card: CardCompute, need: ComputeNeed) -> Refusal | None:
    lacking = next(iter(compute_shortfall(card, need)), None)
    if lacking is None:
        return None
    if lacking == COMPUTE:
        has = f"{max(0, card.free_percent)}% of compute free, this pod needs {need.percent}%"
    elif lacking == GUARANTEED:
        has = "a compute guarantee, which this pod would void"
    else:
        has = "a pod whose compute is not controlled"
    return Refusal(Cause.COMPUTE, f"the planned GPU has {has}", True)
