"""Sets room aside for pods that have been passed for too long.

Such room is not booked. It counts only while a pod that must yield to it is being decided.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from itertools import islice

from gpushare.model import names
from gpushare.model.grant import ContainerGrant, GpuGrant, Grant, NicGrant
from gpushare.model.pod import PodFacts
from gpushare.model.resources import GPU_MEMORY, RDMA
from gpushare.placement.caps import Cap
from gpushare.placement.evaluation import ANY_TIME, Evaluation
from gpushare.placement.explain.node_filters import host_obstacle
from gpushare.placement.fairness.assigning import Assignment, admits, largest_first
from gpushare.placement.fairness.charges import least_charge, short_cap
from gpushare.placement.fairness.kept import KeptRoom, owner_of
from gpushare.placement.fairness.order import Party, rank
from gpushare.placement.ledger import Ledger
from gpushare.placement.node_state import NodeState
from gpushare.placement.quotas import caps_on
from gpushare.placement.refusal import Refusal

DEFAULT_PATIENCE_SECONDS = 300
# No node has this name, so what is booked on it counts only against quotas.
_NO_NODE = ""
_GPUS = ""
_PART_OF_CLUSTER = 0.1
# Each costs every decision a little.
_MOST_ON_GPUS = 16
_NODES_COMPARED = 32
_SEARCHES_A_ROUND = 4
_WATCH_SECONDS = 1
_SEARCH_AGAIN_SECONDS = 10


@dataclass(slots=True)
class _Claim:
    party: Party
    # How long the pods in its way may take to make some.
    allowance: float
    room: Sequence[Assignment] = ()
    # The pods in its way, each with when it was first waited for.
    awaited: dict[str, float] = field(default_factory=dict)
    # Those that made no way. It does not wait for them again.
    staying: dict[str, float] = field(default_factory=dict)
    progressed: float = 0
    search_at: float = 0
    watch_at: float = 0

    @property
    def on_gpus(self) -> bool:
        return bool(self.room) and self.room[0].node != _NO_NODE


class Patience:
    def __init__(self, ledger: Ledger, seconds: float = DEFAULT_PATIENCE_SECONDS) -> None:
        self._ledger, self._seconds = ledger, seconds
        self.kept = KeptRoom(ledger)
        self._now = 0.0
        # By the UID of each party's first pod.
        self._claims: dict[str, _Claim] = {}
        self._reviewed: dict[str, _Claim] = {}
        # Those that have room, under each of their quotas' names or else under _GPUS.
        self._holding: dict[str, dict[str, _Claim]] = {}
        self._searches = 0

    def yielding(self, party: Party) -> AbstractContextManager[None]:
        """A trial in which the room that this party must leave alone is taken."""
        first, ledger = party[0], self._ledger
        if not (self._claims or self.kept.owners) or first.scheduler != names.SCHEDULER:
            return nullcontext()
        claims = (c for key in (_GPUS, *self._quotas(party)) for c in self._with_room(key))
        # A replacement takes up what its predecessor held, which was never free to be set aside.
        due = () if owner_of(first) in self.kept.owners else claims
        aside = [at for claim in due if self._must_yield(party, claim.party) for at in claim.room]
        return ledger.trial(add=[*aside, *self.kept.against(party)])

    def set_aside(self) -> Iterator[Assignment]:
        return (assignment for claim in self._claims.values() for assignment in claim.room)

    def begin_round(self, now: float) -> None:
        self._now, self._reviewed, self._searches = now, {}, 0
        self.kept.review(now)

    def end_round(self) -> bool:
        """Drops what was not reviewed. Returns whether that frees any room."""
        dropped = self._claims.keys() - self._reviewed.keys()
        had_room = any(self._claims[uid].room for uid in dropped)
        self._claims, self._holding = dict(self._reviewed), {}
        for claim in self._claims.values():
            self._index(claim)
        return had_room

    def forget(self, party: Party) -> None:
        if claim := self._claims.pop(party[0].uid, None):
            claim.room = ()

    def review(self, party: Party) -> None:
        """For each party that does not fit, in the queue's order."""
        if not self._is_overdue(party):
            return
        claim = self._claims.setdefault(party[0].uid, _Claim(party, self._seconds))
        if [pod.uid for pod in claim.party] != [pod.uid for pod in party]:
            claim.party, claim.room = party, ()
        self._learn(claim)
        caps = caps_on(self._ledger, party[0])
        if isinstance(caps, Refusal):
            claim.room = ()
        else:
            # While its quota is what it waits for, no GPU stands idle for it.
            self._renew(claim, short_cap(self._ledger, party, caps))
        self._reviewed[party[0].uid] = claim
        self._index(claim)

    def _index(self, claim: _Claim) -> None:
        if claim.room:
            for key in [_GPUS] if claim.on_gpus else self._quotas(claim.party):
                self._holding.setdefault(key, {})[claim.party[0].uid] = claim

    def _with_room(self, key: str) -> list[_Claim]:
        claims = self._holding.get(key, {}).values()
        return [claim for claim in claims if claim.room and claim.on_gpus == (key == _GPUS)]

    def _earlier(self, key: str) -> list[_Claim]:
        return [claim for claim in self._with_room(key) if claim.party[0].uid in self._reviewed]

    def _renew(self, claim: _Claim, cap: Cap | None) -> None:
        if claim.room and (claim.on_gpus == bool(cap) or self._is_lost(claim)):
            claim.room = ()
        if claim.room and claim.watch_at <= self._now:
            claim.watch_at = self._now + _WATCH_SECONDS
            self._watch_progress(claim, cap)
        if not self._may_add(claim, cap):
            claim.room = ()
        elif not claim.room and claim.search_at <= self._now and self._searches < _SEARCHES_A_ROUND:
            self._searches += 1
            taken = [] if cap else [at for other in self._earlier(_GPUS) for at in other.room]
            with self._ledger.trial(add=taken):
                staying = {*claim.staying, *(at.pod.uid for at in taken)}
                claim.room = _nearest_room(self._ledger, claim.party, staying)
            if claim.room and cap:
                claim.room = [_in_quota(self._ledger, pod, cap) for pod in claim.party]
            if not self._may_add(claim, cap):
                claim.room = ()
            claim.search_at = 0 if claim.room else self._now + _SEARCH_AGAIN_SECONDS
            claim.awaited = dict.fromkeys(self._in_the_way(claim, cap), self._now)
            claim.progressed = self._now

    def _learn(self, claim: _Claim) -> None:
        """A pod that was given up on has ended after all, so the next get as long as it took."""
        for uid in [uid for uid in claim.staying if uid not in self._ledger.pods]:
            claim.allowance = max(claim.allowance, self._now - claim.staying.pop(uid))
            claim.search_at = 0

    def _watch_progress(self, claim: _Claim, cap: Cap | None) -> None:
        present = self._in_the_way(claim, cap)
        if claim.awaited.keys() - present:
            claim.progressed = self._now
        claim.awaited = {uid: claim.awaited.get(uid, self._now) for uid in present}
        if self._now - claim.progressed > max(claim.allowance, _SEARCH_AGAIN_SECONDS):
            claim.staying |= claim.awaited
            claim.room = ()

    def _in_the_way(self, claim: _Claim, cap: Cap | None) -> set[str]:
        ledger = self._ledger
        if cap and claim.room:
            uids = ledger.usage.holders_of(cap.owner)
        else:
            uids = {p.uid for at in claim.room for p in _sharing(ledger.nodes[at.node], at)}
        return {u for u in uids - claim.staying.keys() if u in ledger.pods and ledger.pods[u].node}

    def _is_lost(self, claim: _Claim) -> bool:
        def usable(at: Assignment) -> bool:
            state = Evaluation(self._ledger, at.pod).eligible(at.node)
            if isinstance(state, Refusal) or not admits(self._ledger, at.pod, at.node):
                return False
            return at.grant.gpu_use().keys() <= {card.gpu.uuid for card in state.open_cards(0)}

        return claim.on_gpus and not all(map(usable, claim.room))

    def _may_add(self, claim: _Claim, cap: Cap | None) -> bool:
        """One to a quota. On GPUs, the first and then a tenth of the cluster."""
        earlier = self._earlier(cap.owner if cap else _GPUS)
        if cap or not earlier:
            return not earlier
        further = (at for other in (*earlier[1:], claim) for at in other.room)
        cards = {uuid for at in further for uuid in at.grant.gpu_use()}
        most = _PART_OF_CLUSTER * sum(self._ledger.cards_by_zone.values())
        return len(earlier) < _MOST_ON_GPUS and len(cards) + (not claim.room) <= most

    def _must_yield(self, party: Party, claimant: Party) -> bool:
        ledger = self._ledger
        if any(pod.uid not in ledger.lines.keys or ledger.reservation(pod.uid) for pod in claimant):
            return False
        if party[0].uid == claimant[0].uid or ledger.reservation(party[0].uid):
            return False
        own, theirs = rank(ledger, party), rank(ledger, claimant)
        # Holding less is not enough, as small pods hold less the more room they leave to drain.
        entitled = own[:2] < theirs[:2] or own.share < 0 or self._is_overdue(party)
        return not (own < theirs and entitled)

    def _is_overdue(self, party: Party) -> bool:
        return self._now - max(pod.pending.created for pod in party) >= self._seconds

    def _quotas(self, party: Party) -> set[str]:
        return {quota.name for quota in self._ledger.usage.quotas_over(party[0].namespace)}


def _nearest_room(ledger: Ledger, party: Party, staying: Collection[str]) -> list[Assignment]:
    """Where the party would fit once pods have ended, on the GPUs that are nearest to free."""
    pods = largest_first(party)
    nodes = list(islice(_nearest_nodes(ledger, pods), _NODES_COMPARED + len(pods)))
    free = {c.gpu.uuid: c.free_mib for node in nodes for c in ledger.nodes[node].open_cards(0)}
    leaving = {uid for node in nodes for uid in ledger.nodes[node].pods}
    caps = caps_on(ledger, pods[0])
    if not isinstance(caps, Refusal) and (cap := short_cap(ledger, party, caps)):
        leaving |= ledger.usage.holders_of(cap.owner)
    room = []
    with ExitStack() as trials:
        trials.enter_context(ledger.trial(remove=leaving - set(staying)))
        for pod in pods:
            evaluation = Evaluation(ledger, pod)
            plans = (
                (node, evaluation.plan(node, lambda card: (-free[card.gpu.uuid],)))
                for node in nodes
                if not host_obstacle(pod, ledger.nodes[node]) and admits(ledger, pod, node)
            )
            node, plan = next((found for found in plans if found[1]), ("", None))
            if plan is None:
                return []
            room.append(Assignment(pod, node, Grant(ANY_TIME, plan)))
            trials.enter_context(ledger.trial(add=room[-1:]))
            for uuid, mib in room[-1].grant.gpu_use().items():
                free[uuid] -= mib
    return room


def _nearest_nodes(ledger: Ledger, pods: Sequence[PodFacts]) -> Iterator[str]:
    """By how much must leave the cards that the largest container would take."""
    assert pods[0].request
    asked = max(pods[0].request.containers, key=lambda c: (c.gpu_count, c.rdma_gbps))
    evaluation = Evaluation(ledger, pods[0])

    def lacking(state: NodeState) -> float:
        each = sorted(
            max(0, need - card.free_mib)
            for card in state.open_cards(0)
            if asked.allows(card.gpu.model)
            and (need := asked.memory_on(card.gpu.memory_mib)) <= card.gpu.memory_mib
        )
        if len(each) < asked.gpu_count or sum(nic.gbps for nic in state.nics) < asked.rdma_gbps:
            return float("inf")
        return sum(each[: asked.gpu_count])

    kinds = {pod.pending.node_rules: pod for pod in pods}.values()
    for node in sorted(ledger.nodes, key=lambda name: (lacking(ledger.nodes[name]), name)):
        allowed = not isinstance(evaluation.eligible(node), Refusal)
        if allowed and any(admits(ledger, pod, node) for pod in kinds):
            yield node


def _sharing(state: NodeState, at: Assignment) -> list[PodFacts]:
    """The pods on those devices, or on the whole node if it is short of CPU or RAM."""
    devices = at.grant.gpu_use().keys() | at.grant.nic_use().keys()
    if host_obstacle(at.pod, state):
        return list(state.pods.values())
    grants = state.grants.items()
    return [state.pods[uid] for uid, g in grants if devices & {*g.gpu_use(), *g.nic_use()}]


def _in_quota(ledger: Ledger, pod: PodFacts, cap: Cap) -> Assignment:
    """A grant that stands for what the pod will be charged."""
    mib = least_charge(ledger, pod, cap._replace(resource=GPU_MEMORY))
    gbps = least_charge(ledger, pod, cap._replace(resource=RDMA))
    gpus = (GpuGrant("", cap.model or "", mib),) if mib else ()
    nics = (NicGrant("", gbps),) if gbps else ()
    return Assignment(pod, _NO_NODE, Grant(ANY_TIME, (ContainerGrant("", gpus=gpus, nics=nics),)))
