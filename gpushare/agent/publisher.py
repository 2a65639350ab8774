"""Keeps the node's inventory annotation and its GPU memory resource as they should be."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import cast

from gpushare.agent.events import News, compare
from gpushare.agent.node_labels import farewell_patch, label_changes
from gpushare.agent.state import AgentState
from gpushare.kube.client import ApiError, Client, Json
from gpushare.kube.watch import Mirror
from gpushare.model import names
from gpushare.model.inventory import Inventory
from gpushare.model.node import read_node
from gpushare.model.objects import Node
from gpushare.model.quantity import parse_quantity
from gpushare.model.sizes import MIB, format_size

log = logging.getLogger(__name__)

_PAUSE = 0.2
_PAUSE_AFTER_ERROR = 1.0
_LEAVING_SECONDS = 5.0


def node_patch(node: Node, inventory: Inventory, counted: Inventory, granted_mib: int = 0) -> Json:
    """Empty when the node is right. A kubelet may zero the resource, and anyone may edit it."""
    patch: Json = {}
    stored = inventory.to_json()
    if (node["metadata"].get("annotations") or {}).get(names.INVENTORY) != stored:
        patch["metadata"] = {"annotations": {names.INVENTORY: stored}}
    if labels := label_changes(node, inventory):
        patch.setdefault("metadata", {})["labels"] = labels
    # A starting kubelet fails the pods that exceed the amount, even 0, but none if it is absent.
    offered = sum(gpu.memory_mib for gpu in counted.gpus)
    mib = max(offered, granted_mib) if offered else None
    status = node.get("status") or {}
    listed = {"capacity": status.get("capacity"), "allocatable": status.get("allocatable")}
    for amounts, present in listed.items():
        amount = (present or {}).get(names.GPU_MEMORY)
        if (None if amount is None else parse_quantity(amount) / MIB) != mib:
            size = format_size(mib) if mib else None
            patch.setdefault("status", {})[amounts] = {names.GPU_MEMORY: size}
    return patch


class Publisher:
    def __init__(self, api: Client, state: AgentState, tell: Callable[[News], None]) -> None:
        self.mirror = Mirror()
        self._api, self._state, self._tell = api, state, tell

    async def stored(self) -> Inventory:
        """What the node holds, once it has been read."""
        return read_node(await self._node()).inventory or Inventory()

    def wake(self) -> None:
        self.mirror.changed.set()

    async def run(self, paused: Callable[[], str | None]) -> None:
        """``paused`` says why the node takes no pods for now."""
        told = await self.stored()
        while True:
            self.mirror.changed.clear()
            node = await self._node()
            inventory = replace(self._state.inventory, paused=paused())
            tenants = self._state.tenants.by_uid.values()
            granted_mib = sum(mib for one in tenants for mib in one.grant.gpu_use().values())
            patch = node_patch(node, inventory, self._state.counted, granted_mib)
            if inventory != told:
                # A silent watch may still show this very state, from before the last write.
                annotations = {names.INVENTORY: inventory.to_json()}
                patch.setdefault("metadata", {})["annotations"] = annotations
            if patch:
                try:
                    # The status route takes labels and annotations too, so all change in one write.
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

    async def leave(self, selector: Mapping[str, str]) -> bool:
        """Clears a node that has left gpushare, and says so. Call once ``run`` is cancelled."""
        name, patch = self._state.name, {}
        try:
            async with asyncio.timeout(_LEAVING_SECONDS):
                # The watch may not have brought the change that stops this agent.
                nodes = await self._api.list("/api/v1/nodes", fieldSelector=f"metadata.name={name}")
                if nodes and (patch := farewell_patch(nodes[0], selector)):
                    await self._api.patch(f"/api/v1/nodes/{name}/status", patch)
        except (ApiError, TimeoutError) as error:
            log.warning("cannot tell whether the node has left, or cannot clear it: %r", error)
        return bool(patch)

    async def _node(self) -> Node:
        while not self.mirror.objects:
            await asyncio.sleep(_PAUSE / 4)
        return cast(Node, next(iter(self.mirror.objects.values())))
