"""Has the kernel end an agent that hangs.

The kubelet probes no pod that is being deleted, and gives this one weeks for the sake of tickets.
A hung agent would keep the writer's lock from its successor for all that time.
"""

import asyncio
import signal
from typing import NoReturn

_BEAT_SECONDS = 1.0
# Long enough for an Allocate that is waiting for the API server.
_FATAL_SECONDS = 75.0


async def beat() -> NoReturn:
    """Once this is cancelled, or its loop is blocked, the process has that long to live."""
    while True:
        signal.setitimer(signal.ITIMER_REAL, _FATAL_SECONDS)
        await asyncio.sleep(_BEAT_SECONDS)
