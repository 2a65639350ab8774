"""Rechecks grants where the kubelet never asks the agent, so that nothing can stop the pod."""

import asyncio
from collections.abc import Callable, Collection, Iterator
from typing import NoReturn

from gpushare.agent.container_edits import AllocationError
from gpushare.agent.deviceplugin.matching import check_room
from gpushare.agent.events import News
from gpushare.agent.pods import Tenant
from gpushare.agent.state import AgentState
from gpushare.model.inventory import Inventory

_INTERVAL = 1.0


def misfits(
    tenants: Collection[Tenant], checked: Collection[str], inventory: Inventory
) -> Iterator[News]:
    """Of two grants that do not fit together, the later one is at fault."""
    in_order = sorted(tenants, key=lambda tenant: (tenant.grant.time, tenant.uid))
    for place, tenant in enumerate(in_order):
        if tenant.uid not in checked:
            try:
                check_room(tenant.grant, [other.grant for other in in_order[:place]], inventory)
            except AllocationError as error:
                message = f"{error}. With deviceHandover runtime nothing stops the pod: delete it"
                yield News("GrantDoesNotFit", message, tenant)


async def recheck_new_grants(state: AgentState, tell: Callable[[News], None]) -> NoReturn:
    checked: set[str] = set()
    while True:
        tenants = state.tenants.by_uid
        if tenants.keys() != checked:
            for news in misfits(tenants.values(), checked, state.inventory):
                tell(news)
            checked = set(tenants)
        await asyncio.sleep(_INTERVAL)
