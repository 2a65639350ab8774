"""Whether this replica may grant: its pod holds the Lease, and it knows of every earlier grant."""

import asyncio
import logging
import time
from typing import NoReturn

from gpushare.kube.client import ApiError, Client, Json
from gpushare.kube.feed import PODS, UNFINISHED, Feed
from gpushare.kube.lease import TRUST_SECONDS, Lease, Term
from gpushare.model import names
from gpushare.model.errors import GpushareError
from gpushare.scheduler.touching import new_mark, touch

log = logging.getLogger(__name__)

_CHECK_SECONDS = 0.05
_CATCH_UP_SECONDS = 30
_FENCES_AT_ONCE = 32


class NotLeadingError(GpushareError):
    pass


class Leadership:
    def __init__(self, api: Client, lease: Lease, feed: Feed, pod_name: str) -> None:
        self._api, self._feed = api, feed
        self.lease, self.pod_name = lease, pod_name
        self._taken_over: Term | None = None

    @property
    def leading(self) -> bool:
        term = self.lease.term
        return term is not None and term == self._taken_over and self._feed.synced

    async def confirm(self, patience: float = 4) -> None:
        """Returns while leading. The caller must not await again before it books."""
        deadline = time.monotonic() + patience
        while not self.leading:
            if time.monotonic() >= deadline:
                raise NotLeadingError(f"gpushare cannot grant just now: {self._obstacle()}")
            await asyncio.sleep(_CHECK_SECONDS)

    async def run(self) -> NoReturn:
        while True:
            term = self.lease.term
            if term and term.pod == self.pod_name and term != self._taken_over:
                try:
                    await self._take_over()
                except (ApiError, TimeoutError) as error:
                    log.warning("taking over: %s", str(error) or "the watch of pods is behind")
                else:
                    self._taken_over = term
                    self._feed.changed.set()
                    log.info("leading as %s", term.identity)
            await asyncio.sleep(_CHECK_SECONDS)

    async def _take_over(self) -> None:
        # 1. By now the last leader has stopped trusting its own reading of the Lease.
        await asyncio.sleep(TRUST_SECONDS)
        # 2. What it sent before that has either landed or never will, however long it is paused.
        await self._void_bindings_in_flight()
        # 3. What landed is in the ledger once a later change has come through the same watch.
        mark = new_mark()
        self._feed.pods.awaited[mark] = seen = asyncio.Event()
        try:
            await touch(self._api, self._api.namespace, self.pod_name, mark=mark)
            await asyncio.wait_for(seen.wait(), _CATCH_UP_SECONDS)
        finally:
            del self._feed.pods.awaited[mark]

    async def _void_bindings_in_flight(self) -> None:
        slots = asyncio.Semaphore(_FENCES_AT_ONCE)

        async def void(metadata: Json) -> None:
            async with slots:
                try:
                    await touch(self._api, metadata["namespace"], metadata["name"])
                except ApiError as error:
                    if error.status in (0, 401, 429) or error.status >= 500:
                        raise
                    # A policy that guards one pod must not stop all scheduling.
                    if error.status != 404:
                        log.warning("pod %s cannot be fenced: %s", metadata["name"], error)

        unbound = await self._api.list(PODS, fieldSelector=f"spec.nodeName=,{UNFINISHED}")
        await asyncio.gather(
            *(
                void(pod["metadata"])
                for pod in unbound
                if names.REQUEST in (pod["metadata"].get("annotations") or {})
            )
        )

    def _obstacle(self) -> str:
        term = self.lease.term
        if term is None:
            return "no replica is known to hold the Lease"
        if term.pod != self.pod_name:
            return f"{term.pod} is the leader"
        return "it is catching up with the cluster"
