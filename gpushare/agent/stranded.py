"""Frees the grants of pods that their kubelet will neither start nor fail.

A pod with ``restartPolicy: Never`` gets no second sandbox once it has had a container. So one that
a reboot catches while it starts stays Pending for ever, unless it has handles to be failed for.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import NoReturn

from gpushare.agent.events import News
from gpushare.agent.pods import Tenants

# The kubelet has this long to fail the pod itself, or, if it has been mended, to start it.
PATIENCE_SECONDS = 30
_INTERVAL = 2.0
_MESSAGE = (
    "deleted to free its grant: its sandbox was lost while it started, as in a reboot, and with "
    "restartPolicy Never the kubelet makes no other"
)


async def delete_stranded(tenants: Tenants, delete: Callable[[News], Awaitable[bool]]) -> NoReturn:
    since: dict[str, float] = {}
    while True:
        await asyncio.sleep(_INTERVAL)
        now = time.monotonic()
        pods = [one for one in tenants.by_uid.values() if one.stranded]
        since = {pod.uid: since.get(pod.uid, now) for pod in pods}
        for pod in pods:
            # A broken watch puts the deletion off, but does not start the wait again.
            if tenants.current and now - since[pod.uid] >= PATIENCE_SECONDS:
                since[pod.uid] = now
                await delete(News("PodStranded", _MESSAGE, pod))
