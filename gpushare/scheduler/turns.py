"""Carries out the queue's rounds: holds room for the pods whose turn it is, and wakes them.

kube-scheduler has rules that the ledger cannot see, so a turn is only an offer. A pod that lets it
run out rests, ever longer, and is meanwhile offered only nodes that kube-scheduler has accepted.
"""

import asyncio
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import NamedTuple, NoReturn

from gpushare.model.errors import GpushareError
from gpushare.model.pod import GangKey, PodFacts
from gpushare.placement.decide import choose
from gpushare.placement.fairness.assigning import Assignment, still_fits
from gpushare.placement.fairness.order import Party
from gpushare.placement.fairness.patience import Patience
from gpushare.placement.fairness.round import Round
from gpushare.placement.ledger import Ledger
from gpushare.placement.refusal import Refusal
from gpushare.placement.waiting import Stage
from gpushare.scheduler.leadership import Leadership
from gpushare.scheduler.preempting import Preemptor
from gpushare.scheduler.requeue import Waiting
from gpushare.scheduler.reservations import HOLD_SECONDS, Reservations
from gpushare.scheduler.waking import Waker

_TICK_SECONDS = 0.05
# Time alone changes little: patience and rests run out.
_IDLE_ROUND_SECONDS = 1.0
# The members' binds wait for each other, and kube-scheduler gives each call 30 seconds.
_GANG_TURN_SECONDS = 20.0
_FIRST_REST_SECONDS, _LONGEST_REST_SECONDS = 20.0, 600.0
# kube-scheduler never tries some pods, such as one whose ResourceClaim is missing.
_UNTRIED_SECONDS = 30.0
# A slow round is followed by a pause this many times as long, to leave the time to scheduling.
_SLOW_SECONDS, _PAUSE_FACTOR = 0.02, 4
_MOST_TOLD_AGAIN = 200


@dataclass(eq=False)
class _Turn:
    pods: Sequence[PodFacts]
    ends: float
    # Whether pods were evicted for it.
    cleared: bool
    # The members that have passed the filter, and those that have come to be bound.
    accepted: set[str] = field(default_factory=set)
    arrived: set[str] = field(default_factory=set)
    decided: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def complete(self) -> bool:
        return len(self.arrived) == len(self.pods)


class _Rest(NamedTuple):
    until: float
    seconds: float


class Turns:
    def __init__(
        self,
        ledger: Ledger,
        leadership: Leadership,
        reservations: Reservations,
        preemptor: Preemptor,
        waiting: Waiting,
        waker: Waker,
        patience: Patience,
    ) -> None:
        self._ledger, self.leadership, self._reservations = ledger, leadership, reservations
        self._preemptor, self._waiting, self._waker = preemptor, waiting, waker
        self.patience = patience
        # As of the last round.
        self.blocked: Sequence[Party] = ()
        # Pods that did not use room which was cleared for them.
        self.cleared_in_vain: set[str] = set()
        # Gangs of which only some Bindings went through.
        self.broken: set[GangKey] = set()
        self._turns: dict[str, _Turn] = {}
        # The room of each gang that kube-scheduler has accepted whole, until it is bound.
        self._binding: dict[_Turn, list[Assignment]] = {}
        self._rests: dict[str, _Rest] = {}
        self._resting_lines: dict[Hashable, float] = {}
        self._first_since: dict[str, float] = {}
        self._seen_openings = -1
        self._idle_round_at = self._not_before = 0.0

    def has(self, pod: PodFacts) -> bool:
        return pod.uid in self._turns

    def accept(self, pod: PodFacts) -> None:
        """It has passed the filter."""
        self._waker.spare(pod)
        if turn := self._turns.get(pod.uid):
            turn.accepted.add(pod.uid)
            if not pod.gang:
                turn.ends = time.monotonic() + HOLD_SECONDS

    async def await_gang(self, pod: PodFacts) -> None:
        """Returns once all of its party have come to be bound. Or it raises."""
        if turn := self._turns.get(pod.uid):
            turn.arrived.add(pod.uid)
            if turn.complete and turn not in self._binding:
                holds = filter(None, map(self._ledger.reservation, turn.arrived))
                self._binding[turn] = [Assignment(h.pod, h.node, h.grant) for h in holds]
                turn.ends = time.monotonic() + _GANG_TURN_SECONDS
                turn.decided.set()
            await turn.decided.wait()
        if not (turn and turn.complete):
            raise GpushareError("its gang gave its room back, as not every member could be placed")

    def take_from_lower(self, pod: PodFacts, nodes: Sequence[str]) -> bool:
        """Ends the unused turns of pods of lower priority, if that lets this one run."""
        lower = {
            uid: turn
            for uid, turn in self._turns.items()
            if turn.pods[0].priority < pod.priority and not (turn.accepted or turn.cleared)
        }
        if not lower:
            return False
        with self._ledger.trial(remove=lower), self.patience.yielding([pod]):
            if choose(self._ledger, pod, nodes).best is None:
                return False
        for turn in set(lower.values()):
            self._end(turn)
        return True

    def swap_in_gang(self, pod: PodFacts, nodes: Sequence[str]) -> bool:
        """A volume may tie a member to the very node that is held for another."""
        ledger, reservations = self._ledger, self._reservations
        turn, own, offered = self._turns.get(pod.uid), ledger.reservation(pod.uid), set(nodes)
        if not (turn and own):
            return False
        untried = (ledger.reservation(p.uid) for p in turn.pods if p.uid not in turn.accepted)
        for other in filter(None, untried):
            if other.node == own.node or other.node not in offered:
                continue
            with ledger.without(other.pod.uid):
                taken = reservations.plan(pod, other.node)
            if isinstance(taken, Refusal):
                continue
            with ledger.trial(add=[(pod, other.node, taken)]):
                given = reservations.plan(other.pod, own.node)
            if not isinstance(given, Refusal):
                reservations.hold(pod, other.node, taken)
                reservations.hold(other.pod, own.node, given)
                return True
        return False

    def catch_up(self) -> None:
        """Runs a round if anything has happened that might change the last one."""
        self._keep_gangs_room()
        now = time.monotonic()
        if self._ledger.openings != self._seen_openings and now >= self._not_before:
            self._run_round(now)
            self._idle_round_at = now + _IDLE_ROUND_SECONDS
            if (spent := time.monotonic() - now) > _SLOW_SECONDS:
                self._not_before = time.monotonic() + spent * _PAUSE_FACTOR
        elif self.patience.kept.unreviewed:
            self.patience.kept.review(time.time())

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            self._keep_gangs_room()
            for turn in dict.fromkeys(self._turns.values()):
                self._follow(turn)
            if time.monotonic() >= self._idle_round_at:
                self._seen_openings = -1
            if self.leadership.leading:
                self.catch_up()
            else:
                self.blocked = ()

    def _keep_gangs_room(self) -> None:
        """A Binding that fails lets its room go, and the whole gang would go with it."""
        ledger = self._ledger
        for room in self._binding.values():
            for at in room:
                lost = at.pod.uid in ledger.lines.keys and at.pod.uid not in ledger.reservations
                if lost and still_fits(ledger, at):
                    self._reservations.hold(*at)

    def _run_round(self, now: float) -> None:
        ledger, book = self._ledger, self._ledger.lines
        self._rests = {uid: rest for uid, rest in self._rests.items() if uid in book.keys}
        self._resting_lines = {k: until for k, until in self._resting_lines.items() if until > now}
        self.cleared_in_vain = {uid for uid in self.cleared_in_vain if uid in book.keys}
        resting = {uid for uid, rest in self._rests.items() if rest.until > now}
        first = (line[0].uid for key, line in book.lines() if key.stage is Stage.NEW)
        self._first_since = {uid: self._first_since.get(uid, now) for uid in first}
        untried = {uid for uid, at in self._first_since.items() if now - at > _UNTRIED_SECONDS}
        nodes = list(ledger.nodes)

        def reach(pod: PodFacts) -> Sequence[str]:
            return self._waiting.offered(pod) if pod.uid in resting else nodes

        def passed_over(pod: PodFacts) -> bool:
            if pod.uid in self._turns:
                return True
            if pod.uid in ledger.reservations:
                return not self._preemptor.has_claim(pod)
            if pod.gang and pod.uid in resting:
                return True
            doubted = pod.uid in resting or (
                bool(self._resting_lines) and book.keys[pod.uid].likeness in self._resting_lines
            )
            return doubted and not self._waiting.offered(pod)

        walk = Round(ledger, self.patience, reach, passed_over, resting, untried)
        outcome = walk.run(time.time())
        for room in outcome.turns:
            self._begin(room, now)
        self._waker.wake(outcome.lifted)
        if self.patience.kept.newly_open:
            self.patience.kept.newly_open = False
            # They were last told that the node is closed, which no longer is why they wait.
            refused = (line for key, line in book.lines() if key.stage is Stage.REFUSED)
            self._waker.wake(islice(chain.from_iterable(refused), _MOST_TOLD_AGAIN))
        self.blocked = outcome.blocked
        self._seen_openings = -1 if outcome.unfinished else ledger.openings

    def _begin(self, room: Sequence[Assignment], now: float) -> None:
        pods = [assignment.pod for assignment in room]
        seconds = _GANG_TURN_SECONDS if pods[0].gang else HOLD_SECONDS
        turn = _Turn(pods, now + seconds, cleared=self._preemptor.has_claim(pods[0]))
        for pod, node, grant in room:
            self._turns[pod.uid] = turn
            self._preemptor.forget(pod)
            self._reservations.hold(pod, node, grant)
        self._waker.wake(pods)

    def _follow(self, turn: _Turn) -> None:
        ledger = self._ledger
        unbound = [pod for pod in turn.pods if pod.uid in ledger.lines.keys]
        holds = [held for pod in unbound if (held := ledger.reservation(pod.uid))]
        lost_member = len(unbound) < len(turn.pods) and not turn.complete
        if not unbound or lost_member or not self.leadership.leading:
            self._end(turn)
        elif time.monotonic() > turn.ends or len(holds) < len(unbound):
            self._end(turn)
            self._rest(unbound, turn)
        else:
            for held in holds if turn.pods[0].gang else ():
                self._reservations.hold(held.pod, held.node, held.grant)

    def _end(self, turn: _Turn) -> None:
        turn.decided.set()
        self._binding.pop(turn, None)
        for pod in turn.pods:
            del self._turns[pod.uid]
            self._reservations.release_hold(pod.uid)
        if (gang := turn.pods[0].gang) and turn.complete and self._ledger.lines.lacking(gang):
            self.broken.add(gang)

    def _rest(self, pods: Sequence[PodFacts], turn: _Turn) -> None:
        now, keys = time.monotonic(), self._ledger.lines.keys
        line = keys[pods[0].uid].likeness
        others = (self._rests.keys() & keys.keys()) - {pod.uid for pod in pods}
        # Otherwise a long line of such pods would keep the room idle, turn after turn.
        if any(keys[uid].likeness == line for uid in others):
            self._resting_lines[line] = now + _FIRST_REST_SECONDS
        # However many rest, those behind them get a turn before the first is back.
        longest = max(_LONGEST_REST_SECONDS, 3 * _FIRST_REST_SECONDS * len(others))
        for pod in pods:
            last = self._rests.get(pod.uid)
            seconds = min(2 * last.seconds, longest) if last else _FIRST_REST_SECONDS
            self._rests[pod.uid] = _Rest(now + seconds, seconds)
            self._waiting.accept(pod)
            if turn.cleared:
                self.cleared_in_vain.add(pod.uid)
        # It could not preempt while it had a turn, and the nodes that will do must be learnt anew.
        self._waker.wake(self._ledger.pods[pod.uid] for pod in pods)
