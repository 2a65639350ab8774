"""Fits several unbound pods on one node together. Nothing here books anything."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from gpushare.model.grant import Grant
from gpushare.model.pod import PodFacts
from gpushare.model.request import ContainerRequest
from gpushare.placement.decide import plan_grant
from gpushare.placement.evaluation import ANY_TIME, Evaluation
from gpushare.placement.fit.search import Preference
from gpushare.placement.fit.shortfall import Card
from gpushare.placement.ledger import Ledger
from gpushare.placement.needs import uuid_verdicts
from gpushare.placement.refusal import Refusal

# This is bin packing too, and Volcano asks again for every node in every cycle.
MOST_STEPS = 200
# No node has this name, so what is booked on it counts only against quotas and queues.
_ELSEWHERE = ""

# A grant for each pod, by UID. All fit at once, so they may be bound in any order.
Layout = Mapping[str, Grant]


def charged_elsewhere(
    ledger: Ledger, grants: Iterable[tuple[PodFacts, Grant]]
) -> AbstractContextManager[None]:
    return ledger.trial(add=[(pod, _ELSEWHERE, grant) for pod, grant in grants])


def plan_together(
    ledger: Ledger, node: str, pods: Sequence[PodFacts], earlier: Layout
) -> Layout | Refusal:
    """Keeps the earlier layout where it can. The refusal is written for the last pod."""
    with ledger.trial(remove=[pod.uid for pod in pods]):
        layout = _one_by_one(ledger, node, pods, earlier)
        if not isinstance(layout, Refusal) or len(pods) == 1:
            return layout
        alone = plan_grant(ledger, pods[-1], node, ANY_TIME)
        if isinstance(alone, Refusal):
            return alone
        if found := _Rearranging(ledger, node).place(_largest_first(ledger, node, pods)):
            return found
    return counting_unbound(layout)


def counting_unbound(refusal: Refusal) -> Refusal:
    """Says why the figures are not those that ``gpushare status`` shows."""
    note = ", counting pods that Volcano has placed but not yet bound"
    if refusal.message.endswith(note):
        return refusal
    topic = refusal.topic and refusal.topic + note
    return replace(refusal, message=refusal.message + note, topic=topic)


def _one_by_one(
    ledger: Ledger, node: str, pods: Sequence[PodFacts], earlier: Layout
) -> Layout | Refusal:
    layout = {}
    with ExitStack() as trials:
        for pod in pods:
            grant = plan_grant(ledger, pod, node, ANY_TIME, earlier.get(pod.uid))
            if isinstance(grant, Refusal):
                return grant
            layout[pod.uid] = grant
            if pod is not pods[-1]:
                trials.enter_context(ledger.trial(add=[(pod, node, grant)]))
    return layout


def _largest_first(ledger: Ledger, node: str, pods: Sequence[PodFacts]) -> list[PodFacts]:
    offered = max((gpu.memory_mib for gpu in ledger.nodes[node].gpus), default=0)

    def size(pod: PodFacts) -> list[tuple[int, int]]:
        containers = pod.request.containers if pod.request else ()
        return sorted(((c.memory_on(offered), c.gpu_count) for c in containers), reverse=True)

    return sorted(pods, key=size, reverse=True)


class _Rearranging:
    """Backtracks over which card each pod starts from, trying only one of those that are alike."""

    def __init__(self, ledger: Ledger, node: str) -> None:
        self._ledger, self._node = ledger, node
        self._dead_ends: set[object] = set()
        self._steps = 0

    def place(self, pods: Sequence[PodFacts]) -> dict[str, Grant] | None:
        if not pods:
            return {}
        cards = self._ledger.nodes[self._node].open_cards(self._ledger.settings.max_pods_per_gpu)
        asking = [c for pod in pods if pod.request for c in pod.request.containers]
        likeness = partial(_likeness, asking)
        position = len(pods), tuple(sorted(map(likeness, cards)))
        if position in self._dead_ends:
            return None
        for grant in self._options(pods[0], cards, likeness):
            with self._ledger.trial(add=[(pods[0], self._node, grant)]):
                rest = self.place(pods[1:])
            if rest is not None:
                return {pods[0].uid: grant, **rest}
        self._dead_ends.add(position)
        return None

    def _options(
        self, pod: PodFacts, cards: Sequence[Card], likeness: Preference
    ) -> Iterator[Grant]:
        evaluation = Evaluation(self._ledger, pod)
        tried = set()
        kinds: list[object] = [*sorted({likeness(card) for card in cards})]
        # A pod may ask only for RDMA, on a node without GPUs.
        for kind in kinds or [None]:
            self._steps += 1
            if self._steps > MOST_STEPS:
                return
            plan = evaluation.plan(self._node, _starting_from(kind, likeness))
            if plan is None:
                return
            if plan not in tried:
                tried.add(plan)
                yield Grant(ANY_TIME, plan)


def _likeness(asking: Sequence[ContainerRequest], card: Card) -> tuple[Any, ...]:
    gpu = card.gpu
    return (
        card.free_mib,
        card.empty,
        gpu.model,
        gpu.memory_mib,
        card.used,
        card.compute,
        uuid_verdicts(asking, gpu),
    )


def _starting_from(kind: object, likeness: Preference) -> Preference:
    return lambda card: (likeness(card) != kind, card.free_mib)
