"""Delivers a container's grant when the kubelet has its ticket prepared."""

import asyncio
import logging
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from gpushare.agent.container_edits import AllocationError, ContainerEdits, gpu_edits, nic_edits
from gpushare.agent.deviceplugin.matching import check_room
from gpushare.agent.dra.cdi_specs import CdiSpecs
from gpushare.agent.dra.tickets import Ticket, TicketedPods, holder_of, read_ticket
from gpushare.agent.pod_volumes import account_volume, hook_volume
from gpushare.agent.pods import Tenant, read_tenant
from gpushare.agent.settings import AgentSettings, DraSettings
from gpushare.agent.state import AgentState
from gpushare.hook.inject import inject
from gpushare.kube.client import ApiError, Client, pod_path
from gpushare.model import names
from gpushare.model.errors import GpushareError
from gpushare.model.grant import ContainerGrant
from gpushare.model.objects import ContainerSpec, Pod
from gpushare.model.pod import read_only_mounts, read_pod

log = logging.getLogger(__name__)

# For each try but the last. The kubelet gives a call 45 seconds.
_PATIENCE_SECONDS = (2, 2, 2, 4)


class Preparer:
    def __init__(
        self,
        api: Client,
        state: AgentState,
        settings: AgentSettings,
        dra: DraSettings,
        specs: CdiSpecs,
        ticketed: TicketedPods,
    ) -> None:
        self._api, self._state, self._settings, self._dra = api, state, settings, dra
        self._specs, self._ticketed = specs, ticketed
        # Prepared pods as they were read, in case the watch has yet to bring them.
        self._prepared: dict[str, Tenant] = {}
        self._one_at_a_time = asyncio.Lock()
        # As in the device plugin's.
        self.results: Counter[tuple[str, str]] = Counter()

    async def prepare(self, namespace: str, name: str, uid: str) -> tuple[Ticket, list[str]]:
        """With its CDI devices. After an error the pod waits, and the kubelet asks again."""
        try:
            self._specs.note(uid)
            path = f"{names.DRA_API}/namespaces/{namespace}/resourceclaims/{name}"
            ticket = read_ticket(await self._read(path), uid)
            pod: Pod = await self._read(pod_path(namespace, ticket.pod_name))
            async with self._one_at_a_time:
                edits = await self._deliver(ticket, pod)
                devices = self._specs.write(uid, ticket.pod_uid, edits)
        except (GpushareError, OSError) as error:
            log.warning("refused the ticket %s/%s: %s", namespace, name, error)
            self.results[names.TICKET, "refused"] += 1
            raise
        self.results[names.TICKET, "served"] += 1
        return ticket, devices

    def unprepare(self, uid: str) -> None:
        """The hook and the accounts are in the pod's own volumes, which the kubelet removes."""
        self._specs.remove(uid)
        left = self._specs.prepared_pods()
        self._prepared = {uid: pod for uid, pod in self._prepared.items() if uid in left}

    def would_pass(self, pod: Tenant, prepared: Collection[str]) -> bool:
        try:
            self._recheck(pod, prepared)
        except AllocationError:
            return False
        return True

    async def _read(self, path: str) -> Any:
        """A dead connection must not cost the pod the minute that the kubelet then waits."""
        for seconds in _PATIENCE_SECONDS:
            try:
                async with asyncio.timeout(seconds):
                    return await self._api.get(path)
            except TimeoutError:
                continue
            except ApiError as error:
                if 0 < error.status < 500:
                    raise
                await asyncio.sleep(seconds / 4)
        return await self._api.get(path)

    async def _deliver(self, ticket: Ticket, pod: Pod) -> ContainerEdits:
        container = holder_of(ticket, pod, self._state.name)
        tenant = read_tenant(pod)
        part = tenant.grant.container(container["name"]) if tenant else None
        if tenant is None or part is None:
            why = read_pod(pod).problem or "it did not ask gpushare for anything"
            raise AllocationError(f'container "{container["name"]}" has no grant: {why}')
        self._recheck(tenant, self._specs.prepared_pods())
        edits = self._edits(part, pod, container)
        starting = pod["spec"].get("initContainers") or ()
        if part.hooked and all(c["name"] != names.INJECT_CONTAINER for c in starting):
            # The kubelet has mounted the pod's volumes by now, and started none of its containers.
            pods = self._settings.mounts.kubelet / "pods"
            volumes = hook_volume(pods, tenant.uid), account_volume(pods, tenant.uid)
            only = replace(tenant.grant, containers=(part,))
            await asyncio.to_thread(inject, only, self._dra.context_overhead, *volumes)
        log.info("a ticket for %s/%s/%s", tenant.namespace, tenant.name, part.name)
        self._prepared[tenant.uid] = tenant
        return edits

    def _recheck(self, pod: Tenant, prepared: Collection[str]) -> None:
        """A pod from another handover counts once it has a container."""
        others = [
            other.grant
            for uid, other in (self._prepared | self._state.tenants.by_uid).items()
            if uid != pod.uid
            and (uid in prepared or (other.containers and uid not in self._ticketed.uids))
        ]
        check_room(pod.grant, others, self._state.inventory)

    def _edits(self, part: ContainerGrant, pod: Pod, container: ContainerSpec) -> ContainerEdits:
        state, gpus, nics = self._state, ContainerEdits(), ContainerEdits()
        if part.gpus:
            minors = {r.card.gpu.uuid: r.card.minor for r in state.survey.readings}
            read_only = [m["mountPath"] for m, _ in read_only_mounts(pod["spec"], container)]
            gpus = gpu_edits(part, minors, state.inventory.cdi_kind, self._settings, read_only)
        if part.nics:
            nics = nic_edits(part, state.rdma.usable, self._settings)
        # CDI's variables beat the container's own, which a device plugin's do not.
        own = {entry["name"] for entry in container.get("env") or ()}
        return replace(
            gpus,
            env={**{k: v for k, v in nics.env.items() if k not in own}, **gpus.env},
            device_files={**gpus.device_files, **nics.device_files},
        )
