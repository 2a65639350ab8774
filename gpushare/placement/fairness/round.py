"""One walk through the queue, which gives the room that is free to the pods whose turn it is.

1. Take the first party in the queue's order.
2. If it fits, its turn has come, and its quota moves back in the order.
3. If not, nor do the others of its line. It may be due some room, and its quota may hold pods for
   which only a node is lacking. Their gates are lifted, so that an autoscaler sees them.
"""

import heapq
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, count

from gpushare.model.pod import PodFacts
from gpushare.placement.fairness.assigning import Assignment, Reach, assign, still_fits
from gpushare.placement.fairness.charges import fit_after, short_cap, unplaced
from gpushare.placement.fairness.kept import owner_of
from gpushare.placement.fairness.order import Party, Rank, parties_of, rank
from gpushare.placement.fairness.patience import Patience
from gpushare.placement.ledger import Ledger
from gpushare.placement.quotas import caps_on
from gpushare.placement.refusal import Refusal
from gpushare.placement.waiting import Stage, age

# kube-scheduler must get to each before its hold runs out. The next round gives more.
_MOST_TURNS = 100
_MOST_LIFTED = 200


@dataclass(slots=True)
class Outcome:
    turns: list[list[Assignment]] = field(default_factory=list)
    # Gates to lift, though the pods have no turn.
    lifted: list[PodFacts] = field(default_factory=list)
    # The first party of each line that does not fit, in order.
    blocked: list[Party] = field(default_factory=list)
    # Whether another round would give more.
    unfinished: bool = False


@dataclass
class Round:
    """It books nothing."""

    ledger: Ledger
    patience: Patience
    reach: Reach
    # Whether a pod has its room already, or is not to be given any just now.
    passed_over: Callable[[PodFacts], bool] = lambda _: False
    # Pods that did not use their last turn. They keep no room from others.
    stuck: Collection[str] = ()
    # The first pods of lines that kube-scheduler does not come to. No gate stays for their sake.
    untried: Collection[str] = ()
    _outcome: Outcome = field(default_factory=Outcome)
    _served: set[str] = field(default_factory=set)
    _hopeless: set[Hashable] = field(default_factory=set)

    def run(self, now: float) -> Outcome:
        self.patience.begin_round(now)
        heap: list[tuple[Rank, int, Party, Iterator[Party]]] = []
        serial, outcome = count(), self._outcome

        def enter(line: Iterator[Party], party: Party | None = None) -> None:
            if party := party or next(line, None):
                heapq.heappush(heap, (rank(self.ledger, party), next(serial), party, line))

        for line in self._lines():
            enter(line)
        with ExitStack() as trials:
            while heap and len(outcome.turns) < _MOST_TURNS:
                ranked, _, party, line = heapq.heappop(heap)
                if outcome.turns and rank(self.ledger, party) != ranked:
                    enter(line, party)
                elif turn := self._try(party):
                    trials.enter_context(self.ledger.trial(add=turn))
                    outcome.turns.append(turn)
                    self._served.update(pod.uid for pod in party)
                    self.patience.forget(party)
                    enter(line)
                elif self._is_special(party):
                    enter(line)
                else:
                    outcome.blocked.append(party)
                    self.patience.review(party)
                    self._lift(chain([party], line))
            self._lift_those_aside()
        outcome.unfinished = bool(heap) or self.patience.end_round()
        return outcome

    def _lines(self) -> Iterator[Iterator[Party]]:
        book = self.ledger.lines
        for key, pods in book.lines():
            if key.stage in (Stage.REFUSED, Stage.GATED) and not pods[0].gang:
                for line in self._split(pods) if self.patience.kept.owners else [pods]:
                    yield ([pod] for pod in line if not self.passed_over(pod))
        for gang in book.gangs:
            parties = list(parties_of(self.ledger, gang))
            # Further members must not start before the gang has.
            if book.lacking(gang):
                parties = parties[:1]
            yield (party for party in parties if not any(map(self.passed_over, party)))

    def _split(self, pods: Sequence[PodFacts]) -> Iterable[Sequence[PodFacts]]:
        """Pods for which room is kept may fit where their likes do not."""
        lines: dict[Hashable, list[PodFacts]] = {}
        for pod in pods:
            lines.setdefault(self._kept_for(pod), []).append(pod)
        return lines.values()

    def _kept_for(self, pod: PodFacts) -> Hashable:
        owners = self.patience.kept.owners
        return owner_of(pod) if owners and owner_of(pod) in owners else None

    def _try(self, party: Party) -> list[Assignment] | None:
        ledger = self.ledger
        special = self._is_special(party)
        if special and (held := self._held(party)):
            return held
        shape = self._kept_for(party[0]), *(_shape(pod) for pod in party)
        if self._hopeless and not special and (shape in self._hopeless or self._too_large(party)):
            return None
        caps = caps_on(ledger, party[0])
        if not special and (isinstance(caps, Refusal) or short_cap(ledger, party, caps)):
            return None
        if party[0].gated and not isinstance(caps, Refusal):
            # Older pods that were let through are on their way to the filter.
            new = unplaced(ledger, party[0], [Stage.NEW])
            coming = ((p, n) for p, n in new if not p.gang and p.uid not in self.untried)
            older = ((p, n) for p, n in coming if age(p) < age(party[0]))
            if not fit_after(ledger, party, caps, older):
                return None
        with self.patience.yielding(party):
            turn = assign(ledger, party, self.reach)
        if turn is None and not special:
            self._hopeless.add(shape)
        return turn

    def _too_large(self, party: Party) -> bool:
        """On a full cluster, this spares ranking all nodes for each size that waits."""
        asked = (c for pod in party if pod.request for c in pod.request.containers)
        return any((c.gpu_memory_mib or 0) > self._most_free_mib for c in asked)

    @cached_property
    def _most_free_mib(self) -> int:
        """It only falls during a round."""
        cards = (card for state in self.ledger.nodes.values() for card in state.open_cards(0))
        return max((card.free_mib for card in cards), default=0)

    def _is_special(self, party: Party) -> bool:
        """What holds for it says nothing of the others in its line."""
        return party[0].uid in self.stuck or party[0].uid in self.ledger.reservations

    def _held(self, party: Party) -> list[Assignment] | None:
        """The room that was made for it by preemption, once the victims have left."""
        holds = [self.ledger.reservation(pod.uid) for pod in party]
        room = [Assignment(p, h.node, h.grant) for p, h in zip(party, holds, strict=True) if h]
        taken = not all(still_fits(self.ledger, at) for at in room)
        return room if len(room) == len(party) and not taken else None

    def _lift(self, parties: Iterator[Party]) -> None:
        """As many as their quota would hold, beside those that kube-scheduler has already."""
        ledger, lifted = self.ledger, self._outcome.lifted
        for party in parties:
            caps = caps_on(ledger, party[0])
            gated = [pod for pod in party if pod.gated]
            if not gated or isinstance(caps, Refusal) or short_cap(ledger, party, caps):
                return
            uncounted = (*self.stuck, *self._served, *(pod.uid for pod in party))
            others = unplaced(ledger, party[0], (Stage.NEW, Stage.REFUSED), uncounted)
            ahead = chain(others, ((pod, 1) for pod in lifted))
            with self.patience.yielding(party):
                caps = caps_on(ledger, party[0])
                if isinstance(caps, Refusal) or not fit_after(ledger, party, caps, ahead):
                    return
            lifted += gated
            if len(lifted) >= _MOST_LIFTED:
                return

    def _lift_those_aside(self) -> None:
        """Another gate's owner may be waiting for ours to go, so it stays only for a full quota."""
        for key, pods in self.ledger.lines.lines():
            if key.stage is Stage.ASIDE:
                caps = caps_on(self.ledger, pods[0])
                if isinstance(caps, Refusal) or not short_cap(self.ledger, pods[:1], caps):
                    self._outcome.lifted += pods[:_MOST_LIFTED]


def _shape(pod: PodFacts) -> Hashable:
    """Its likeness, but for its gang's name."""
    assert pod.request
    # A gang's members are kept off cards with guarantees of compute.
    asked = pod.request.containers, pod.request.borrow, pod.gang is not None
    return pod.namespace, asked, pod.cpu_milli, pod.ram_mib, pod.priority, pod.pending.node_rules
