"""Carries out the quotas' idle rules."""

import asyncio
import time
from collections.abc import Collection
from typing import NoReturn

from gpushare.kube.client import Client
from gpushare.kube.events import Recorder, pod_reference
from gpushare.model import names
from gpushare.model.pod import PodFacts
from gpushare.model.sizes import format_duration
from gpushare.placement.fairness.order import Party
from gpushare.placement.ledger import Ledger
from gpushare.placement.preemption.across import Clearance
from gpushare.scheduler.idle.agents import ask_agents
from gpushare.scheduler.idle.notices import Notices
from gpushare.scheduler.preempting import Preemptor
from gpushare.scheduler.reclaiming import PAUSE_FACTOR, Reclaimer
from gpushare.scheduler.turns import Turns
from gpushare.scheduler.waking import Waker

_PASS_SECONDS = 2.0
# An agent's word that is older than this evicts nobody.
_FRESH_SECONDS = 2.0


class IdleKeeper:
    def __init__(
        self,
        api: Client,
        ledger: Ledger,
        turns: Turns,
        preemptor: Preemptor,
        reclaimer: Reclaimer,
        waker: Waker,
    ) -> None:
        self._api, self._ledger, self._turns = api, ledger, turns
        self._preemptor, self._reclaimer, self._waker = preemptor, reclaimer, waker
        self._events = Recorder(api, names.SCHEDULER, repeat_seconds=0)
        self._notices = Notices()

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(_PASS_SECONDS)
            if not self._turns.leadership.leading:
                self._notices = Notices()
                continue
            self._notices.follow(self._ledger)
            await self._ask(self._notices.nodes_to_ask(time.monotonic()))
            await self._warn()
            for blocked in self._turns.blocked if self._notices.evictable(time.monotonic()) else ():
                await self._make_room(blocked)

    async def _ask(self, nodes: Collection[str]) -> None:
        if nodes:
            asked = time.monotonic()
            self._notices.hear(await ask_agents(self._api, self._ledger, nodes), asked)

    async def _warn(self) -> None:
        for pod, notice in self._notices.to_warn(time.monotonic()):
            about = pod_reference(pod.namespace, pod.name, pod.uid)
            if await self._events.record(about, "GPUIdle", notice.warning()):
                self._notices.warned(pod, notice, time.monotonic())

    async def _make_room(self, blocked: Party) -> None:
        began = time.monotonic()
        idle = self._notices.evictable(began)
        if not (plan := self._plan(blocked, idle) if idle else None):
            await asyncio.sleep((time.monotonic() - began) * PAUSE_FACTOR)
            return
        if gated := [at.pod for at in plan.room if at.pod.gated]:
            # Nobody is evicted for a pod before kube-scheduler has had its say.
            self._waker.wake(gated)
            return
        asked = time.monotonic()
        await self._ask({victim.node for victim in plan.victims if victim.node})
        if time.monotonic() - asked > _FRESH_SECONDS:
            return
        # A quota may have changed meanwhile, and a victim may have gone back to work.
        self._notices.follow(self._ledger)
        notices = self._notices.evictable(time.monotonic())
        if not (plan := self._plan(blocked, notices.keys() & {v.uid for v in plan.victims})):
            return
        waiting = plan.room[0].pod

        def why(victim: PodFacts) -> str:
            notice = notices[victim.uid]
            return (
                f"Evicted for pod {waiting.uid}, as it had run nothing on its GPUs for over "
                f'{format_duration(notice.rule.after)}, the idle limit of quota "{notice.quota}"'
            )

        await self._preemptor.clear(plan, why, "GPUIdleEvicted")

    def _plan(self, blocked: Party, idle: Collection[str]) -> Clearance | None:
        if not (party := self._reclaimer.still_blocked(blocked)):
            return None
        with self._turns.patience.yielding(party):
            return self._preemptor.plan_clearance(party, self._reclaimer.reach, idle)
