"""What both schedulers ask for. None books anything, and all ignore what the pod holds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from gpushare.model.grant import Grant
from gpushare.model.pod import PodFacts
from gpushare.placement.caps import cap_refusal
from gpushare.placement.evaluation import Evaluation
from gpushare.placement.fit.compute import suits_node
from gpushare.placement.fit.recheck import room_refusal
from gpushare.placement.ledger import Ledger
from gpushare.placement.pauses import paced
from gpushare.placement.refusal import Cause, Refusal
from gpushare.placement.usage import Usage

_NO_REQUEST = Refusal(Cause.REQUEST, "the pod has no gpushare request")


class Choice:
    """The ranking and the refusals are worked out from the ledger as it is when they are called."""

    def __init__(self, ledger: Ledger, pod: PodFacts, node_names: Sequence[str]) -> None:
        self._ledger = ledger
        self._pod = pod
        self._names = node_names
        with ledger.without(pod.uid):
            self.best = next(self._fitting(), None)

    def ranking(self) -> list[str]:
        with self._ledger.without(self._pod.uid):
            return list(self._fitting())

    def refusals(self) -> dict[str, Refusal]:
        if not self._pod.asks:
            return {}
        with self._ledger.without(self._pod.uid):
            others = [name for name in paced(self._names) if name != self.best]
            return Evaluation(self._ledger, self._pod).refusals(others)

    def _fitting(self) -> Iterator[str]:
        return Evaluation(self._ledger, self._pod).fitting(self._names)


def choose(ledger: Ledger, pod: PodFacts, node_names: Sequence[str]) -> Choice:
    """CPU and memory are the caller's to check. Here they only weigh in the ranking."""
    return Choice(ledger, pod, node_names)


def node_refusal(ledger: Ledger, pod: PodFacts, node: str) -> Refusal | None:
    """Whether the pod fits, without the cost of choosing its GPUs."""
    with ledger.without(pod.uid):
        evaluation = Evaluation(ledger, pod)
        return None if evaluation.fits(node) else evaluation.refusal(node)


def plan_grant(
    ledger: Ledger, pod: PodFacts, node: str, time: datetime, wanted: Grant | None = None
) -> Grant | Refusal:
    """The wanted GPUs and NICs while they still fit, else new ones."""
    if not pod.asks:
        return _NO_REQUEST
    if (
        wanted
        and check_grant(ledger, pod, node, wanted) is None
        and suits_node(wanted.containers, ledger.nodes[node].controls_compute)
    ):
        return wanted if wanted.time == time else replace(wanted, time=time)
    with ledger.without(pod.uid):
        evaluation = Evaluation(ledger, pod)
        if plan := evaluation.plan(node):
            return Grant(time, plan)
        refusal = evaluation.refusal(node)
        assert refusal, "a pod that has no plan has a reason"
        return refusal


def check_grant(ledger: Ledger, pod: PodFacts, node: str, grant: Grant) -> Refusal | None:
    """Whether this very grant still fits the node and the caps."""
    with ledger.without(pod.uid):
        evaluation = Evaluation(ledger, pod)
        state = evaluation.eligible(node)
        if isinstance(state, Refusal):
            return state
        over = cap_refusal(evaluation.caps, Usage.of(grant)) if evaluation.caps else None
        return over or room_refusal(state, grant, ledger.settings)
