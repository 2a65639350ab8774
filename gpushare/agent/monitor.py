"""Looks at the hardware, again and again, and keeps the node's state up to date."""

import asyncio
import os
import time
from collections.abc import Callable
from dataclasses import replace

from gpushare.agent.container_edits import toolkit_cdi_kind
from gpushare.agent.devices import host_limits, pci, rdma
from gpushare.agent.devices.inventory import Discovery, Stock
from gpushare.agent.devices.nvml import Nvml
from gpushare.agent.devices.nvml_thread import STALE_SECONDS, Surveyor
from gpushare.agent.devices.readings import NvmlSnapshot, why_left_out
from gpushare.agent.other_plugins import withhold
from gpushare.agent.settings import AgentSettings
from gpushare.agent.state import AgentState
from gpushare.agent.usage.accounts import Accounts
from gpushare.agent.usage.attribution import SteadyOutside, attribute
from gpushare.agent.usage.idle_file import IdleFile
from gpushare.agent.usage.peaks import raise_peaks
from gpushare.agent.usage.processes import Processes
from gpushare.agent.usage.time_watch import TimeWatch
from gpushare.agent.watch_plugins import Neighbours
from gpushare.model.inventory import (
    CORDONED,
    DRIVER_UPGRADE,
    NO_ANSWER,
    NVML_CLOSED,
    RELEASED,
    Inventory,
)

GPU_INTERVAL = 1.0
NIC_INTERVAL = 3.0
_RESTART_SECONDS = 300.0


class Monitor:
    def __init__(
        self,
        state: AgentState,
        settings: AgentSettings,
        neighbours: Neighbours,
        on_change: Callable[[Inventory], None],
    ) -> None:
        self._state, self._settings, self._on_change = state, settings, on_change
        self._neighbours = neighbours
        self._cdi_kind = toolkit_cdi_kind(settings, os.environ)
        self.accounts = Accounts(settings.mounts.kubelet / "pods", state)
        self._surveyor = Surveyor(Nvml(settings.mounts.sysfs))
        self._processes = Processes(settings.mounts.proc)
        boot_id = pci.read_attribute(settings.mounts.proc / "sys/kernel/random/boot_id")
        self._stock = Stock(settings.exclude_gpus, boot_id)
        idle_file = IdleFile(settings.mounts.run, boot_id)
        self.time = TimeWatch(state, Processes(settings.mounts.proc), idle_file)
        self._steady = SteadyOutside()
        self._outside_mib: dict[str, int] = {}
        self._attributed: object = None
        self._expects_gpus = pci.has_nvidia_card(settings.mounts.sysfs)
        self._nvml_worked: float | None = None
        # Since when NVML has been closed for a card's reset.
        self._released_at: float | None = None
        self._driver_limits: str | None = None

    @property
    def restart_may_help(self) -> bool:
        """A container can lose its access to the cards, and only a new one gets it back."""
        return (
            self._nvml_worked is not None
            and self._state.survey.fault not in (None, NO_ANSWER, NVML_CLOSED, DRIVER_UPGRADE)
            and time.monotonic() - self._nvml_worked > _RESTART_SECONDS
        )

    @property
    def blind_spot(self) -> str | None:
        """Why an empty inventory may not be the truth."""
        state = self._state
        found = Discovery(state.survey, expects_gpus=self._expects_gpus)
        return next(iter((*found.gpu_faults, *state.rdma.errors)), None)

    def inherit(self, stored: Inventory) -> None:
        self._stock.inherit(stored, time.monotonic())
        # It stands until this agent has attributed the cards' use itself.
        self._outside_mib = {gpu.uuid: gpu.outside_mib for gpu in stored.gpus} | self._outside_mib
        self.take_stock()

    async def look(self) -> None:
        await asyncio.gather(self._look_at_gpus(), self._look_at_nics())
        self.take_stock()

    async def follow_gpus(self) -> None:
        while True:
            await asyncio.sleep(GPU_INTERVAL)
            async with self.accounts.around_survey():
                await self._look_at_gpus()
                self.take_stock()

    async def follow_nics(self) -> None:
        while self._settings.rdma.enabled:
            await asyncio.sleep(NIC_INTERVAL)
            await self._look_at_nics()

    def take_stock(self) -> None:
        state = self._state
        cordons = self._neighbours.cordons
        if self._released_at is None:
            # The command waits for this word, so it is not given while NVML is still open.
            cordons = dict.fromkeys(cordons, CORDONED)
        found = Discovery(state.survey, state.rdma, self._outside_mib, self._expects_gpus, cordons)
        held = state.tenants.held()
        stock = self._stock.update(found, held, time.monotonic())
        if stock.gpus:
            stock = replace(stock, cdi_kind=self._cdi_kind, driver_limits=self._driver_limits)
            stock = replace(stock, resizes=True)
            gpus = (
                replace(gpu, uncontrolled=state.uncontrolled.get(gpu.uuid)) for gpu in stock.gpus
            )
            stock = replace(stock, gpus=tuple(gpus), compute=state.compute)
        if stock.nics:
            stock = replace(stock, memlock_mib=host_limits.memlock_mib())
        inventory, counted = withhold(stock, self._neighbours.withheld, held)
        if (inventory, counted) != (state.inventory, state.counted):
            state.inventory, state.counted = inventory, counted
            self._on_change(counted)

    async def _look_at_gpus(self) -> None:
        state = self._state
        cordons = self._neighbours.cordons
        if self._neighbours.upgrading:
            # The driver cannot be unloaded while NVML is open.
            state.survey = NvmlSnapshot(fault=DRIVER_UPGRADE)
            self.take_stock()
            await self._surveyor.release()
        elif any(cordons.get(gpu.uuid) == RELEASED for gpu in state.inventory.gpus):
            await self._release()
            return
        else:
            await self._survey()
        self._attribute()
        self.time.look(time.monotonic())

    def _attribute(self) -> None:
        state = self._state
        # Until the pods are known, every process would count as an outsider.
        if state.tenants.held() is None:
            return
        readings = state.survey.readings
        inputs = (
            state.tenants.revision,
            [(r.card.gpu.uuid, r.fault, r.used_bytes, r.process_bytes) for r in readings],
        )
        if inputs != self._attributed:
            self._attributed = inputs
            places = self._processes.locate({pid for r in readings for pid in r.process_bytes})
            state.usage = attribute(readings, places, state.tenants.by_uid.values())
            state.peak_bytes = raise_peaks(state.peak_bytes, state.usage.uses)
        self._outside_mib = self._steady.update(state.usage.outside_mib)

    async def _survey(self) -> None:
        state, settings = self._state, self._settings
        survey = await self._surveyor.survey(while_slow=self._do_without_nvml)
        state.survey = state.survey.unread(NO_ANSWER) if survey.fault == NO_ANSWER else survey
        self._released_at = None
        if not survey.fault:
            self._nvml_worked = time.monotonic()
        if cards := [r.card for r in survey.readings if not why_left_out(r, settings.exclude_gpus)]:
            by_cdi = self._cdi_kind is not None or settings.device_handover == "cdi"
            cgroup_v2 = host_limits.has_cgroup_v2(settings.mounts.sysfs)
            self._driver_limits = host_limits.driver_limits(cards, cgroup_v2, by_cdi)

    async def _release(self) -> None:
        """No card can be reset while NVML is open."""
        self._do_without_nvml()
        if await self._surveyor.release():
            self._released_at = self._released_at or time.monotonic()
        if time.monotonic() - (self._nvml_worked or 0) >= STALE_SECONDS:
            self._state.survey = self._state.survey.unread(NVML_CLOSED)

    def _do_without_nvml(self) -> None:
        """The cards stay as they were, but old figures correct no account and evict no pod."""
        state = self._state
        state.survey, self._attributed = state.survey.aged(), None
        state.usage = attribute((), {}, state.tenants.by_uid.values())
        self.take_stock()

    async def _look_at_nics(self) -> None:
        settings, mounts = self._settings.rdma, self._settings.mounts
        if settings.enabled:
            adapters = await asyncio.to_thread(rdma.discover, mounts.sysfs)
            named = settings.nics or rdma.named_in_environment()
            selection = rdma.select(adapters, named, settings.rates)
            self._state.rdma = rdma.require_device_files(selection, mounts.dev)
