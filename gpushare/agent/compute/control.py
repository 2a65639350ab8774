"""Keeps the arbiter running and told of the node's containers, and reads its accounts."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn

from gpushare.agent.compute.conduct import GRACE_SECONDS, Conduct, gained
from gpushare.agent.compute.tenants import time_tenants, use_key
from gpushare.agent.events import News
from gpushare.agent.settings import AgentSettings
from gpushare.agent.state import AgentState
from gpushare.agent.usage.gpu_time import TimeMeter, UseKey, advance_meters
from gpushare.agent.usage.time_watch import TimeWatch
from gpushare.hook.arbiter import Arbiter, TimeAccount, TimeTenant
from gpushare.kube.watch import Mirror
from gpushare.model import names
from gpushare.model.errors import GpushareError
from gpushare.model.inventory import COMPUTE_READY, Inventory

log = logging.getLogger(__name__)

_STEP_SECONDS = 0.5
# The gates are open meanwhile, which is no reason to turn pods away.
_FAILURES_BORNE = 3


class ComputeControl:
    """Only the agent that writes runs it, so a node never has two arbiters."""

    def __init__(
        self,
        state: AgentState,
        settings: AgentSettings,
        node: Mirror,
        time_watch: TimeWatch,
        tell: Callable[[News], None],
    ) -> None:
        self.waiting: dict[UseKey, TimeMeter] = {}
        self.conduct: dict[UseKey, Conduct] = {}
        self._state, self._settings, self._node = state, settings, node
        self._time_watch, self._tell = time_watch, tell
        # Its calls block, and must not overlap.
        self._thread = ThreadPoolExecutor(1, "arbiter")
        self._arbiter: Arbiter | None = None
        self._told: Sequence[TimeTenant] | None = None
        self._accounts: dict[UseKey, TimeAccount] = {}
        self._reported_by: int | None = None
        self._reported_at = 0.0
        self._failures = 0

    def inherit(self, stored: Inventory) -> None:
        """An upgrade must not, even for a moment, close the node or offer what it did not."""
        if self._settings.compute.enabled:
            self._state.compute = COMPUTE_READY if self._labelled() else None
            self._state.uncontrolled = {
                g.uuid: g.uncontrolled for g in stored.gpus if g.uncontrolled
            }

    async def run(self) -> None:
        if self._settings.compute.enabled:
            try:
                await self._follow()
            finally:
                # It waits, so that the next agent's arbiter starts only once this one has gone.
                self._thread.submit(self._stop).result()

    async def _follow(self) -> NoReturn:
        state, loop = self._state, asyncio.get_running_loop()
        inherited, began = state.uncontrolled, time.monotonic()
        while True:
            pods = self._settings.mounts.kubelet / "pods"
            tenants = list(time_tenants(state.tenants.by_uid.values(), pods))
            labelled, status = self._labelled(), COMPUTE_READY
            accounts: list[TimeAccount] = []
            try:
                # Pods that were promised their share keep it after the label has gone.
                if labelled or tenants:
                    accounts = await loop.run_in_executor(self._thread, self._exchange, tenants)
                elif self._arbiter:
                    await loop.run_in_executor(self._thread, self._stop)
                self._failures = 0
            except GpushareError as error:
                self._failures += 1
                if self._failures <= _FAILURES_BORNE:
                    log.warning("GPU time is not being divided: %s", error)
                else:
                    status = str(error)
            now = time.monotonic()
            self._take(accounts, tenants, now)
            if now - began > 1.5 * GRACE_SECONDS:
                inherited = {}
            state.compute = status if labelled else None
            state.uncontrolled = inherited | self._uncontrolled_cards()
            await asyncio.sleep(_STEP_SECONDS)

    def _labelled(self) -> bool:
        labels = (node["metadata"].get("labels") or {} for node in self._node.objects.values())
        return any(each.get(names.NODE_COMPUTE) == "true" for each in labels)

    def _exchange(self, tenants: Sequence[TimeTenant]) -> list[TimeAccount]:
        """Each call starts the program again if it has ended."""
        self._arbiter = self._arbiter or Arbiter(self._settings.compute.queue_target_milliseconds)
        if tenants != self._told:
            self._told = None
            self._arbiter.set_tenants(tenants)
            self._told = tenants
        return self._arbiter.report()

    def _stop(self) -> None:
        if self._arbiter:
            self._arbiter.close()
        self._arbiter = self._told = None

    def _take(
        self, accounts: Sequence[TimeAccount], tenants: Sequence[TimeTenant], now: float
    ) -> None:
        pid = self._arbiter.pid if self._arbiter else None
        if pid and pid != self._reported_by:
            log.info("the arbiter has started as process %s", pid)
        # A new arbiter counts from nothing.
        before = self._accounts if pid == self._reported_by else {}
        seconds = now - self._reported_at
        self._accounts = {use_key(account): account for account in accounts}
        self._reported_by, self._reported_at = pid, now
        growth = {key: gained(before[key], a) for key, a in self._accounts.items() if key in before}
        keys = {tenant.key for tenant in tenants}
        present = [key for key in {*self.waiting, *growth} if "/".join(key[:2]) in keys]
        waits = {key: (gain.waited_seconds, seconds) for key, gain in growth.items()}
        self.waiting = advance_meters(self.waiting, present, waits)
        self.conduct = {key: self.conduct.get(key) or Conduct() for key in present}
        self._time_watch.note_launches([key[:2] for key, gain in growth.items() if gain.launches])
        self._judge(growth, seconds, now)

    def _judge(self, growth: dict[UseKey, TimeAccount], seconds: float, now: float) -> None:
        meters = self._time_watch.meters(now)
        for use in self._state.usage.uses:
            key = use.tenant.uid, use.container, use.gpu
            part = use.tenant.grant.container(use.container)
            if key not in growth or use.used_bytes is None or not (part and part.controlled):
                continue
            conduct, meter = self.conduct[key], meters.get(key)
            known = conduct.fault
            conduct.observe(
                growth[key], seconds, use.used_bytes > 0, meter.ratio if meter else None
            )
            if conduct.fault and conduct.fault != known:
                message = f'container "{use.container}" does not take turns on {use.gpu}'
                self._tell(
                    News("GPUComputeUncontrolled", f"{message}: {conduct.fault}", use.tenant)
                )

    def _uncontrolled_cards(self) -> dict[str, str]:
        # It names no pod, since it is shown to whoever is refused.
        faulty = sorted(gpu for (_, _, gpu), conduct in self.conduct.items() if conduct.fault)
        return dict.fromkeys(faulty, "a container on it does not take turns")
