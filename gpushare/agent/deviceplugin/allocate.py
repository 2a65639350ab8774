"""Answers the kubelet's Allocate from fresh reads, as a cache may not have the pod yet."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Sequence

import grpc

from gpushare.agent.container_edits import AllocationError, ContainerEdits, gpu_edits, nic_edits
from gpushare.agent.deviceplugin import device_ids, kubelet
from gpushare.agent.deviceplugin.matching import Admission, recheck
from gpushare.agent.deviceplugin.pending_pods import read_admission
from gpushare.agent.settings import AgentSettings
from gpushare.agent.state import AgentState
from gpushare.kube.client import ApiError, Client
from gpushare.model import names

log = logging.getLogger(__name__)

# An error fails the pod for good, but the wait holds up every other pod on the node.
OUTAGE_SECONDS = 60.0
# For the status of a pod that has just ended or been rejected to reach the API server.
_SETTLE_SECONDS = 1.0
_READ_SECONDS = 5.0
_RETRY_SECONDS = 0.1


class Allocator:
    def __init__(self, api: Client, state: AgentState, settings: AgentSettings) -> None:
        self._api, self._state, self._settings = api, state, settings
        # By resource and by "served" or "refused".
        self.results: Counter[tuple[str, str]] = Counter()

    async def allocate(self, resource: str, count: int) -> ContainerEdits:
        try:
            edits = await self._allocate(resource, count)
        except AllocationError as error:
            log.warning("refused %d of %s: %s", count, resource, error)
            self.results[resource, "refused"] += 1
            raise
        self.results[resource, "served"] += 1
        return edits

    async def prefer(
        self, resource: str, available: Sequence[str], must_include: Sequence[str], count: int
    ) -> list[str]:
        """Only advice, so it neither waits nor fails."""
        try:
            candidates = (await self._read(resource, count)).candidates
        except (ApiError, grpc.RpcError, TimeoutError):
            return []
        grant = candidates[0].pod.grant if candidates else None
        part = grant.container(candidates[0].container) if grant else None
        if part is None:
            return []
        return device_ids.prefer(part, resource, available, must_include, count)

    async def _allocate(self, resource: str, count: int) -> ContainerEdits:
        give_up = time.monotonic() + OUTAGE_SECONDS
        settled = None
        while True:
            try:
                admission = await self._read(resource, count)
            except (ApiError, grpc.RpcError, TimeoutError) as error:
                if time.monotonic() > give_up:
                    raise AllocationError(
                        f"the node's pods could not be read for {OUTAGE_SECONDS:.0f} s: {error!r}"
                    ) from None
            else:
                settled = settled or time.monotonic() + _SETTLE_SECONDS
                last_try = time.monotonic() >= settled
                try:
                    if len(admission.candidates) < 2 or last_try:
                        return self._answer(resource, admission)
                except AllocationError:
                    if last_try:
                        raise
            await asyncio.sleep(_RETRY_SECONDS)

    async def _read(self, resource: str, count: int) -> Admission:
        async with asyncio.timeout(_READ_SECONDS):
            listed = await kubelet.list_pods(self._settings.mounts.kubelet)
            return await read_admission(self._api, self._state.name, resource, count, listed)

    def _answer(self, resource: str, admission: Admission) -> ContainerEdits:
        if not admission.candidates:
            raise AllocationError(
                f"no pod on this node awaits {resource}: the pod was deleted, "
                "or asks for it in a plain init container"
            )
        state, chosen = self._state, admission.candidates[0]
        part = recheck(chosen, resource, admission.admitted, state.inventory)
        log.info("%s for %s/%s/%s", resource, chosen.pod.namespace, chosen.pod.name, part.name)
        if resource == names.RDMA_GBPS:
            return nic_edits(part, state.rdma.usable, self._settings)
        minors = {r.card.gpu.uuid: r.card.minor for r in state.survey.readings}
        cdi_kind = state.inventory.cdi_kind
        handover = chosen.handover or self._settings.device_handover
        settings = self._settings.model_copy(update={"device_handover": handover})
        return gpu_edits(part, minors, cdi_kind, settings, chosen.read_only_paths)
