"""Who holds what: a cache of the cluster's objects, plus reservations that expire."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

from gpushare.model.grant import Grant
from gpushare.model.node import NamespaceFacts, NodeFacts
from gpushare.model.pod import PodFacts
from gpushare.model.pool import Pool
from gpushare.model.quota import Quota
from gpushare.placement.node_state import NodeState
from gpushare.placement.queues import QueueBook
from gpushare.placement.resize.book import ResizeBook
from gpushare.placement.scoring.packing import Packing
from gpushare.placement.scoring.scores import Policy, Scores
from gpushare.placement.scoring.table import CardKind, NodeTable
from gpushare.placement.scoring.tightest import TightestCard
from gpushare.placement.settings import PlacementSettings
from gpushare.placement.tally import tally
from gpushare.placement.usage import UsageBook
from gpushare.placement.waiting import WaitingBook

_POLICIES: dict[str, type[Policy]] = {"pack": Packing, "best-fit": TightestCard}


class Reservation(NamedTuple):
    pod: PodFacts
    node: str
    grant: Grant
    until: float


class _Booking(NamedTuple):
    pod: PodFacts
    node: str
    grant: Grant | None


class Ledger:
    """Events may repeat and come in any order across kinds. It is not safe for threads."""

    def __init__(
        self, settings: PlacementSettings | None = None, policy: Policy | None = None
    ) -> None:
        self.settings = settings or PlacementSettings()
        self._nodes: dict[str, NodeState] = {}
        # Nodes that are not known, but have pods or an agent that is down.
        self._absent: dict[str, NodeState] = {}
        self._pods: dict[str, PodFacts] = {}
        self._waiting: dict[str, PodFacts] = {}
        self._namespaces: dict[str, NamespaceFacts] = {}
        self._quotas: dict[str, Quota] = {}
        self._pools: dict[str, Pool] = {}
        self._bookings: dict[str, _Booking] = {}
        self._reservations: dict[str, Reservation] = {}

        self.nodes: Mapping[str, NodeState] = self._nodes
        self.pods: Mapping[str, PodFacts] = self._pods
        self.namespaces: Mapping[str, NamespaceFacts] = self._namespaces
        self.quotas: Mapping[str, Quota] = self._quotas
        self.pools: Mapping[str, Pool] = self._pools
        # For admission: what LimitRanges set a minimum or a ratio for, by namespace, if known.
        self.bounded_resources: Mapping[str, set[str]] | None = None
        # For admission too: the namespaces where a ResourceQuota or LimitRange names RDMA.
        self.counting_rdma: set[str] | None = None
        self.reservations: Mapping[str, Reservation] = self._reservations
        # It rises with whatever may let a waiting pod run, though not with trials.
        self.openings = 0

        # Indexes for the rest of this package. A zone is the set of pools that select a node.
        self.nodes_by_zone: dict[frozenset[str], int] = {}
        self.cards_by_zone: dict[tuple[frozenset[str], CardKind], int] = {}
        self.pods_by_priority: dict[int, int] = {}
        self.usage = UsageBook(self._quotas, self._namespaces)
        self.queues = QueueBook(self._pods)
        self.lines = WaitingBook()
        self.resizes = ResizeBook()
        self.table = NodeTable(self._nodes, self.settings)
        self.scores = Scores(self.table, policy or _POLICIES[self.settings.policy]())

    def set_node(self, facts: NodeFacts) -> None:
        state = self._nodes.get(facts.name)
        if state is None:
            state = self._nodes[facts.name] = self._absent.pop(facts.name, NodeState(facts))
        elif state.facts == facts:
            return
        else:
            self._index(state, -1)
        state.describe(facts, self._pools_of(facts))
        self._index(state, 1)

    def remove_node(self, name: str) -> None:
        """Its pods still count for quotas until they go too."""
        if state := self._nodes.pop(name, None):
            self._index(state, -1)
            self._absent[name] = state
            self._forget_if_idle(name)

    def set_agent_down(self, node: str, down: bool) -> None:
        self.openings += 1
        self._state(node).agent_down = down
        self.table.touch(node)
        self._forget_if_idle(node)

    def set_pod(self, pod: PodFacts) -> None:
        known = self._pods.get(pod.uid)
        # A pod never leaves its node or runs again, so such news is stale.
        if known and ((known.node and not pod.node) or (known.finished and not pod.finished)):
            return
        self._pods[pod.uid] = pod
        if self.lines.set_pod(pod) or pod.finished:
            self.openings += 1
        self._count_priority(known, -1)
        self._count_priority(pod, 1)
        if known is None:
            self.scores.policy.see(pod, 1)
        elif _demand(known) != _demand(pod):
            self.scores.policy.see(known, -1)
            self.scores.policy.see(pod, 1)
        if pod.node or pod.finished:
            if self.resizes.set_pod(pod):
                self.openings += 1
            grant = self.resizes.sent.get(pod.uid, pod.grant)
            self._waiting.pop(pod.uid, None)
            self._reservations.pop(pod.uid, None)
            running = pod.node and not pod.finished
            self._book(pod.uid, _Booking(pod, pod.node or "", grant) if running else None)
        elif pod.asks:
            self._waiting[pod.uid] = pod
        else:
            self._waiting.pop(pod.uid, None)

    def remove_pod(self, uid: str) -> None:
        self.openings += 1
        self.lines.remove_pod(uid)
        self.resizes.remove_pod(uid)
        if pod := self._pods.pop(uid, None):
            self.scores.policy.see(pod, -1)
            self._count_priority(pod, -1)
        self._waiting.pop(uid, None)
        self._reservations.pop(uid, None)
        self._book(uid, None)
        self.queues.forget_pod(uid)

    def waiting(self) -> list[PodFacts]:
        return list(self._waiting.values())

    def holders(self) -> Iterator[tuple[PodFacts, Grant]]:
        """Every pod that is bound or reserved with a grant, also on a node that is gone."""
        return ((held.pod, held.grant) for held in self._bookings.values() if held.grant)

    def set_namespace(self, facts: NamespaceFacts) -> None:
        self.openings += 1
        with self.usage.relabelling(facts.name):
            self._namespaces[facts.name] = facts

    def remove_namespace(self, name: str) -> None:
        with self.usage.relabelling(name):
            self._namespaces.pop(name, None)

    def set_quota(self, quota: Quota) -> None:
        if self._quotas.get(quota.name) != quota:
            self._quotas[quota.name] = quota
            self.openings += 1
            self.usage.quotas_changed()

    def remove_quota(self, name: str) -> None:
        if self._quotas.pop(name, None):
            self.openings += 1
            self.usage.quotas_changed()

    def set_pool(self, pool: Pool) -> None:
        if self._pools.get(pool.name) != pool:
            self._pools[pool.name] = pool
            self._match_pools()

    def remove_pool(self, name: str) -> None:
        if self._pools.pop(name, None):
            self._match_pools()

    def reserve(self, pod: PodFacts, node: str, grant: Grant, until: float) -> None:
        """Books without checking, so that room can be held while its present users leave."""
        known = self._pods.get(pod.uid)
        if known is None or not (known.node or known.finished):
            self._reservations[pod.uid] = Reservation(pod, node, grant, until)
            self._book(pod.uid, _Booking(pod, node, grant))

    def grow(self, pod: PodFacts, grant: Grant) -> None:
        """Books without checking, until a later version of this pod, which asks for it, is set."""
        assert pod.node and self.resizes.open[pod.uid] is pod
        self.resizes.sent[pod.uid] = grant
        self._book(pod.uid, _Booking(pod, pod.node, grant))

    def reservation(self, uid: str) -> Reservation | None:
        return self._reservations.get(uid)

    def release(self, uid: str) -> None:
        if self._reservations.pop(uid, None):
            self.openings += 1
            self._book(uid, None)

    def expire(self, now: float) -> list[str]:
        expired = [uid for uid, held in self._reservations.items() if held.until <= now]
        for uid in expired:
            self.release(uid)
        return expired

    @contextmanager
    def trial(
        self, add: Iterable[tuple[PodFacts, str, Grant]] = (), remove: Iterable[str] = ()
    ) -> Iterator[None]:
        """Changes what nodes, quotas and queues hold until exit. Feed it no events meanwhile."""
        changes: dict[str, _Booking | None] = dict.fromkeys(remove)
        changes.update((pod.uid, _Booking(pod, node, grant)) for pod, node, grant in add)
        before = {uid: self._bookings.get(uid) for uid in changes}
        try:
            for uid, booking in changes.items():
                self._book(uid, booking)
            yield
        finally:
            for uid, booking in before.items():
                self._book(uid, booking)

    def without(self, uid: str) -> AbstractContextManager[None]:
        """A trial in which that pod holds nothing."""
        return self.trial(remove=[uid]) if uid in self._bookings else nullcontext()

    def _book(self, uid: str, booking: _Booking | None) -> None:
        old = self._bookings.pop(uid, None)
        if booking:
            self._bookings[uid] = booking
        if old and booking and _holding(old) == _holding(booking):
            self._state(booking.node).pods[uid] = booking.pod
            return
        for change, sign in ((old, -1), (booking, 1)):
            if change:
                self._state(change.node).count(change.pod, change.grant, sign)
                self.usage.count(change.pod, change.grant, sign)
                self.queues.count(change.pod, change.grant, sign)
                if change.grant and change.grant.resized:
                    tally(self.resizes.grown, change.pod.namespace, sign)
                self.table.touch(change.node)
                self._forget_if_idle(change.node)

    def _count_priority(self, pod: PodFacts | None, sign: int) -> None:
        if pod and pod.node and not pod.finished:
            tally(self.pods_by_priority, pod.priority, sign)

    def _state(self, name: str) -> NodeState:
        state = self._nodes.get(name) or self._absent.get(name)
        if state is None:
            state = self._absent[name] = NodeState(NodeFacts(name))
        return state

    def _forget_if_idle(self, name: str) -> None:
        state = self._absent.get(name)
        if state and not state.pods and not state.agent_down:
            del self._absent[name]

    def _pools_of(self, facts: NodeFacts) -> frozenset[str]:
        return frozenset(p.name for p in self._pools.values() if p.nodes.matches(facts.labels))

    def _match_pools(self) -> None:
        self.openings += 1
        for state in self._nodes.values():
            if (pools := self._pools_of(state.facts)) != state.pools:
                self._index(state, -1)
                state.pools = pools
                self._index(state, 1)

    def _index(self, state: NodeState, sign: int) -> None:
        self.openings += 1
        tally(self.nodes_by_zone, state.pools, sign)
        for gpu in state.gpus:
            tally(self.cards_by_zone, (state.pools, (gpu.model, gpu.memory_mib)), sign)
        self.table.touch(state.facts.name)


def _holding(booking: _Booking) -> tuple[object, ...]:
    """Most pod events, such as a change of status, leave all of this as it was."""
    pod = booking.pod
    return booking.node, booking.grant, pod.cpu_milli, pod.ram_mib, pod.problem


def _demand(pod: PodFacts) -> tuple[object, ...]:
    return pod.node, pod.request, pod.cpu_milli, pod.ram_mib
