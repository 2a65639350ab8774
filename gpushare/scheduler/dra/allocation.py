"""Allocates the tickets that no scheduler will.

Volcano binds without, unless it knows DRA and is set to use it. kube-scheduler takes a ticket back
when a bind fails, although the Binding may have landed. And once the handover has changed, nodes
offer no tickets to the pods that still wait with one.
"""

import asyncio
import logging
from typing import NoReturn

from gpushare.kube.client import ApiError, Client, Json
from gpushare.kube.watch import Mirror, follow
from gpushare.model import names
from gpushare.model.pod import PodFacts
from gpushare.placement.ledger import Ledger
from gpushare.scheduler.fencing import touch
from gpushare.scheduler.leadership import Leadership

log = logging.getLogger(__name__)

_POLL = 0.2
_PAUSE_AFTER_ERROR = 2.0
_AT_ONCE = 50


def status_change(claim: Json, pod: PodFacts, nodes_offer: bool) -> Json:
    """For a claim that is reserved for no pod. Empty while it is a scheduler's to change."""
    change: Json = {}
    if pod.terminating:
        return change
    if pod.node:
        change["reservedFor"] = [{"resource": "pods", "name": pod.name, "uid": pod.uid}]
    if not claim["allocated"] and (pod.node or not nodes_offer):
        # In no slice, so that no other claim can have it, and tied to no node.
        device = {"driver": names.DRA_DRIVER, "pool": "unlisted", "device": claim["uid"]}
        change["allocation"] = {
            "devices": {"results": [device | {"request": names.TICKET_REQUEST}]}
        }
    return change


class _Unreserved(Mirror):
    def put(self, resource: Json) -> None:
        metadata, status = resource["metadata"], resource.get("status") or {}
        owners = metadata.get("ownerReferences")
        if status.get("reservedFor") or not owners:
            self.drop(metadata["uid"], "")
        else:
            kept = {key: metadata[key] for key in ("uid", "name", "resourceVersion")}
            facts = {"owner": owners[0]["uid"], "allocated": "allocation" in status}
            self.objects[metadata["uid"]] = kept | facts
            self.changed.set()


class TicketAllocator:
    def __init__(
        self, api: Client, ledger: Ledger, leadership: Leadership, nodes_offer: bool
    ) -> None:
        self._api, self._ledger, self._leadership = api, ledger, leadership
        self._nodes_offer = nodes_offer
        self._claims = _Unreserved()

    async def run(self) -> None:
        path = f"{names.DRA_API}/resourceclaims"
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(follow(self._api, path, self._claims, labelSelector=names.TICKET))
            tasks.create_task(self._allocate_for_ever())

    async def _allocate_for_ever(self) -> NoReturn:
        while True:
            if not self._claims.objects:
                self._claims.changed.clear()
                await self._claims.changed.wait()
            due = [
                (claim, pod, change)
                for claim in (self._claims.objects.values() if self._leadership.leading else ())
                if (pod := self._ledger.pods.get(claim["owner"]))
                and (change := status_change(claim, pod, self._nodes_offer))
            ]
            done = []
            for start in range(0, len(due), _AT_ONCE):
                done += await asyncio.gather(*(self._write(*d) for d in due[start:][:_AT_ONCE]))
            await asyncio.sleep(_POLL if all(done) else _PAUSE_AFTER_ERROR)

    async def _write(self, claim: Json, pod: PodFacts, status: Json) -> bool:
        path = f"{names.DRA_API}/namespaces/{pod.namespace}/resourceclaims/{claim['name']}/status"
        # A scheduler that allocates does so before it binds, and the version then refuses this.
        change = {"metadata": {"resourceVersion": claim["resourceVersion"]}, "status": status}
        try:
            await self._api.patch(path, change)
            if pod.node:
                # Its kubelet has tried already.
                await touch(self._api, pod.namespace, pod.name)
        except ApiError as error:
            if error.status not in (404, 409):
                log.warning("cannot allocate a ticket of %s/%s: %s", pod.namespace, pod.name, error)
                return False
        return True
