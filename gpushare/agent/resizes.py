"""Raises the limits of containers whose grants have grown.

It compares each such container's file again and again, since a restarted agent knows nothing, and
an init container that ran with the earlier grant may have written last.
"""

import asyncio
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NoReturn

from gpushare.agent.events import News
from gpushare.agent.pod_volumes import hook_folder
from gpushare.agent.pods import Tenant
from gpushare.agent.state import AgentState
from gpushare.hook.raising import raise_limits
from gpushare.model.grant import ContainerGrant
from gpushare.model.inventory import Inventory
from gpushare.model.resize.ask import RESIZE_FAILED, RESIZED, describe_size
from gpushare.model.sizes import format_sizes

_INTERVAL = 0.5


async def follow_resizes(pods: Path, state: AgentState, tell: Callable[[News], None]) -> NoReturn:
    told: set[tuple[str, str]] = set()
    while True:
        await asyncio.sleep(_INTERVAL)
        tenants = list(state.tenants.by_uid.values())
        if not any(tenant.grant.resized for tenant in tenants):
            continue
        found = await asyncio.to_thread(list, apply_resizes(pods, tenants, state.inventory))
        by_text = {(news.about.uid, news.message): news for news in found if news.about}
        for key in by_text.keys() - told:
            tell(by_text[key])
        told = set(by_text)


def apply_resizes(pods: Path, tenants: Collection[Tenant], inventory: Inventory) -> Iterator[News]:
    booked: Counter[str] = Counter()
    for tenant in tenants:
        booked.update(tenant.grant.gpu_use())
    for tenant in tenants:
        for part in tenant.live_parts() if tenant.grant.resized else ():
            if not part.hooked:
                continue
            keeps = f'container "{part.name}" keeps its present limit'
            if why := _overbooked(part, booked, inventory):
                yield News(RESIZE_FAILED, f"{keeps}: {why}", tenant)
                continue
            try:
                if _raise(hook_folder(pods, tenant.uid, part.name), part):
                    yield News(RESIZED, describe_size(part), tenant, "Normal")
            except FileNotFoundError:
                # The hook is yet to be installed, or the pod is being taken down.
                continue
            except OSError as error:
                yield News(RESIZE_FAILED, f"{keeps}: {error.strerror}", tenant)


def _overbooked(part: ContainerGrant, booked: Counter[str], inventory: Inventory) -> str | None:
    """The last defence, as at Allocate."""
    offered = {gpu.uuid: gpu.memory_mib for gpu in inventory.gpus}
    for gpu in part.gpus:
        if booked[gpu.uuid] > offered.get(gpu.uuid, 0):
            granted, size = format_sizes(booked[gpu.uuid], offered.get(gpu.uuid, 0))
            return f"{gpu.uuid} would be overbooked: {granted} is granted of {size}"
    return None


def _raise(path: Path, part: ContainerGrant) -> bool:
    folder = os.open(path, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        return raise_limits(folder, {gpu.uuid: gpu.memory_mib for gpu in part.gpus})
    finally:
        os.close(folder)
