"""The filter, for both schedulers: where one pod may go, while the ledger does not change.

1. Pools: the nodes that its namespace may use.
2. Caps: what its quotas and its Volcano queue leave.
3. Rank: all those nodes at once, best first.
4. Fit: GPUs and NICs for every container, on one node after another.
5. Reason: why a node that does not fit does not.
"""

from collections.abc import Hashable, Iterator, Sequence
from datetime import UTC, datetime

from gpushare.model.grant import Grant
from gpushare.model.pod import PodFacts
from gpushare.placement.caps import Cap, cap_refusal
from gpushare.placement.fit.alike import stand_ins
from gpushare.placement.fit.compute import IN_A_GANG, is_pinched, node_compute_refusal
from gpushare.placement.fit.reasons import Shortage
from gpushare.placement.fit.search import Plan, Preference, Search, SearchBudget
from gpushare.placement.fit.shortfall import Card
from gpushare.placement.ledger import Ledger
from gpushare.placement.needs import uuid_verdicts
from gpushare.placement.node_state import NodeState
from gpushare.placement.pauses import paced, pause
from gpushare.placement.pools import PoolAccess
from gpushare.placement.quotas import caps_on
from gpushare.placement.refusal import Cause, Refusal, summarise
from gpushare.placement.scoring.ranking import Ranking
from gpushare.placement.usage import Usage

# For a grant that is made only to be measured.
ANY_TIME = datetime.fromtimestamp(0, UTC)

_MOST_CONTAINERS = 256
# Each costs a search, and packing puts such nodes first.
_MOST_PINCHING_PASSED = 32
_UNKNOWN_NODE = Refusal(Cause.HEALTH, "the node is not known to gpushare yet")


class Evaluation:
    def __init__(self, ledger: Ledger, pod: PodFacts) -> None:
        pause()
        self._ledger, self._pod = ledger, pod
        self._containers = pod.request.containers if pod.request else ()
        self._by_uuid = any(c.gpu_uuids for c in self._containers)
        self._names_compute = pod.request is not None and pod.request.names_compute
        group = ledger.queues.group_of(pod) if pod.group else None
        self.in_gang = pod.gang is not None or (group is not None and group.min_member > 1)
        self._shortages: dict[Hashable, Shortage] = {}
        self._refusals: dict[Hashable, Refusal | None] = {}
        self.search_budget = SearchBudget()

        # 1. Pools.
        self._pools = PoolAccess(ledger, pod.namespace)

        # 2. Caps.
        caps = _request_refusal(pod) or caps_on(ledger, pod)
        if self._names_compute and self.in_gang:
            caps = IN_A_GANG
        self.caps: Sequence[Cap] = () if isinstance(caps, Refusal) else caps
        # Set when no node will do.
        self.blocked = caps if isinstance(caps, Refusal) else self._pools.blocked

        self._ranking = Ranking(ledger, pod, self._pools, self.caps)

    def eligible(self, node: str) -> NodeState | Refusal:
        """The node, if the pod may use it at all."""
        pause()
        state = self._ledger.nodes.get(node)
        if self.blocked or state is None:
            return self.blocked or _UNKNOWN_NODE
        if refusal := self._pools.refusal(state.pools):
            return refusal
        problem = state.problem or self._driver_problem(state)
        if problem:
            return Refusal(Cause.HEALTH, problem)
        if self._names_compute:
            return node_compute_refusal(state.facts.inventory) or state
        return state

    def _driver_problem(self, state: NodeState) -> str | None:
        """NVIDIA's toolkit fails a container that asks for a limit which it cannot set."""
        request, inventory = self._pod.request, state.facts.inventory
        if request and request.driver_limits and inventory:
            return inventory.why_no_driver_limits
        return None

    # 3. Rank.

    def fitting(self, names: Sequence[str]) -> Iterator[str]:
        """The nodes that fit, best first."""
        if not self._pod.asks:
            return (name for name, _ in self._ranking.candidates(names))
        if self.blocked:
            return iter(())
        return self._checked(self._ranking.candidates(names))

    def _checked(self, candidates: Iterator[tuple[str, bool]]) -> Iterator[str]:
        """The ranking knows no compute. Nodes where guarantees leave the pod little come last."""
        pinching: list[str] = []
        for name, sure in candidates:
            if not (self._names_compute or self._ledger.nodes[name].guaranteed_pods):
                if sure or self.fits(name):
                    yield name
            elif self.fits(name):
                if len(pinching) < _MOST_PINCHING_PASSED and self._is_pinched_on(name):
                    pinching.append(name)
                else:
                    yield name
        yield from pinching

    def _is_pinched_on(self, node: str) -> bool:
        if self._names_compute:
            return False
        offered = {gpu.uuid: gpu.memory_mib for gpu in self._ledger.nodes[node].gpus}
        return any(
            is_pinched(c.gpus[0].memory_mib, offered[c.gpus[0].uuid], c.compute.percent)
            for c in self.plan(node) or ()
            if c.compute and c.controlled
        )

    def _preference(self, state: NodeState) -> Preference:
        """The policy's, but cards where guarantees leave the pod little come last."""
        preferred = self._ranking.preference(state.facts.name)
        if self._names_compute or not state.guaranteed_pods:
            return preferred

        def pinches(card: Card) -> bool:
            offered, compute = card.gpu.memory_mib, card.compute
            mib = max(c.memory_on(offered) for c in self._containers)
            return bool(
                compute and compute.guaranteed and is_pinched(mib, offered, compute.free_percent)
            )

        return lambda card: (pinches(card), preferred(card))

    # 4. Fit.

    def fits(self, node: str) -> bool:
        state = self.eligible(node)
        return isinstance(state, NodeState) and self._search(state, self.caps).fits()

    def plan(self, node: str, preference: Preference | None = None) -> Plan | None:
        if isinstance(state := self.eligible(node), Refusal):
            return None
        search = self._search(state, self.caps)
        plan = search.plan(preference or self._preference(state), linked=True)
        # A bounded search may succeed in one order only, and `fits` uses the plain one.
        return self._search(state, self.caps).plan() if search.gave_up else plan

    def _search(self, state: NodeState, caps: Sequence[Cap]) -> Search:
        settings = self._ledger.settings
        return Search(state, self._containers, caps, settings, self.search_budget, self.in_gang)

    # 5. Reason.

    def refusals(self, names: Sequence[str]) -> dict[str, Refusal]:
        """Of those that do not fit. Nodes that lack the same thing get the same words."""
        if self.blocked:
            return dict.fromkeys(names, self.blocked)
        asked = stand_ins(self._ledger, self._containers, names)
        found = summarise({n: r for n in dict.fromkeys(asked) if (r := self.refusal(n))})
        pairs = paced(zip(names, map(found.get, asked), strict=True))
        return {name: refusal for name, refusal in pairs if refusal}

    def refusal(self, node: str) -> Refusal | None:
        if isinstance(state := self.eligible(node), Refusal):
            return state
        if len(self._containers) == 1:
            return self._refusal(state)
        if (fullness := (state.fullness(), self._hardware(state))) not in self._refusals:
            self._refusals[fullness] = self._refusal(state)
        return self._refusals[fullness]

    def evident_refusal(self, state: NodeState) -> Refusal | None:
        """One that takes no search to find."""
        if (hardware := self._hardware(state)) not in self._shortages:
            shortage = Shortage(
                state, self._containers, self.caps, self._ledger.settings, self.in_gang
            )
            self._shortages[hardware] = shortage
        return self._shortages[hardware].evident(state)

    def _hardware(self, state: NodeState) -> Hashable:
        """Equal for nodes that are alike to this pod."""
        if not self._by_uuid:
            return state.hardware
        return state.hardware, *(uuid_verdicts(self._containers, gpu) for gpu in state.gpus)

    def _refusal(self, state: NodeState) -> Refusal | None:
        if refusal := self.evident_refusal(state):
            return refusal
        search = self._search(state, self.caps)
        if search.fits():
            return None
        if self.caps and (plan := self._search(state, ()).plan()):
            refusal = cap_refusal(self.caps, Usage.of(Grant(ANY_TIME, plan)))
            self.search_budget.wasted += 2 * len(plan)
        return refusal or self._shortages[self._hardware(state)].together(search.gave_up)


def _request_refusal(pod: PodFacts) -> Refusal | None:
    if pod.problem:
        return Refusal(Cause.REQUEST, pod.problem)
    if pod.request and len(pod.request.containers) > _MOST_CONTAINERS:
        message = f"more than {_MOST_CONTAINERS} containers of this pod ask for GPUs or RDMA"
        return Refusal(Cause.REQUEST, message)
    return None
