"""Keeps the room of a pod that its kubelet failed for want of the agent, for its replacement.

Like the room that patience sets aside it is not booked, and counts only while another pod is being
decided. It follows from the failed pods, so any replica finds the same.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

from gpushare.model.grant import Grant
from gpushare.model.pod import PodFacts
from gpushare.placement.fairness.assigning import Assignment
from gpushare.placement.fairness.order import Party, share
from gpushare.placement.ledger import Ledger
from gpushare.placement.quotas import guarantees_over

# From when the node takes pods again. A Job waits 10, 20 and then 40 seconds to replace a pod.
KEPT_SECONDS = 60
# From the failure, however long the node takes.
LONGEST_SECONDS = 600
# One watch says that a pod has ended, and another why.
DOUBT_SECONDS = 1
_JOB_UID = "batch.kubernetes.io/controller-uid"

# A namespace, and the UID of a controller there.
Owner = tuple[str, str]


def owner_of(pod: PodFacts) -> Owner | None:
    uid = pod.service or pod.labels.get(_JOB_UID)
    return (pod.namespace, uid) if uid else None


@dataclass(slots=True)
class _Loss:
    room: Assignment
    failed_at: float
    # False while it is known only that the pod has ended.
    sure: bool
    open_since: float | None = None
    # The UID of the pod that took its place, or "" if none came in time.
    settled_by: str | None = None


class KeptRoom:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._losses: dict[str, _Loss] = {}
        self._rooms: list[Assignment] = []
        # Those for whose pods room is kept.
        self.owners: set[Owner | None] = set()
        # Set by a review that finds such room on a node that takes pods again.
        self.newly_open = False
        self.unreviewed = False

    def note(self, failed: PodFacts, when: float, sure: bool = True) -> None:
        """Unless `sure`, the room is kept only for a moment, in which that may become known."""
        known = self._losses.get(failed.uid)
        if known and (known.sure or not sure):
            return
        if failed.node and failed.grant and owner_of(failed):
            # With no node, preemption does not take it for a pod that could be evicted.
            absent = replace(failed, node=None, grant=None, finished=False, terminating=False)
            room = Assignment(absent, failed.node, failed.grant)
            self._losses[failed.uid] = _Loss(room, when, sure)
            self._ledger.openings += 1
            self.unreviewed = True
            # A replica that does not lead has no reviews to forget by.
            for uid in list(takewhile(lambda uid: self._is_past(uid, when), self._losses)):
                del self._losses[uid]

    def review(self, now: float) -> None:
        """Call it outside any trial."""
        self._losses = {u: loss for u, loss in self._losses.items() if not self._is_past(u, now)}
        self.unreviewed = False
        self._settle()
        waiting = [loss for loss in self._losses.values() if self._is_due(loss, now)]
        self._rooms = []
        # The room of one failed pod may have gone to another, which was then failed as well.
        for loss in sorted(waiting, key=lambda loss: loss.room.grant.time):
            if self._is_free(loss.room):
                self._rooms.append(loss.room)
        self.owners = {owner_of(room.pod) for room in self._rooms}

    def against(self, party: Party) -> Iterator[Assignment]:
        """The room that this party must leave alone."""
        ledger, first = self._ledger, party[0]
        # One that has room held was judged when it got that.
        if not self._rooms or ledger.reservation(first.uid):
            return
        guaranteed = share(ledger, first.namespace) < 0
        for room in self._rooms:
            # It could evict the replacement, so it need not wait for that.
            stronger = first.priority > room.pod.priority or (
                guaranteed and not guarantees_over(ledger, room.pod.namespace)
            )
            if not stronger and owner_of(first) != owner_of(room.pod):
                yield room

    def _is_past(self, uid: str, now: float) -> bool:
        loss = self._losses[uid]
        return now - loss.failed_at >= (LONGEST_SECONDS if loss.sure else DOUBT_SECONDS)

    def _settle(self) -> None:
        """Each pod that a controller has had placed since takes the place of one that it lost."""
        losses: dict[Owner | None, list[_Loss]] = {}
        for loss in self._losses.values():
            if loss.settled_by is None:
                losses.setdefault(owner_of(loss.room.pod), []).append(loss)
        used = {loss.settled_by for loss in self._losses.values()}
        for pod, grant in self._ledger.holders() if losses else ():
            if pod.node and (lost := losses.get(owner_of(pod))) and pod.uid not in used:
                earlier = (loss for loss in lost if _replaces(grant, loss))
                # The one whose cards it took, if any.
                if replaced := max(earlier, key=lambda one: _overlap(grant, one), default=None):
                    replaced.settled_by = pod.uid
                    lost.remove(replaced)

    def _is_due(self, loss: _Loss, now: float) -> bool:
        state = self._ledger.nodes.get(loss.room.node)
        if loss.settled_by is not None or state is None:
            return False
        if state.problem or not loss.sure:
            loss.open_since = None
        elif loss.open_since is None:
            loss.open_since, self.newly_open = now, True
        elif now - loss.open_since > KEPT_SECONDS:
            loss.settled_by = ""
        return loss.settled_by is None

    def _is_free(self, room: Assignment) -> bool:
        state = self._ledger.nodes[room.node]
        # A reservation may be the replacement's own.
        taken = [pod.grant for pod in state.pods.values() if pod.grant and pod.uid != room.pod.uid]
        taken += [other.grant for other in self._rooms if other.node == room.node]
        sizes = {g.uuid: g.memory_mib for g in state.gpus} | {n.name: n.gbps for n in state.nics}
        return all(
            amount + sum(_use(grant).get(device, 0) for grant in taken) <= sizes.get(device, 0)
            for device, amount in _use(room.grant).items()
        )


def _replaces(grant: Grant, loss: _Loss) -> bool:
    return grant.time.timestamp() >= loss.failed_at and grant.time > loss.room.grant.time


def _overlap(grant: Grant, loss: _Loss) -> int:
    return len(grant.gpu_use().keys() & loss.room.grant.gpu_use().keys())


def _use(grant: Grant) -> dict[str, int]:
    return grant.gpu_use() | grant.nic_use()
