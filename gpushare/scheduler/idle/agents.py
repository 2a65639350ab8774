"""Asks agents how long their pods have been idle.

Nothing of this is stored, so a silent agent leaves behind no old word that a pod is idle.
"""

import asyncio
import logging
from collections.abc import Collection, Mapping

from pydantic import TypeAdapter, ValidationError

from gpushare.kube.client import ApiError, Client, agent_path
from gpushare.kube.feed import is_agent
from gpushare.placement.ledger import Ledger

log = logging.getLogger(__name__)

_AT_ONCE = 16
_SECONDS_EACH = 3
_ANSWER = TypeAdapter(dict[str, float])


async def ask_agents(
    api: Client, ledger: Ledger, nodes: Collection[str]
) -> dict[str, Mapping[str, float]]:
    """By node, then by pod UID: seconds idle. A node that does not answer names no pod."""
    turn = asyncio.Semaphore(_AT_ONCE)

    async def ask(node: str) -> Mapping[str, float]:
        state = ledger.nodes.get(node)
        pods = state.pods.values() if state else ()
        agents = [p.name for p in pods if is_agent(p, api.namespace) and not p.terminating]
        for agent in agents:
            try:
                async with turn, asyncio.timeout(_SECONDS_EACH):
                    return _ANSWER.validate_python(
                        await api.get(agent_path(api.namespace, agent, "idle"))
                    )
            except (ApiError, TimeoutError, ValidationError) as error:
                log.warning("the agent of %s does not say which pods are idle: %r", node, error)
        return {}

    return dict(zip(nodes, await asyncio.gather(*map(ask, nodes)), strict=True))
