"""Whether this replica may grant: its pod holds the Lease, and it knows of every earlier grant."""

import asyncio
import logging
import time
from typing import NoReturn

from gpushare.kube.client import ApiError, Client
from gpushare.kube.feed import Feed
from gpushare.kube.lease import TRUST_SECONDS, Lease, Term
from gpushare.model.errors import GpushareError
from gpushare.model.pod import PodFacts
from gpushare.scheduler.fencing import new_mark, touch

log = logging.getLogger(__name__)

_CHECK_SECONDS = 0.05
_CATCH_UP_SECONDS = 30
_FENCES_AT_ONCE = 32
# What a policy or a failing webhook answers.
_ABOUT_ONE_POD = (400, 403, 422, 500)


class NotLeadingError(GpushareError):
    pass


class Leadership:
    def __init__(
        self, api: Client, lease: Lease, feed: Feed, pod_name: str, host_name: str = ""
    ) -> None:
        """The Lease names its holder by ``host_name``, which is usually the pod's name."""
        self._api, self._feed = api, feed
        self.lease, self.pod_name, self.host_name = lease, pod_name, host_name or pod_name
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
            if term and term.pod == self.host_name and term != self._taken_over:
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
        # 2. Every pod that it could have known of is in the ledger.
        await self._catch_up()
        # 3. What it sent for them has either landed or never will, however long it is paused.
        slots = asyncio.Semaphore(_FENCES_AT_ONCE)
        # No Binding was ever made for a pod that still has a gate.
        exposed = [pod for pod in self._feed.ledger.waiting() if not pod.pending.gates]
        exposed += self._feed.ledger.resizes.open.values()
        fences = (self._fence(pod, slots) for pod in exposed)
        for outcome in await asyncio.gather(*fences, return_exceptions=True):
            if outcome is not None:
                raise outcome
        # 4. What landed is in the ledger.
        await self._catch_up()

    async def _catch_up(self) -> None:
        """A watch keeps order, so it has brought all earlier changes once it brings this one."""
        mark = new_mark()
        self._feed.pods.awaited[mark] = seen = asyncio.Event()
        try:
            await touch(self._api, self._api.namespace, self.pod_name, mark=mark)
            await asyncio.wait_for(seen.wait(), _CATCH_UP_SECONDS)
        finally:
            del self._feed.pods.awaited[mark]
        # It may have come in a list, which is in no order of time.
        while not self._feed.synced:
            await asyncio.sleep(_CHECK_SECONDS)

    async def _fence(self, pod: PodFacts, slots: asyncio.Semaphore) -> None:
        async with slots:
            for attempts_left in (2, 1, 0):
                try:
                    await touch(self._api, pod.namespace, pod.name)
                    return
                except ApiError as error:
                    if error.status == 404:
                        return
                    if not attempts_left:
                        if error.status not in _ABOUT_ONE_POD:
                            raise
                        # One guarded pod must not stop all scheduling. Its agent still checks it.
                        log.warning("pod %s cannot be fenced: %s", pod.name, error)

    def _obstacle(self) -> str:
        term = self.lease.term
        if term is None:
            return "no replica is known to hold the Lease"
        if term.pod != self.host_name:
            return f"{term.pod} is the leader"
        return "it is catching up with the cluster"
