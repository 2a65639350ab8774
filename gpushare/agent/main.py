"""Puts the agent together and runs it until it is told to stop."""

import asyncio
import logging
import signal
import time
from functools import partial
from itertools import chain

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from gpushare.agent import heartbeat, metrics
from gpushare.agent.actions import Actions
from gpushare.agent.compute.control import ComputeControl
from gpushare.agent.deviceplugin import kubelet
from gpushare.agent.deviceplugin.allocate import Allocator
from gpushare.agent.deviceplugin.device_ids import handle_counts
from gpushare.agent.deviceplugin.kubelet_restart import KubeletAbsence
from gpushare.agent.deviceplugin.registration import Registration
from gpushare.agent.devices import rdma
from gpushare.agent.dra.plugin import DraPlugin
from gpushare.agent.late_recheck import recheck_new_grants
from gpushare.agent.monitor import GPU_INTERVAL, Monitor
from gpushare.agent.pods import Tee, unfinished_on
from gpushare.agent.publisher import Publisher
from gpushare.agent.resizes import follow_resizes
from gpushare.agent.settings import AgentSettings
from gpushare.agent.state import AgentState
from gpushare.agent.stranded import delete_stranded
from gpushare.agent.usage.overuse import Overuse
from gpushare.agent.watch_plugins import Neighbours
from gpushare.agent.writer_lock import stewardship
from gpushare.kube.client import Client
from gpushare.kube.watch import follow_with_long_watches
from gpushare.model import names
from gpushare.model.errors import GpushareError
from gpushare.model.installation import uses_blocks
from gpushare.model.inventory import Inventory

log = logging.getLogger(__name__)


async def serve(node: str, settings: AgentSettings) -> None:
    stop, beating = asyncio.Event(), asyncio.create_task(heartbeat.beat())

    def begin_to_stop() -> None:
        stop.set()
        beating.cancel()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, begin_to_stop)
    plugins = settings.mounts.kubelet / "device-plugins"
    if not plugins.is_dir():
        raise GpushareError(f"there is no folder {plugins}: check the chart's agent.kubeletRoot")
    async with await Client.connect() as api:
        await Agent(api, node, settings).run(stop)


class Agent:
    def __init__(self, api: Client, node: str, settings: AgentSettings) -> None:
        self._api, self._settings = api, settings
        self._plugins = settings.mounts.kubelet / "device-plugins"
        self._state = AgentState(node)
        self._actions = Actions(api, node)
        self._publisher = Publisher(api, self._state, self._actions.tell)
        registered = partial(kubelet.plugin_resources, settings.mounts.kubelet)
        self._neighbours = Neighbours(self._publisher.mirror, registered)
        self._monitor = Monitor(self._state, settings, self._neighbours, self._offer)
        self._compute = ComputeControl(
            self._state, settings, self._publisher.mirror, self._monitor.time, self._actions.tell
        )
        self._allocator = Allocator(api, self._state, settings)
        self._absence = KubeletAbsence(self._publisher.wake)
        self._registrations = {
            resource: Registration(self._plugins, resource, self._allocator, self._absence.note)
            for resource in (names.GPU_MEMORY_BLOCKS, names.RDMA_GBPS)
        }
        self._dra = DraPlugin(api, self._state, settings, settings.dra) if settings.dra else None
        self._synced = False

    async def run(self, stop: asyncio.Event) -> None:
        api, state = self._api, self._state
        await self._monitor.look()
        runner = await self._listen()
        node_selector = f"metadata.name={state.name}"
        pods = Tee(self._neighbours, state.tenants, *([self._dra.pods] if self._dra else []))
        async with asyncio.TaskGroup() as group:
            jobs = (
                *(registration.run() for registration in self._registrations.values()),
                follow_with_long_watches(
                    api, "/api/v1/nodes", self._publisher.mirror, fieldSelector=node_selector
                ),
                follow_with_long_watches(
                    api, "/api/v1/pods", pods, fieldSelector=unfinished_on(state.name)
                ),
                self._monitor.follow_gpus(),
                self._monitor.follow_nics(),
                self._neighbours.follow(),
                self._absence.follow(),
                self._actions.run(),
                self._look_after_node(),
                *([self._dra.run(self._publisher.mirror)] if self._dra else []),
            )
            tasks = [group.create_task(job) for job in jobs]
            await stop.wait()
            log.info("stopping")
            # A library may swallow a cancellation that comes just as its call ends.
            while running := [task for task in tasks if task.cancel()]:
                await asyncio.wait(running, timeout=0.1)
        await asyncio.gather(*(r.leave() for r in self._registrations.values()))
        node_has_left = await self._publisher.leave(self._settings.node_selector)
        if self._dra:
            beating = asyncio.create_task(heartbeat.beat())
            await self._dra.leave(self._publisher.mirror, node_has_left)
            beating.cancel()
        await runner.cleanup()
        log.info("stopped")

    def _offer(self, inventory: Inventory) -> None:
        for resource, registration in self._registrations.items():
            registration.advertise(handle_counts(inventory, resource))
        self._publisher.wake()

    async def _look_after_node(self) -> None:
        """All that the agent writes."""
        stored = await self._publisher.stored()
        while self._state.tenants.held() is None:
            await asyncio.sleep(0.05)
        await self._neighbours.look(time.monotonic())
        self._compute.inherit(stored)
        self._monitor.inherit(stored)
        self._synced = True
        async with stewardship(self._plugins), asyncio.TaskGroup() as group:
            log.info("this agent now writes the inventory of %s", self._state.name)
            self._monitor.accounts.writing = True
            self._monitor.time.take_over()
            group.create_task(self._publisher.run(lambda: self._absence.reason))
            group.create_task(self._enforce())
            if not uses_blocks(self._settings.device_handover):
                group.create_task(delete_stranded(self._state.tenants, self._actions.delete))
            if self._settings.device_handover == "runtime":
                group.create_task(recheck_new_grants(self._state, self._actions.tell))
            group.create_task(self._compute.run())
            pods = self._settings.mounts.kubelet / "pods"
            group.create_task(follow_resizes(pods, self._state, self._actions.tell))

    async def _enforce(self) -> None:
        overuse = Overuse(self._settings.overuse)
        while True:
            await asyncio.sleep(GPU_INTERVAL)
            uses = self._state.usage.uses
            excused = self._monitor.accounts.excused()
            for verdict in overuse.judge(uses, time.monotonic(), excused):
                await self._actions.carry_out(verdict)

    def _registered(self) -> dict[str, bool]:
        """Whether the kubelet knows of each thing that new pods need."""
        wanted = {name: r.registered for name, r in self._registrations.items() if r.wanted}
        if self._dra and self._settings.device_handover == "dra":
            wanted[names.TICKET] = self._dra.registered
        return wanted

    async def _listen(self) -> web.AppRunner:
        app = web.Application(client_max_size=1024)
        app.router.add_get("/healthz", self._healthz)
        app.router.add_get("/readyz", self._readyz)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/idle", self._idle)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        await web.TCPSite(runner, port=self._settings.port).start()
        return runner

    async def _healthz(self, _: web.Request) -> web.Response:
        """Fails only for what a new container, with new mounts and devices, can mend."""
        if not self._plugins.stat().st_nlink:
            return _verdict("the kubelet's plugin folder was removed")
        return _verdict(self._state.survey.fault if self._monitor.restart_may_help else None)

    async def _readyz(self, _: web.Request) -> web.Response:
        if not self._synced:
            return _verdict("the node and its pods have not been read from the API server yet")
        offered = any(r.wanted for r in self._registrations.values())
        for resource, registered in self._registered().items():
            if not registered:
                return _verdict(f"{resource} is not registered with the kubelet")
        return _verdict(None if offered else self._monitor.blind_spot)

    async def _idle(self, _: web.Request) -> web.Response:
        """For the scheduler: seconds by pod UID. A pod that is left out is not known to be idle."""
        return web.json_response(self._monitor.time.idle_pods(time.monotonic()))

    async def _metrics(self, _: web.Request) -> web.Response:
        state, sysfs = self._state, self._settings.mounts.sysfs
        nics = state.inventory.nics
        # Some drivers ask the NIC's firmware for each counter.
        traffic = await asyncio.to_thread(
            lambda: {nic.name: rdma.read_traffic(sysfs, nic.name) for nic in nics}
        )
        calls = self._allocator.results
        if self._dra:
            calls = calls + self._dra.preparer.results
        now = time.monotonic()
        samples = chain(
            metrics.device_samples(state, traffic),
            metrics.container_samples(state, self._monitor.accounts.refusals()),
            metrics.meter_samples(state, "container_gpu_time", self._monitor.time.meters(now)),
            metrics.meter_samples(state, "container_gpu_waiting", self._compute.waiting),
            metrics.compute_samples(state, self._compute.conduct),
            metrics.idle_samples(state, self._monitor.time.idle_seconds(now)),
            metrics.agent_samples(self._registered(), calls, self._actions.evictions),
        )
        body = generate_latest(metrics.Snapshot(state.name, samples))
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})


def _verdict(fault: str | None) -> web.Response:
    return web.Response(status=503 if fault else 200, text=f"{fault or 'ok'}\n")
