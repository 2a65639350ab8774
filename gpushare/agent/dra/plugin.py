"""Puts the DRA plugin together, keeps it registered, and lets it go only when no pod needs it."""

import asyncio
import contextlib
import logging
import secrets
import time
from typing import NoReturn

from gpushare.agent.dra.cdi_specs import CdiSpecs
from gpushare.agent.dra.prepare import Preparer
from gpushare.agent.dra.server import DraSocket
from gpushare.agent.dra.slices import SlicePublisher, withdraw_slices
from gpushare.agent.dra.tickets import TicketedPods
from gpushare.agent.dra.waking import WakeSchedule
from gpushare.agent.pods import Tenant
from gpushare.agent.settings import AgentSettings, DraSettings
from gpushare.agent.state import AgentState
from gpushare.agent.writer_lock import stewardship
from gpushare.kube.client import ApiError, Client, pod_path
from gpushare.kube.watch import Mirror
from gpushare.model import names

log = logging.getLogger(__name__)

_POLL = 1.0
# The kubelet looks for new sockets each second.
_REGISTRATION_SECONDS = 2.0


class DraPlugin:
    """It runs in every handover, as pods keep their tickets when the chart's value changes."""

    def __init__(
        self, api: Client, state: AgentState, settings: AgentSettings, dra: DraSettings
    ) -> None:
        self.pods = TicketedPods()
        self._api, self._state, self._settings, self._dra = api, state, settings, dra
        self._specs = CdiSpecs(settings.mounts.cdi)
        self.preparer = Preparer(api, state, settings, dra, self._specs, self.pods)
        self._socket: DraSocket | None = None
        self._just_registered = asyncio.Event()

    @property
    def registered(self) -> bool:
        return bool(self._socket and self._socket.registered)

    async def run(self, node: Mirror) -> None:
        # The recheck needs the node's pods.
        while self._state.tenants.held() is None:
            await asyncio.sleep(0.05)
        async with asyncio.TaskGroup() as group:
            group.create_task(self._keep_listening())
            await self._just_registered.wait()
            group.create_task(self._wake_pods())
            if self._settings.device_handover == "dra":
                slices = SlicePublisher(self._api, self._state.name)
                group.create_task(slices.follow())
                group.create_task(slices.publish(node))
            else:
                await withdraw_slices(self._api, self._state.name)

    async def leave(self, node: Mirror, node_has_left: bool) -> None:
        """Call once ``run`` has been cancelled.

        A kubelet can end no pod with a ticket without the plugin. So an agent that will have no
        successor stays for them, which takes no API server.
        """
        if (socket := self._socket) is None:
            return
        if not self._specs.in_use() or (not node_has_left and await self._has_successor(node)):
            await socket.stop()
            return
        log.info("staying until the last pod with a ticket has ended")
        # One at a time, or two agents that both leave would each count on the other.
        async with stewardship(socket.path.parent):
            while self._specs.in_use():
                if socket.has_peer():
                    await asyncio.sleep(_REGISTRATION_SECONDS)
                    break
                await asyncio.sleep(_POLL)
            await socket.stop()

    async def _has_successor(self, node: Mirror) -> bool:
        """The right to read the DaemonSet goes when the chart no longer has the plugin."""
        namespace = f"namespaces/{self._api.namespace}"
        # A namespace that is being deleted loses its pods first.
        paths = (
            f"/api/v1/{namespace}",
            f"/apis/apps/v1/{namespace}/daemonsets/{self._dra.daemon_set}",
        )
        try:
            owners = [await self._api.get(path) for path in paths]
        except ApiError as error:
            return error.status not in (401, 403, 404)
        if any("deletionTimestamp" in owner["metadata"] for owner in owners):
            return False
        # An upgrade may have changed it since this agent was made.
        selector = owners[-1]["spec"]["template"]["spec"].get("nodeSelector") or {}
        labels = (each["metadata"].get("labels") or {} for each in node.objects.values())
        return all(selector.items() <= present.items() for present in labels)

    async def _keep_listening(self) -> NoReturn:
        folder = self._settings.mounts.kubelet / "plugins_registry"
        while True:
            old = self._socket
            if old and old.path.exists():
                old.has_peer()
                await asyncio.sleep(_POLL)
                continue
            self._socket = DraSocket(folder, self.preparer, self._just_registered.set)
            await self._socket.start()
            if old:
                await old.stop()

    async def _wake_pods(self) -> NoReturn:
        schedule = WakeSchedule()
        while True:
            at_once = self._just_registered.is_set()
            self._just_registered.clear()
            prepared = self._specs.prepared_pods()
            # A pod that has lost its sandbox is prepared again, which needed the plugin too.
            waiting = {
                uid: tenant
                for uid in self.pods.uids
                if (tenant := self._state.tenants.by_uid.get(uid))
                and (uid not in prepared or (at_once and not tenant.running))
            }
            passes = {uid: self.preparer.would_pass(t, prepared) for uid, t in waiting.items()}
            due = schedule.due(passes, time.monotonic(), at_once)
            await asyncio.gather(*(self._wake(waiting[uid]) for uid in due))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._just_registered.wait(), _POLL)

    async def _wake(self, pod: Tenant) -> None:
        change = {"metadata": {"annotations": {names.RETRY: secrets.token_hex(6)}}}
        try:
            await self._api.patch(f"{pod_path(pod.namespace, pod.name)}/status", change)
        except ApiError as error:
            if error.status != 404:
                log.warning("cannot wake %s/%s: %s", pod.namespace, pod.name, error)
