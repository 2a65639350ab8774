"""Gives a namespace the template of tickets once a pod waits there.

Not at admission, which may be a dry run. Kubernetes retries a pod whose template is missing.
"""

import asyncio
import logging
import time
from typing import NoReturn

from gpushare.kube.client import ApiError, Client, Json
from gpushare.kube.watch import Mirror, follow
from gpushare.model import names
from gpushare.placement.ledger import Ledger

log = logging.getLogger(__name__)

_RBAC = "rbac.authorization.k8s.io/v1"
_POLL = 0.1
_RETRY_SECONDS = 3.0


def template(role_uid: str) -> Json:
    """The scheduler's role owns it, so that it outlasts a change of handover but not the chart."""
    owner = {"apiVersion": _RBAC, "kind": "ClusterRole", "name": names.SCHEDULER, "uid": role_uid}
    request = {"name": names.TICKET_REQUEST, "exactly": {"deviceClassName": names.TICKET_CLASS}}
    return {
        "metadata": {"name": names.TICKET_TEMPLATE, "ownerReferences": [owner]},
        "spec": {
            "metadata": {"labels": {names.TICKET: "true"}},
            "spec": {"devices": {"requests": [request]}},
        },
    }


class TemplateKeeper:
    """Every replica runs one: during an upgrade, the leader may not know of tickets yet."""

    def __init__(self, api: Client, ledger: Ledger) -> None:
        self._api, self._ledger = api, ledger
        self._roles, self._templates = Mirror(), Mirror()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for path, name, mirror in (
                (f"/apis/{_RBAC}/clusterroles", names.SCHEDULER, self._roles),
                (f"{names.DRA_API}/resourceclaimtemplates", names.TICKET_TEMPLATE, self._templates),
            ):
                tasks.create_task(
                    follow(self._api, path, mirror, fieldSelector=f"metadata.name={name}")
                )
            tasks.create_task(self._create_for_ever())

    async def _create_for_ever(self) -> NoReturn:
        served: set[str] = set()
        # When each namespace may be tried again.
        tried: dict[str, float] = {}
        while True:
            await asyncio.sleep(_POLL)
            if self._templates.changed.is_set():
                self._templates.changed.clear()
                served = {t["metadata"]["namespace"] for t in self._templates.objects.values()}
            owner = next(iter(self._roles.objects), None)
            if owner is None or not self._templates.current:
                continue
            now = time.monotonic()
            tried = {namespace: due for namespace, due in tried.items() if due > now}
            lacking = {pod.namespace for pod in self._ledger.waiting()} - served - tried.keys()
            tried |= dict.fromkeys(lacking, now + _RETRY_SECONDS)
            await asyncio.gather(*(self._create(namespace, owner) for namespace in lacking))

    async def _create(self, namespace: str, owner: str) -> None:
        path = f"{names.DRA_API}/namespaces/{namespace}/resourceclaimtemplates"
        try:
            await self._api.create(path, template(owner))
        except ApiError as error:
            if error.status != 409:
                log.warning("pods in %s can get no tickets: %s", namespace, error)
