"""Makes room with victims from any nodes: for a guarantee, a full quota or a gang, or of gangs.

Pods are taken away in the order that they deserve until the party fits. Then each that turns out
not to be in the way is spared.
"""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from gpushare.model.pod import PodFacts
from gpushare.placement.fairness.assigning import Assignment, Reach, assign
from gpushare.placement.fairness.charges import short_cap
from gpushare.placement.fairness.guarantees import Rights
from gpushare.placement.fairness.order import Party
from gpushare.placement.ledger import Ledger
from gpushare.placement.preemption.victims import DisruptionBudget
from gpushare.placement.quotas import caps_on, charged_caps
from gpushare.placement.refusal import Refusal
from gpushare.placement.usage import Usage

# Pods that go together: one alone, or a gang.
_Group = list[PodFacts]
_Found = tuple[list[Assignment], list[PodFacts]]
_Budgets = Mapping[str, Sequence[DisruptionBudget]]
# Beyond the first few, each step takes away this part more.
_GROWTH = 16


@dataclass(frozen=True, slots=True)
class Clearance:
    room: Sequence[Assignment]
    # Pods that are already terminating are included.
    victims: Sequence[PodFacts]
    # Whether it rests on a guarantee, and not on priority alone.
    reclaims: bool


def plan_clearance(
    ledger: Ledger,
    party: Party,
    reach: Reach,
    budgets: Sequence[DisruptionBudget] = (),
    avoided: Callable[[str], bool] = lambda _: False,
    idle: Collection[str] | None = None,
) -> Clearance | None:
    """None unless the party would then run, with no disruption budget broken.

    No victim is taken from an `avoided` node. With `idle`, only the pods of those UIDs are taken,
    whatever their priority.
    """
    by_namespace: dict[str, list[DisruptionBudget]] = {}
    for budget in budgets:
        by_namespace.setdefault(budget.namespace, []).append(budget)

    def clear(may_evict: Callable[[PodFacts], bool]) -> _Found | None:
        groups = _groups(ledger, party, lambda p: may_evict(p) and not avoided(p.node or ""))
        return _clear(ledger, party, reach, groups, by_namespace)

    if not all(pod.may_preempt for pod in party):
        return None
    with ledger.trial(remove=[pod.uid for pod in party]):
        rights = Rights(ledger, party)
        if idle is not None:
            found = clear(_idle_victims(ledger, party, rights, idle))
            return Clearance(*found, reclaims=False) if found else None
        if rights.may_reclaim:
            found = clear(lambda other: rights.reclaims(other) or rights.outranks(other))
            # A share may land on a larger card than its guarantee has room for.
            if found and rights.coverage.would_cover(party[0].namespace, _usage(found[0])):
                return Clearance(*found, reclaims=any(map(rights.reclaims, found[1])))
        if min(ledger.pods_by_priority, default=0) >= min(pod.priority for pod in party):
            return None
        found = clear(rights.outranks)
        return Clearance(*found, reclaims=False) if found else None


def _idle_victims(
    ledger: Ledger, party: Party, rights: Rights, idle: Collection[str]
) -> Callable[[PodFacts], bool]:
    in_volcano_group = Counter(
        (pod.namespace, pod.group) for pod, _ in ledger.holders() if pod.group
    )

    def may_evict(other: PodFacts) -> bool:
        if other.terminating or other.uid not in idle:
            return other.terminating
        # A replica would only change places with its twin, and Volcano's gangs are not known here.
        twin = other.service is not None and other.service == party[0].service
        in_gang = in_volcano_group[other.namespace, other.group or ""] > 1
        return not (twin or in_gang or rights.must_spare(other))

    return may_evict


def _groups(ledger: Ledger, party: Party, may_evict: Callable[[PodFacts], bool]) -> list[_Group]:
    """Those that are leaving anyway, then the lowest priority, lone pods before gangs, newest."""
    groups: dict[Hashable, _Group] = {}
    for pod, _ in ledger.holders():
        if pod.node and not (pod.gang and pod.gang == party[0].gang and not pod.terminating):
            groups.setdefault(pod.uid if pod.terminating else pod.gang or pod.uid, []).append(pod)

    def order(group: _Group) -> tuple[bool, int, bool, float, str]:
        newest = max(pod.grant.time.timestamp() for pod in group if pod.grant)
        priority = max(pod.priority for pod in group)
        return not group[0].terminating, priority, len(group) > 1, -newest, group[0].uid

    return sorted((g for g in groups.values() if all(map(may_evict, g))), key=order)


def _clear(
    ledger: Ledger,
    party: Party,
    reach: Reach,
    groups: list[_Group],
    budgets: _Budgets,
) -> _Found | None:
    groups = [group for group in groups if not _broken_budgets([group], budgets)]
    if _quota_stays_full(ledger, party, groups):
        return None
    # Each failure rules out a group, of those that their budget lets go singly but not together.
    for _ in range(_GROWTH):
        going = _enough(ledger, party, reach, groups)
        if going is None:
            return None
        room, needed = _spare_the_rest(ledger, party, reach, *going)
        if not (broken := _broken_budgets(needed, budgets)):
            return (room, [pod for group in needed for pod in group]) if needed else None
        groups.remove([g for g in needed if any(map(broken[0].covers, g))][-1])
    return None


def _quota_stays_full(ledger: Ledger, party: Party, groups: list[_Group]) -> bool:
    """Spares emptying the whole cluster for each pod that waits for its quota."""
    caps = caps_on(ledger, party[0])
    if isinstance(caps, Refusal):
        return True
    if (cap := short_cap(ledger, party, caps)) is None:
        return False
    holders = ledger.usage.holders_of(cap.owner)
    freed = sum(cap.charge(Usage.of(p.grant)) for g in groups for p in g if p.uid in holders)
    return short_cap(ledger, party, [cap._replace(used=cap.used - freed)]) is not None


def _enough(
    ledger: Ledger, party: Party, reach: Reach, groups: list[_Group]
) -> tuple[list[Assignment], list[_Group]] | None:
    taken = 0
    with ExitStack() as trials:
        while not (room := assign(ledger, party, reach)):
            step = groups[taken : taken + 1 + taken // _GROWTH]
            if not step:
                return None
            trials.enter_context(ledger.trial(remove=[pod.uid for group in step for pod in group]))
            taken += len(step)
    return room, groups[:taken]


def _spare_the_rest(
    ledger: Ledger, party: Party, reach: Reach, room: list[Assignment], going: list[_Group]
) -> tuple[list[Assignment], list[_Group]]:
    nodes, caps = {at.node for at in room}, caps_on(ledger, party[0])
    assert not isinstance(caps, Refusal)
    needed = [g for g in going if any(p.node in nodes or charged_caps(ledger, p, caps) for p in g)]

    def there(pod: PodFacts) -> list[str]:
        return [node for node in reach(pod) if node in nodes]

    def without(groups: list[_Group]) -> list[Assignment] | None:
        with ledger.trial(remove=[pod.uid for group in groups for pod in group]):
            return assign(ledger, party, there)

    # Whole runs are tried first, as a large quota has thousands of pods and few must go.
    runs = [needed]
    while runs:
        run = runs.pop()
        spared = {id(group) for group in run}
        rest = [group for group in needed if id(group) not in spared]
        if fitting := without(rest):
            room, needed = fitting, rest
        elif len(run) > 1:
            runs += [run[: len(run) // 2], run[len(run) // 2 :]]
    return room, needed


def _broken_budgets(groups: Sequence[_Group], budgets: _Budgets) -> list[DisruptionBudget]:
    pods = [pod for group in groups for pod in group if not pod.terminating]
    bearing = (b for name in sorted({p.namespace for p in pods}) for b in budgets.get(name, ()))
    return [budget for budget in bearing if sum(map(budget.covers, pods)) > budget.allowed]


def _usage(room: Sequence[Assignment]) -> Usage:
    total = Usage()
    for assignment in room:
        total.add(Usage.of(assignment.grant))
    return total
