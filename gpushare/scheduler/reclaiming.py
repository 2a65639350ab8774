"""Makes room for blocked pods where the filter's preemption, of one pod on one node, cannot."""

import asyncio
import time
from collections.abc import Sequence
from typing import NoReturn

from gpushare.model.pod import PodFacts
from gpushare.placement.fairness.order import Party
from gpushare.placement.ledger import Ledger
from gpushare.placement.quotas import guarantees_over
from gpushare.scheduler.preempting import Preemptor
from gpushare.scheduler.requeue import Waiting
from gpushare.scheduler.turns import Turns
from gpushare.scheduler.waking import Waker

_PASS_SECONDS = 0.5
# A plan is followed by a pause this many times as long, to leave the time to scheduling.
PAUSE_FACTOR = 10


class Reclaimer:
    def __init__(
        self, ledger: Ledger, turns: Turns, preemptor: Preemptor, waiting: Waiting, waker: Waker
    ) -> None:
        self._ledger, self._turns, self._preemptor = ledger, turns, preemptor
        self._waiting, self._waker = waiting, waker

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(_PASS_SECONDS)
            for blocked in self._turns.blocked:
                if self._might_evict(blocked):
                    await self._make_room(blocked)

    def _might_evict(self, party: Party) -> bool:
        ledger, first = self._ledger, party[0]
        if guarantees_over(ledger, first.namespace):
            return True
        outranks = min(ledger.pods_by_priority, default=first.priority) < first.priority
        return outranks and bool(ledger.lines.gangs or ledger.usage.quotas_over(first.namespace))

    def still_blocked(self, blocked: Party) -> Party:
        """The party as it is now. Empty if no room is to be made for it."""
        ledger = self._ledger
        # kube-scheduler accepts nodes for one member at a time, which says nothing of all together.
        in_vain = blocked[0].gang and blocked[0].uid in self._turns.cleared_in_vain
        if in_vain or not self._turns.leadership.leading:
            return ()
        # Room that has come free since the last round may do.
        self._turns.catch_up()
        party = [ledger.lines.pods[pod.uid] for pod in blocked if pod.uid in ledger.lines.pods]
        if len(party) < len(blocked) or any(pod.uid in ledger.reservations for pod in party):
            return ()
        return party

    async def _make_room(self, blocked: Party) -> None:
        began = time.monotonic()
        if not (party := self.still_blocked(blocked)):
            return
        with self._turns.patience.yielding(party):
            plan = self._preemptor.plan_clearance(party, self.reach)
        spent = time.monotonic() - began
        if plan and (gated := [pod for pod in party if pod.gated]):
            # Nobody is evicted for a pod before kube-scheduler has had its say.
            self._waker.wake(gated)
        elif plan:
            node = plan.room[0].node
            beyond_filter = any(victim.gang or victim.node != node for victim in plan.victims)
            if plan.reclaims or party[0].gang or beyond_filter:
                await self._preemptor.clear(plan)
        await asyncio.sleep(spent * PAUSE_FACTOR)

    def reach(self, pod: PodFacts) -> Sequence[str]:
        """kube-scheduler does not offer full nodes, so of those it is known only that they are."""
        trusted = pod.pending.short_of_room and pod.uid not in self._turns.cleared_in_vain
        return list(self._ledger.nodes) if pod.gated or trusted else self._waiting.offered(pod)
