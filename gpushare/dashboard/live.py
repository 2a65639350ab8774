"""One connection to a cluster, and what the page can learn through it."""

import asyncio
import math
import time
from collections.abc import Hashable
from typing import NoReturn

from gpushare.dashboard.pacing import Pace
from gpushare.dashboard.picture import Picture, take_picture
from gpushare.dashboard.reasons import WaitReasons
from gpushare.dashboard.summary import summarise_picture
from gpushare.dashboard.watches import ClusterWatches
from gpushare.inspect.explain import Explanation, explain_in_full, why_evicted
from gpushare.inspect.top import Top, ask_agents
from gpushare.kube.client import Client, Json, pod_path
from gpushare.kube.survey import find
from gpushare.model.installation import Installation

_TICK_SECONDS = 0.05
# A page asks each second while it can be seen.
_SEEN_SECONDS = 5
_USE_SECONDS = 5
# Each goes through the API server, and each viewer has a dashboard of their own.
_AGENTS_EACH_SECOND = 20
# Use that should have been renewed so long ago is unknown.
_USE_OVERDUE_SECONDS = 60
_POD_SECONDS = 3
# Explaining a pod may read its events and its log.
_EXPLAINED_SECONDS = 5


def seconds_between_rounds(agents: int) -> float:
    return max(_USE_SECONDS, agents / _AGENTS_EACH_SECOND)


class LiveCluster:
    """Only the watches go on while nobody looks.

    The ledger belongs to the loop that made this. Other threads get pictures, which never change.
    """

    def __init__(self, api: Client, installation: Installation) -> None:
        self._api, self._installation = api, installation
        self._loop = asyncio.get_running_loop()
        self.watches = watches = ClusterWatches(installation)
        self.reasons = WaitReasons(watches.survey, watches.notes, lambda: watches.changes)
        self._top, self._top_expires = Top((), ()), math.inf
        self._latest: tuple[Picture, Json] | None = None
        # False from when nobody looks until the picture has caught up.
        self._caught_up = False
        self._seen = -math.inf
        self._explained: tuple[Hashable, Explanation | None] = (None, None)
        self._explaining = Pace(_EXPLAINED_SECONDS)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.watches.run(self._api))
            for job in (self._take_pictures, self._measure, self.reasons.run):
                tasks.create_task(job())

    @property
    def ready(self) -> bool:
        return self._latest is not None

    @property
    def current(self) -> bool:
        """Whether the picture keeps up with the watches, and has no use that is overdue."""
        return time.time() <= self._top_expires and self._caught_up

    def look(self) -> tuple[Picture, Json]:
        """The latest picture, and its summary."""
        assert self._latest
        self._seen = time.monotonic()
        return self._latest

    async def explain_pod(self, namespace: str, name: str) -> Explanation | None:
        """None if there is no such pod. It is read anew, as no watch shows one that has ended."""
        row = self.look()[0].pods.get((namespace, name))
        stage = namespace, name, row and (row.uid, row.state, row.granted_mib)
        known_stage, told = self._explained
        if stage == known_stage and not self._explaining.due:
            return told
        reading = self._read_explanation(namespace, name)
        told = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(reading, self._loop))
        self._explained = stage, told
        return told

    @property
    def _is_seen(self) -> bool:
        return time.monotonic() - self._seen < _SEEN_SECONDS

    async def _take_pictures(self) -> NoReturn:
        watches, pace, pictured = self.watches, Pace(0.3), -1
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            if time.time() > self._top_expires and not watches.trouble():
                self._caught_up = False
                self._top, self._top_expires = Top((), ()), math.inf
                watches.changes += 1
            wanted = self._is_seen if self.ready else watches.listed
            if wanted and pace.due and pictured != watches.changes:
                with pace.working():
                    picture = take_picture(watches.survey, watches.notes.unstarted, self._top)
                    self._latest, pictured = (picture, summarise_picture(picture)), watches.changes
            self._caught_up = wanted and (self._caught_up or pictured == watches.changes)

    async def _read_explanation(self, namespace: str, name: str) -> Explanation | None:
        api, survey = self._api, self.watches.survey
        with self._explaining.working():
            async with asyncio.timeout(_POD_SECONDS):
                pod = await find(api, pod_path(namespace, name))
            if pod:
                return await explain_in_full(api, survey, pod)
            why = await why_evicted(api, survey, namespace, f"involvedObject.name={name}")
        return Explanation(namespace, name, "gone", why) if why else None

    async def _measure(self) -> NoReturn:
        pace = Pace(_USE_SECONDS)
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            if self._is_seen and pace.due and not self.watches.trouble():
                agents = self.watches.notes.agents()
                pace.least_seconds = seconds_between_rounds(len(agents))
                with pace.working():
                    self._top = await ask_agents(self._api, self._installation, agents)
                self._top_expires = time.time() + pace.seconds_left + _USE_OVERDUE_SECONDS
                self.watches.changes += 1
