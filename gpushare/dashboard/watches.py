"""One watch on each collection that `status` lists, and whether they all still work."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import Any, NoReturn

from gpushare.dashboard.pod_notes import PodNotes
from gpushare.kube.ceilings import follow_resource_quotas
from gpushare.kube.client import ApiError, Client
from gpushare.kube.feed import PODS, Feed
from gpushare.kube.queues import QueueFeed
from gpushare.kube.survey import Survey, placement_settings
from gpushare.kube.watch import Sink, follow_reporting
from gpushare.model.installation import Installation
from gpushare.placement.ledger import Ledger

# A watch that is refused follows a list that was allowed, so it must last to count as working.
_STEADY_SECONDS = 1


@dataclass
class _Watched:
    """Passes each event on, and keeps the watch's last failure until it has recovered."""

    owner: "ClusterWatches"
    sink: Sink
    notes: PodNotes | None
    failure: ApiError | None = None
    synced_since: float | None = None
    listed: bool = False
    # By the wall clock, which goes on while a laptop sleeps.
    heard: float = field(default_factory=time.time)

    def put(self, resource: Any) -> None:
        self.sink.put(resource)
        self.heard = time.time()
        self.owner.changes += 1
        if self.notes:
            self.notes.put(resource)

    def drop(self, uid: str, name: str) -> None:
        self.sink.drop(uid, name)
        self.owner.changes += 1
        if self.notes:
            self.notes.drop(uid)

    def synced(self, current: bool) -> None:
        self.sink.synced(current)
        self.listed |= current
        if current:
            self.heard = time.time()
        self.synced_since = (self.synced_since or time.monotonic()) if current else None

    def fail(self, error: ApiError) -> None:
        # Logging in again may have changed the kubeconfig, which a new connection reads.
        if error.status == 401:
            raise error
        # A version that has expired only calls for a new list.
        self.failure = self.trouble() if error.status == 410 else error

    def trouble(self) -> ApiError | None:
        since = self.synced_since
        return None if since and time.monotonic() - since > _STEADY_SECONDS else self.failure


class ClusterWatches:
    def __init__(self, installation: Installation) -> None:
        self.survey = Survey(installation, Ledger(placement_settings(installation)))
        self.notes = PodNotes(self.survey.ledger, installation.namespace)
        self.changes = 0
        self._watched: list[_Watched] = []

    @property
    def listed(self) -> bool:
        """Whether every collection has been read whole once."""
        return bool(self._watched) and all(watched.listed for watched in self._watched)

    @property
    def heard(self) -> float:
        """When the quietest of them last got an object or began anew, in seconds since 1970."""
        return min((watched.heard for watched in self._watched), default=time.time())

    def trouble(self) -> ApiError | None:
        return next(filter(None, [watched.trouble() for watched in self._watched]), None)

    async def run(self, api: Client) -> None:
        ledger, installation = self.survey.ledger, self.survey.installation
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(Feed(ledger, installation.namespace).run(api, self._follow))
            tasks.create_task(follow_resource_quotas(api, ledger, self._follow))
            if installation.volcano:
                tasks.create_task(QueueFeed(ledger.queues).run(api, self._follow))

    async def _follow(
        self, api: Client, path: str, sink: Sink, required: bool = False, /, **params: str | int
    ) -> NoReturn:
        watched = _Watched(self, sink, self.notes if path == PODS else None)
        self._watched.append(watched)
        await follow_reporting(watched.fail, api, path, watched, required, **params)
