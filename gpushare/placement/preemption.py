"""Which pods to evict so that one of higher priority can run.

On each node, the pod is fitted as if all lower pods were gone. Each such plan turns into plain
shortfalls (this card, CPU, that quota), which the cheapest victims then have to cover.
"""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from gpushare.model.grant import Grant
from gpushare.model.pod import PodFacts
from gpushare.placement.fit import Plan, Search
from gpushare.placement.ledger import Ledger
from gpushare.placement.node_state import Card, NodeState
from gpushare.placement.question import ANY_TIME, Question
from gpushare.placement.refusal import Refusal
from gpushare.placement.usage import Usage
from gpushare.placement.victims import (
    LOWEST_PRIORITY,
    Amounts,
    DisruptionBudget,
    Harm,
    Victim,
    cheapest_cover,
    harm,
)

__all__ = ["DisruptionBudget", "Preemption", "plan_preemption"]

# As in kube-scheduler, the search ends once this many nodes have a plan. The likeliest come first.
_MOST_NODES_COMPARED = 100


@dataclass(frozen=True, slots=True)
class Preemption:
    node: str
    # Empty if the pod fits as things are. Pods that are already terminating are included.
    victims: tuple[PodFacts, ...]
    budget_violations: int


def plan_preemption(
    ledger: Ledger,
    pod: PodFacts,
    node_names: Sequence[str],
    budgets: Sequence[DisruptionBudget] = (),
    required: Mapping[str, Collection[str]] | None = None,
) -> Preemption | None:
    """`required` has, by node, the UIDs of pods that the scheduler has already chosen to evict."""
    if not pod.may_preempt or pod.request is None:
        return None
    with ledger.without(pod.uid):
        question = Question(ledger, pod)
        plans: list[tuple[Harm, _NodeEviction, list[Victim]]] = []
        least: Harm | None = None
        for bound, state in _likeliest_first(question, pod, node_names):
            if len(plans) == _MOST_NODES_COMPARED or (least and least <= bound):
                break
            forced = (required or {}).get(state.facts.name, ())
            eviction = _NodeEviction(ledger, pod, state, question, budgets, forced)
            if (victims := eviction.cheapest()) is not None:
                plans.append((harm(victims), eviction, victims))
                least = min(least or plans[-1][0], plans[-1][0])
        plans.sort(key=lambda plan: plan[0])
        return next(filter(None, (eviction.confirm(v) for _, eviction, v in plans)), None)


def _may_evict(pod: PodFacts, other: PodFacts) -> bool:
    """A reserved pod is not running yet, so there is nothing to evict."""
    return other.node is not None and other.priority < pod.priority


def _likeliest_first(
    question: Question, pod: PodFacts, node_names: Sequence[str]
) -> Iterator[tuple[Harm, NodeState]]:
    """The nodes where evictions might help, each with the least harm that they could do."""
    found = []
    for name in node_names:
        state, refusal = question.entry(name), question.refusal(name)
        if isinstance(state, Refusal) or (refusal and not refusal.resolvable):
            continue
        # CPU-only pods on every node, such as daemons, cannot alone mend a refusal.
        lower = [
            other
            for other in state.pods.values()
            if _may_evict(pod, other) and (other.grant or not refusal)
        ]
        if not refusal or any(other.terminating for other in lower):
            bound = Harm(0, LOWEST_PRIORITY, 0, 0, int(refusal is not None))
        elif lower:
            lowest = min(other.priority for other in lower)
            bound = Harm(0, lowest, 1, lowest, 0)
        else:
            continue
        found.append((bound, refusal.shortfall if refusal else 0, name, state))
    return ((bound, state) for bound, _, _, state in sorted(found, key=lambda entry: entry[:3]))


class _NodeEviction:
    def __init__(
        self,
        ledger: Ledger,
        pod: PodFacts,
        state: NodeState,
        question: Question,
        budgets: Sequence[DisruptionBudget],
        forced: Collection[str],
    ) -> None:
        self._ledger, self._pod, self._state = ledger, pod, state
        self._caps, self._effort = question.caps, question.effort
        self._required: list[Victim] = []
        self._candidates: list[Victim] = []
        self._emptied = NodeState(state.facts)
        # The newest first, as they have the least work to lose.
        for other in sorted(
            state.pods.values(), key=lambda p: (-p.grant.time.timestamp() if p.grant else 0, p.uid)
        ):
            if other.uid in forced:
                self._required.append(self._victim(other, budgets))
            elif _may_evict(pod, other):
                self._candidates.append(self._victim(other, budgets))
            else:
                self._emptied.count(other, state.grants.get(other.uid), 1)

    def cheapest(self) -> list[Victim] | None:
        covers = (self._cover(self._shortfalls(plan)) for plan in self._plans())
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
            return (
                pod.cpu_milli <= max(0, state.free_cpu_milli)
                and pod.memory_mib <= max(0, state.free_memory_mib)
                and Question(self._ledger, pod).fits(state.facts.name)
            )

    def _cover(self, short: Amounts) -> list[Victim] | None:
        return cheapest_cover(short, self._candidates, self._required)

    def _victim(self, other: PodFacts, budgets: Sequence[DisruptionBudget]) -> Victim:
        frees: dict[Hashable, int] = {"cpu": other.cpu_milli, "memory": other.memory_mib}
        if grant := self._state.grants.get(other.uid):
            for uuid, mib in grant.gpu_use().items():
                frees["mib", uuid], frees["pods", uuid] = mib, 1
            up = {nic.name for nic in self._state.nics if not nic.unavailable}
            frees["gbps"] = sum(gbps for nic, gbps in grant.nic_use().items() if nic in up)
            quotas = {quota.name for quota in self._ledger.usage.quotas_over(other.namespace)}
            frees.update({c: c.charge(Usage.of(grant)) for c in self._caps if c.quota in quotas})
        covering = tuple(
            (number, budget.allowed)
            for number, budget in enumerate(budgets)
            if budget.namespace == other.namespace
            and budget.selector is not None
            and budget.selector.matches(other.labels)
        )
        return Victim(other, {key: amount for key, amount in frees.items() if amount}, covering)

    def _plans(self) -> Iterator[Plan]:
        """One that starts from each card, and takes any others by how cheaply they are cleared."""
        request, settings = self._pod.request, self._ledger.settings
        assert request
        everyone = [*self._required, *self._candidates]
        caps = [
            cap._replace(used=cap.used - sum(v.frees.get(cap, 0) for v in everyone))
            for cap in self._caps
        ]
        search = partial(Search, self._emptied, request.containers, caps, settings, self._effort)
        first = search().plan()
        if first is None:
            return
        yield first
        grant = Grant(ANY_TIME, first)
        each = max((gpu.memory_mib for c in first for gpu in c.gpus), default=0)
        whole = any(c.whole for c in first)
        costs: dict[str, tuple[int, ...]] = {}
        for card in self._emptied.open_cards(0) if each else ():
            cover = self._cover(self._card_shortfalls(card.gpu.uuid, each, whole))
            costs[card.gpu.uuid] = (1,) if cover is None else (0, *harm(cover))
        seen = {tuple(grant.gpu_use().items())}
        for start in costs:

            def preference(card: Card, start: str = start) -> tuple[object, ...]:
                return card.gpu.uuid != start, costs[card.gpu.uuid]

            plan = search().plan(preference)
            if plan and (use := tuple(Grant(ANY_TIME, plan).gpu_use().items())) not in seen:
                seen.add(use)
                yield plan

    def _shortfalls(self, plan: Plan) -> Amounts:
        pod, state, grant = self._pod, self._state, Grant(ANY_TIME, plan)
        usage = Usage.of(grant)
        short: dict[Hashable, int] = {
            "cpu": pod.cpu_milli and pod.cpu_milli - state.free_cpu_milli,
            "memory": pod.memory_mib and pod.memory_mib - state.free_memory_mib,
            "gbps": usage.rdma_gbps - sum(state.open_nics().values()),
        }
        short.update({c: n + c.used - c.limit for c in self._caps if (n := c.charge(usage))})
        whole = {gpu.uuid for c in plan if c.whole for gpu in c.gpus}
        for uuid, mib in grant.gpu_use().items():
            short.update(self._card_shortfalls(uuid, mib, uuid in whole))
        return short

    def _card_shortfalls(self, uuid: str, mib: int, whole: bool) -> Amounts:
        state = self._state
        gpu = next(gpu for gpu in state.gpus if gpu.uuid == uuid)
        alone = whole or uuid in state.held_whole
        most = 1 if alone else self._ledger.settings.max_pods_per_gpu
        room = gpu.memory_mib - gpu.outside_mib - state.used_mib.get(uuid, 0)
        return {
            ("mib", uuid): 0 if alone else mib - room,
            ("pods", uuid): most and state.pods_on_gpu.get(uuid, 0) + 1 - most,
        }
