"""Keeps the node's inventory annotation and its GPU memory resource as they should be."""

import asyncio
import logging
from collections.abc import Callable

from gpushare.agent.news import News, compare
from gpushare.agent.state import NodeState
from gpushare.kube.client import ApiError, Client, Json
from gpushare.kube.watch import Mirror
from gpushare.model import names
from gpushare.model.inventory import Inventory
from gpushare.model.node import read_node
from gpushare.model.quantity import parse_quantity
from gpushare.model.sizes import MIB, format_size

log = logging.getLogger(__name__)

_PAUSE = 0.2
_PAUSE_AFTER_ERROR = 1.0


def node_patch(node: Json, inventory: Inventory) -> Json:
    """Empty when the node is right. A kubelet may zero the resource, and anyone may edit it."""
    patch: Json = {}
    stored = inventory.to_json()
    if (node["metadata"].get("annotations") or {}).get(names.INVENTORY) != stored:
        patch["metadata"] = {"annotations": {names.INVENTORY: stored}}
    mib = sum(gpu.memory_mib for gpu in inventory.gpus)
    for amounts in ("capacity", "allocatable"):
        present = ((node.get("status") or {}).get(amounts) or {}).get(names.GPU_MEMORY, 0)
        if parse_quantity(present) != mib * MIB:
            size = format_size(mib) if mib else None
            patch.setdefault("status", {})[amounts] = {names.GPU_MEMORY: size}
    return patch


class Publisher:
    def __init__(self, api: Client, state: NodeState, tell: Callable[[News], None]) -> None:
        self.mirror = Mirror()
        self._api, self._state, self._tell = api, state, tell

    async def stored(self) -> Inventory:
        """What the node holds, once it has been read."""
        return read_node(await self._node()).inventory or Inventory()

    def wake(self) -> None:
        self.mirror.changed.set()

    async def run(self) -> None:
        told = await self.stored()
        while True:
            self.mirror.changed.clear()
            node, inventory = await self._node(), self._state.inventory
            if patch := node_patch(node, inventory):
                try:
                    # The status route takes annotations too, so both change in one write.
                    await self._api.patch(f"/api/v1/nodes/{self._state.name}/status", patch)
                except ApiError as error:
                    log.warning("cannot publish the inventory: %s", error)
                    await asyncio.sleep(_PAUSE_AFTER_ERROR)
                    continue
            for news in compare(told, inventory, self._state.tenants.by_uid.values()):
                self._tell(news)
            told = inventory
            await asyncio.sleep(_PAUSE)
            await self.mirror.changed.wait()

    async def _node(self) -> Json:
        while not self.mirror.objects:
            await asyncio.sleep(_PAUSE / 4)
        return next(iter(self.mirror.objects.values()))
