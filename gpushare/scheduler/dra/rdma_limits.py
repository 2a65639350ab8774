"""Notes the namespaces whose own rules count RDMA, so that their pods keep that resource."""

import asyncio
from collections.abc import Callable

from gpushare.kube.client import Client, Json
from gpushare.kube.limit_ranges import LIMIT_RANGES
from gpushare.kube.watch import follow
from gpushare.model import names
from gpushare.placement.ledger import Ledger


def counts_rdma(rule: Json) -> bool:
    """Takes a ResourceQuota or a LimitRange."""
    spec = rule.get("spec") or {}
    return f"requests.{names.RDMA_GBPS}" in (spec.get("hard") or ()) or any(
        names.RDMA_GBPS in amounts
        for item in spec.get("limits") or ()
        for amounts in item.values()
        if isinstance(amounts, dict)
    )


class _RdmaRules:
    def __init__(self, on_change: Callable[[], None]) -> None:
        # By the rule's UID.
        self.namespaces: dict[str, str] = {}
        self.listed = False
        self._on_change = on_change

    def put(self, resource: Json) -> None:
        metadata = resource["metadata"]
        if not counts_rdma(resource):
            self.drop(metadata["uid"], "")
        elif metadata["uid"] not in self.namespaces:
            self.namespaces[metadata["uid"]] = metadata["namespace"]
            self._on_change()

    def drop(self, uid: str, name: str) -> None:
        if self.namespaces.pop(uid, None):
            self._on_change()

    def synced(self, current: bool) -> None:
        if current and not self.listed:
            self.listed = True
            self._on_change()


async def follow_rdma_limits(api: Client, ledger: Ledger) -> None:
    def publish() -> None:
        if all(sink.listed for sink in sinks.values()):
            ledger.counting_rdma = {n for sink in sinks.values() for n in sink.namespaces.values()}

    sinks = {path: _RdmaRules(publish) for path in ("/api/v1/resourcequotas", LIMIT_RANGES)}
    async with asyncio.TaskGroup() as tasks:
        for path, sink in sinks.items():
            tasks.create_task(follow(api, path, sink, True))
