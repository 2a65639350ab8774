"""Gives a credential plugin the time that its user needs."""

import asyncio
import time
from collections.abc import Awaitable, Callable

# A plugin that takes longer probably waits for a password, or for a window to be answered.
_USUAL_SECONDS = 5


class PatientLogin:
    """A request's own time limit would kill the plugin, and the next would prompt again."""

    def __init__(self, authorization: Callable[[], Awaitable[str | None]]) -> None:
        self._authorization = authorization
        self._asking: asyncio.Task[str | None] | None = None
        self._began: float | None = None
        # When the last prompt ended, in seconds since 1970.
        self.answered = 0.0

    @property
    def prompts(self) -> bool:
        began = self._began
        return began is not None and time.monotonic() - began > _USUAL_SECONDS

    async def authorization(self) -> str | None:
        """A failure is final: it takes a new connection to try again."""
        if not self._asking or (self._asking.done() and not self._asking.exception()):
            self._asking = asyncio.create_task(self._ask())
        return await asyncio.shield(self._asking)

    def cancel(self) -> None:
        if self._asking:
            self._asking.cancel()

    async def _ask(self) -> str | None:
        self._began = time.monotonic()
        try:
            return await self._authorization()
        finally:
            if self.prompts:
                self.answered = time.time()
            self._began = None
