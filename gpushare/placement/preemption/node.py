"""The cheapest way to make room for a pod on one node.

The pod is fitted as if all lower pods were gone. Each such plan turns into plain shortfalls (this
card, CPU, that quota), which the cheapest victims then have to cover.
"""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from gpushare.model.grant import Grant
from gpushare.model.pod import PodFacts
from gpushare.model.resources import RDMA
from gpushare.placement.caps import Cap
from gpushare.placement.evaluation import ANY_TIME, Evaluation
from gpushare.placement.fit.compute import COMPUTE, GUARANTEED, UNCONTROLLED, granted_need
from gpushare.placement.fit.link_layer import link_layer_for
from gpushare.placement.fit.search import Plan, Search
from gpushare.placement.fit.shortfall import ALONE, MEMORY, POD_LIMIT, Card, Need, shortfall
from gpushare.placement.ledger import Ledger
from gpushare.placement.needs import grant_needs
from gpushare.placement.node_state import NodeState
from gpushare.placement.pauses import pause
from gpushare.placement.preemption.victims import (
    Amounts,
    DisruptionBudget,
    Victim,
    cheapest_cover,
    harm,
)
from gpushare.placement.quotas import charged_caps
from gpushare.placement.usage import Usage


@dataclass(frozen=True, slots=True)
class Preemption:
    node: str
    # Empty if the pod fits as things are. Pods that are already terminating are included.
    victims: tuple[PodFacts, ...]
    budget_violations: int


def _has_cpu_and_memory(state: NodeState, pod: PodFacts) -> bool:
    cpu_milli, ram_mib = max(0, state.free_cpu_milli), max(0, state.free_ram_mib)
    return pod.cpu_milli <= cpu_milli and pod.ram_mib <= ram_mib


class NodeEviction:
    def __init__(
        self,
        ledger: Ledger,
        pod: PodFacts,
        state: NodeState,
        evaluation: Evaluation,
        budgets: Sequence[DisruptionBudget],
        forced: Collection[str],
        may_evict: Callable[[PodFacts], bool],
    ) -> None:
        self._ledger, self._pod, self._state = ledger, pod, state
        self._link_layer = link_layer_for(pod.request.containers if pod.request else (), state.nics)
        self._caps, self._search_budget = evaluation.caps, evaluation.search_budget
        self._in_gang = evaluation.in_gang
        self._budgets, self._forced, self._may_evict = budgets, forced, may_evict
        # Done so far, in units of about the time that it takes to place one container.
        self.work = 0
        self._required: list[Victim] = []
        self._candidates: list[Victim] = []
        self._covers: dict[object, list[Victim] | None] = {}

    def cheapest(self) -> list[Victim] | None:
        pause()
        pod, pods = self._pod, self._state.pods.values()
        going = [other for other in pods if other.uid in self._forced or self._may_evict(other)]
        emptied, caps = self._without(going)
        assert pod.request
        self._search_work = 1 + len(pod.request.containers)
        self.work += self._search_work + len(pods) // 8
        search = partial(
            Search,
            emptied,
            pod.request.containers,
            caps,
            self._ledger.settings,
            self._search_budget,
            self._in_gang,
        )
        if not _has_cpu_and_memory(emptied, pod) or (first := search().plan()) is None:
            return None
        # The newest first, as they have the least work to lose.
        going.sort(key=lambda p: (-p.grant.time.timestamp() if p.grant else 0, p.uid))
        self.work += len(going) // 2
        for other in going:
            group = self._required if other.uid in self._forced else self._candidates
            group.append(self._victim(other))
        covers = (self._cover(self._shortfalls(plan)) for plan in self._plans(first, search))
        return min((cover for cover in covers if cover is not None), key=harm, default=None)

    def confirm(self, victims: list[Victim]) -> Preemption | None:
        """Asks the real decision, and spares any victim that it turns out not to need."""
        if not self._fits_without(victims):
            return None
        for victim in sorted(victims, key=lambda v: harm([v]), reverse=True):
            others = [v for v in victims if v is not victim]
            if victim not in self._required and self._fits_without(others):
                victims = others
        pods = tuple(victim.pod for victim in victims)
        return Preemption(self._state.facts.name, pods, harm(victims).budget_violations)

    def _fits_without(self, victims: Sequence[Victim]) -> bool:
        pod, state = self._pod, self._state
        with self._ledger.trial(remove=[victim.pod.uid for victim in victims]):
            evaluation = Evaluation(self._ledger, pod)
            return _has_cpu_and_memory(state, pod) and evaluation.fits(state.facts.name)

    def _without(self, going: Sequence[PodFacts]) -> tuple[NodeState, list[Cap]]:
        """The node and the caps with those pods gone. Cheaper than a trial in the ledger."""
        state, gone = self._state, {other.uid for other in going}
        emptied, freed = NodeState(state.facts), dict.fromkeys(self._caps, 0)
        for uid, other in state.pods.items():
            pause()
            if uid not in gone:
                emptied.count(other, state.grants.get(uid), 1)
            else:
                for cap, amount in self._charges(other).items():
                    freed[cap] += amount
        return emptied, [cap._replace(used=cap.used - freed[cap]) for cap in self._caps]

    def _charges(self, other: PodFacts) -> dict[Cap, int]:
        grant = self._state.grants.get(other.uid)
        return {c: c.charge(Usage.of(grant)) for c in charged_caps(self._ledger, other, self._caps)}

    def _cover(self, short: Amounts) -> list[Victim] | None:
        key = frozenset(item for item in short.items() if item[1] > 0)
        if key not in self._covers:
            self.work += len(key)
            self._covers[key] = cheapest_cover(short, self._candidates, self._required)
        return self._covers[key]

    def _victim(self, other: PodFacts) -> Victim:
        pause()
        frees: dict[Hashable, int] = {"cpu": other.cpu_milli, "memory": other.ram_mib}
        if grant := self._state.grants.get(other.uid):
            for uuid, mib in grant.gpu_use().items():
                frees[uuid, MEMORY] = mib
                frees[uuid, ALONE] = frees[uuid, POD_LIMIT] = 1
                if self._state.controls_compute:
                    held = granted_need(grant, uuid, with_defaults=True)
                    frees[uuid, COMPUTE] = held.percent
                    frees[uuid, GUARANTEED] = int(held.guaranteed)
                    frees[uuid, UNCONTROLLED] = int(held.uncontrolled)
            frees.update(grant.resource_use().items())
            nics = (nic for nic in self._state.nics if nic.link_layer == self._link_layer)
            up = {nic.name for nic in nics if not nic.unavailable}
            frees["gbps"] = sum(gbps for nic, gbps in grant.nic_use().items() if nic in up)
            frees.update(self._charges(other).items())
        covering = tuple(
            (number, budget.allowed)
            for number, budget in enumerate(self._budgets)
            if budget.covers(other)
        )
        return Victim(other, {key: amount for key, amount in frees.items() if amount}, covering)

    def _plans(self, first: Plan, search: Callable[[], Search]) -> Iterator[Plan]:
        """One that starts from each card, and takes any others by how cheaply they are cleared."""
        yield first
        grant = Grant(ANY_TIME, first)
        each = max((gpu.memory_mib for c in first for gpu in c.gpus), default=0)
        whole = any(c.whole for c in first)
        resources = max((gpu.resources for c in first for gpu in c.gpus), default=())
        need = Need(each, whole, self._ledger.settings.max_pods_per_gpu, resources)
        if self._state.controls_compute:
            needs = (granted_need(grant, uuid, with_defaults=False) for uuid in grant.gpu_use())
            need = need._replace(compute=max(needs, default=None))
        costs: dict[str, tuple[int, ...]] = {}
        for card in self._state.open_cards(0) if each else ():
            cover = self._cover(_card_shortfalls(card, need))
            costs[card.gpu.uuid] = (1,) if cover is None else (0, *harm(cover))
        seen = {tuple(grant.gpu_use().items())}
        for start in costs:

            def preference(card: Card, start: str = start) -> tuple[object, ...]:
                return card.gpu.uuid != start, costs[card.gpu.uuid]

            plan = search().plan(preference)
            self.work += self._search_work
            if plan and (use := tuple(Grant(ANY_TIME, plan).gpu_use().items())) not in seen:
                seen.add(use)
                yield plan

    def _shortfalls(self, plan: Plan) -> Amounts:
        pod, state, grant = self._pod, self._state, Grant(ANY_TIME, plan)
        usage = Usage.of(grant)
        short: dict[Hashable, int] = {
            "cpu": pod.cpu_milli and pod.cpu_milli - state.free_cpu_milli,
            "memory": pod.ram_mib and pod.ram_mib - state.free_ram_mib,
            "gbps": usage.total(RDMA) - sum(state.open_nics(self._link_layer).values()),
        }
        short.update({c: n + c.used - c.limit for c in self._caps if (n := c.charge(usage))})
        needs = grant_needs(grant, self._ledger.settings)
        cards = {card.gpu.uuid: card for card in state.open_cards(0)}
        for uuid, need in needs.items():
            if state.controls_compute:
                # Nobody is evicted for a default share.
                need = need._replace(compute=granted_need(grant, uuid, with_defaults=False))
            short.update(_card_shortfalls(cards[uuid], need))
        return short


def _card_shortfalls(card: Card, need: Need) -> Amounts:
    # A whole GPU is as large as the card that it lands on.
    short = shortfall(card, need._replace(mib=0) if need.whole else need)
    if ALONE in short:
        # Emptying the card mends all the rest.
        short = {ALONE: short[ALONE]}
    return {(card.gpu.uuid, lacking): amount for lacking, amount in short.items()}
