"""The one rule for whether a card can take something.

A fit is an empty shortfall, a refusal puts one into words, and preemption covers it. The ranking's
arrays and the agent's last check are written apart from this, and a test holds them to it.
"""

from collections.abc import Mapping
from typing import NamedTuple

from gpushare.model.inventory import Gpu
from gpushare.model.resources import GPU_MEMORY, CardResources, card_capacity
from gpushare.placement.fit.compute import CardCompute, ComputeNeed, compute_shortfall

# Outside use up to this much (a display server, a monitor; less than any CUDA context) comes off
# a share or a whole GPU rather than keeping it out. So two 50% fit, and nothing is overbooked.
TOLERATED_OUTSIDE_MIB = 256

# A shortfall's keys are the names of resources, those of compute, and two more whose amounts are
# pods too many.
MEMORY = GPU_MEMORY.name
ALONE = "alone"
POD_LIMIT = "pod-limit"


class Card(NamedTuple):
    """A healthy GPU, and what is booked on it."""

    gpu: Gpu
    # What a new pod could have. Zero on a card that is held whole.
    free_mib: int
    # What is neither granted nor used from outside. Below zero if outside use has grown.
    unbooked_mib: int
    pods: int
    held_whole: bool
    used: CardResources
    # None where the node does not divide compute.
    compute: CardCompute | None = None

    @property
    def empty(self) -> bool:
        return not self.pods

    @property
    def tolerated_mib(self) -> int:
        outside = self.gpu.outside_mib
        return outside and min(outside, TOLERATED_OUTSIDE_MIB)

    def free(self, resource: str) -> int:
        return card_capacity(resource, self.gpu) - dict(self.used).get(resource, 0)


class Need(NamedTuple):
    """The least that would do on one card."""

    mib: int
    whole: bool = False
    # The most pods that the card may have with this one. Zero means any number.
    most_pods: int = 0
    resources: CardResources = ()
    compute: ComputeNeed | None = None


def shortfall(card: Card, need: Need) -> dict[str, int]:
    """What would have to leave the card first."""
    mib, whole, most_pods, resources, compute = need
    short = {}
    if card.held_whole or (whole and card.pods):
        short[ALONE] = card.pods
    elif mib > card.unbooked_mib:
        short[MEMORY] = mib - card.unbooked_mib
    if most_pods and card.pods >= most_pods:
        short[POD_LIMIT] = card.pods + 1 - most_pods
    for name, amount in resources:
        if amount > (free := card.free(name)):
            short[name] = amount - free
    if compute and card.compute:
        short |= compute_shortfall(card.compute, compute)
    return short


def on_card(amounts: Mapping[tuple[str, str], int], uuid: str) -> CardResources:
    """One card's part of amounts that are kept by UUID and resource."""
    return tuple(sorted((name, n) for (card, name), n in amounts.items() if card == uuid))
