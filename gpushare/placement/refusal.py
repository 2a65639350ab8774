"""Why a pod cannot go to a node, in words that still read well when summed over many nodes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum


class Cause(StrEnum):
    REQUEST = "request"
    QUOTA = "quota"
    # The cap of a Volcano Queue.
    QUEUE = "queue"
    POOL = "pool"
    MODEL = "model"
    # The node's cards are too small or too few, even when empty.
    SIZE = "size"
    MEMORY = "memory"
    FRAGMENTATION = "fragmentation"
    POD_LIMIT = "pod-limit"
    RDMA = "rdma"
    # A resource of a GPU other than its memory.
    RESOURCE = "resource"
    # A card's time is booked, or its pods and this one cannot share it.
    COMPUTE = "compute"
    # The pod names compute, and the node does not divide it.
    NO_COMPUTE = "no-compute"
    HEALTH = "health"
    # The pod would fit, but not all of its gang.
    GANG = "gang"
    # The pod would fit, but another comes first.
    ORDER = "order"


@dataclass(frozen=True, slots=True)
class Refusal:
    cause: Cause
    message: str
    # Whether evicting pods from that node could help.
    resolvable: bool = False
    # The message without this node's own figures, and how far short the node falls.
    topic: str = field(default="", compare=False)
    shortfall: int = field(default=0, compare=False)

    @property
    def brief(self) -> str:
        """For callers that see one node at a time, and so cannot summarise."""
        return self.topic or self.message


def falls_short(
    cause: Cause, topic: str, figures: str, by: int, *, resolvable: bool, reworded: str = ""
) -> Refusal:
    """The figures must stay true of every node that falls further short: "at most ...".

    `reworded` is the topic in the figures' unit, which may differ from node to node.
    """
    return Refusal(cause, f"{reworded or topic} ({figures})", resolvable, topic, by)


def summarise(refusals: Mapping[str, Refusal]) -> dict[str, Refusal]:
    """Gives all nodes that lack the same thing the figures of the one that comes closest.

    kube-scheduler counts equal strings, and would otherwise print a clause for each node.
    """
    closest: dict[tuple[str, bool], Refusal] = {}
    for refusal in refusals.values():
        known = closest.setdefault((refusal.brief, refusal.resolvable), refusal)
        if (refusal.shortfall, refusal.message) < (known.shortfall, known.message):
            closest[refusal.brief, refusal.resolvable] = refusal
    return {node: closest[r.brief, r.resolvable] for node, r in refusals.items()}
