"""The decisions that schedulers ask for. None books anything, and all ignore what the pod holds."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import numpy as np

from gpushare.model.grant import Grant
from gpushare.model.pod import PodFacts
from gpushare.placement.fit import Plan, Preference, Search, tightest
from gpushare.placement.ledger import Ledger
from gpushare.placement.node_state import TOLERATED_OUTSIDE_MIB, Card, NodeState
from gpushare.placement.pools import PoolAccess
from gpushare.placement.quotas import Cap, caps_on, quota_refusal
from gpushare.placement.recheck import room_refusal
from gpushare.placement.refusal import Cause, Refusal, summarise
from gpushare.placement.scores import Shape
from gpushare.placement.shortage import Shortage
from gpushare.placement.table import Ints
from gpushare.placement.usage import Usage

_UNKNOWN_NODE = Refusal(Cause.HEALTH, "the node is not known to gpushare yet")
_NO_REQUEST = Refusal(Cause.REQUEST, "the pod has no gpushare request")
# For a grant that is made only to be measured.
ANY_TIME = datetime.fromtimestamp(0, UTC)


class Question:
    """One pod's rights, for as long as the ledger does not change."""

    def __init__(self, ledger: Ledger, pod: PodFacts) -> None:
        self._ledger = ledger
        self._pod = pod
        self._pools = PoolAccess(ledger, pod.namespace)
        self.caps: Sequence[Cap] = ()
        # Set when no node will do.
        self.blocked = self._pools.blocked
        if pod.problem:
            self.blocked = Refusal(Cause.REQUEST, pod.problem)
        elif isinstance(caps := caps_on(ledger, pod.namespace), Refusal):
            self.blocked = caps
        else:
            self.caps = caps

    def entry(self, node: str) -> NodeState | Refusal:
        """The node, if the pod may use it at all."""
        state = self._ledger.nodes.get(node)
        if self.blocked or state is None:
            return self.blocked or _UNKNOWN_NODE
        if refusal := self._pools.refusal(state.pools):
            return refusal
        return Refusal(Cause.HEALTH, problem) if (problem := state.problem) else state

    def plan(self, node: str, preference: Preference = tightest) -> Plan | None:
        state = self.entry(node)
        if isinstance(state, Refusal) or self._pod.request is None:
            return None
        return self._search(state, self.caps, preference).run()

    def refusal(self, node: str) -> Refusal | None:
        state = self.entry(node)
        if isinstance(state, Refusal) or self._pod.request is None:
            return state if isinstance(state, Refusal) else None
        shortage = Shortage(state, self._pod.request, self._ledger.settings)
        if refusal := shortage.evident(self.caps):
            return refusal
        search = self._search(state, self.caps)
        if search.run():
            return None
        if self.caps and (plan := self._search(state, ()).run()):
            refusal = quota_refusal(self.caps, Usage.of(Grant(ANY_TIME, plan)))
        return refusal or shortage.together(search.gave_up)

    def candidates(self, names: Sequence[str]) -> Iterator[str]:
        """The nodes that may fit, best first."""
        table = self._ledger.table
        rows = table.rows(names)
        rows = rows[rows > 0]
        if self._ledger.pools and self._pod.asks:
            allowed = np.array([self._pools.allows(zone) for zone in table.zone_numbers])
            rows = rows[allowed[table.zone[rows]]]
        if not len(rows) or (self.blocked and self._pod.asks):
            return
        cost = self._ledger.scores.costs(self._shape(), rows).cost[rows]
        if (least := cost.min()) == np.inf:
            return
        # The best nearly always passes, so the rest are sorted only on demand.
        tied: Ints = rows[cost == least]
        best = tied[table.order[tied].argmin()]
        yield table.names[best]
        rest = (cost < np.inf) & (rows != best)
        rows, cost = rows[rest], cost[rest]
        yield from (table.names[row] for row in rows[np.lexsort((table.order[rows], cost))])

    def preference(self, node: str) -> Preference:
        """How the policy orders that node's cards."""
        request, table = self._pod.request, self._ledger.table
        if request and request.placement == "spread":
            return lambda card: (-card.free_mib / max(1, card.gpu.memory_mib), -card.free_mib)
        rows = table.rows([node])
        costs = self._ledger.scores.costs(self._shape(), rows)
        best = table.kinds[costs.kind[rows[0]]], float(costs.free_mib[rows[0]])

        def packed(card: Card) -> tuple[bool, int]:
            kind = card.gpu.model, card.gpu.memory_mib
            return (kind, card.free_mib + card.tolerated_mib) != best, card.free_mib

        return packed

    def _search(
        self, state: NodeState, caps: Sequence[Cap], preference: Preference = tightest
    ) -> Search:
        assert self._pod.request
        return Search(state, self._pod.request, caps, self._ledger.settings, preference)

    def _shape(self) -> Shape:
        pod, table = self._pod, self._ledger.table
        barred = []
        for c in pod.request.containers if pod.request and self.caps else ():
            if c.gpu_count:
                trim = TOLERATED_OUTSIDE_MIB if c.gpu_percent else 0
                barred.append(
                    tuple(
                        number
                        for number, (model, offered) in enumerate(table.kinds)
                        for cap in self.caps
                        if c.memory_on(offered) - trim > cap.left and cap.covers(model)
                    )
                )
        return Shape(
            pod.request, pod.cpu_milli, pod.memory_mib, tuple(barred) if any(barred) else ()
        )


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
            question = Question(self._ledger, self._pod)
            return summarise({n: r for n in self._names if (r := question.refusal(n))})

    def _fitting(self) -> Iterator[str]:
        question = Question(self._ledger, self._pod)
        return (
            n for n in question.candidates(self._names) if not self._pod.asks or question.plan(n)
        )


def choose(ledger: Ledger, pod: PodFacts, node_names: Sequence[str]) -> Choice:
    """CPU and memory are the caller's to check. Here they only weigh in the ranking."""
    return Choice(ledger, pod, node_names)


def plan_grant(ledger: Ledger, pod: PodFacts, node: str, time: datetime) -> Grant | Refusal:
    with ledger.without(pod.uid):
        question = Question(ledger, pod)
        # A bounded search may succeed in one order only, and `choose` used the plain one.
        plan = question.plan(node, question.preference(node)) or question.plan(node)
        return Grant(time, plan) if plan else question.refusal(node) or _NO_REQUEST


def check_grant(ledger: Ledger, pod: PodFacts, node: str, grant: Grant) -> Refusal | None:
    """Whether this very grant still fits."""
    with ledger.without(pod.uid):
        question = Question(ledger, pod)
        state = question.entry(node)
        if isinstance(state, Refusal):
            return state
        return quota_refusal(question.caps, Usage.of(grant)) or room_refusal(
            state, grant, ledger.settings
        )
