"""One connection to a cluster, and what the page can learn through it."""

import asyncio
import math
import time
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
_POD_SECONDS = 3


class LiveCluster:
    """Only the watches go on while nobody looks.

    The ledger belongs to the loop that made this. Other threads get pictures, which never change.
    """

    def __init__(self, api: Client, installation: Installation) -> None:
        self._api, self._installation = api, installation
        self._loop = asyncio.get_running_loop()
        self.watches = watches = ClusterWatches(installation)
        self.reasons = WaitReasons(watches.survey, watches.notes, lambda: watches.changes)
        self._top = Top((), ())
        self._latest: tuple[Picture, Json] | None = None
        self._seen = -math.inf
        self._explained: tuple[str, int, Explanation | None] = ("", 0, None)
        self._explaining = Pace(1)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.watches.run(self._api))
            for job in (self._take_pictures, self._measure, self.reasons.run):
                tasks.create_task(job())

    @property
    def ready(self) -> bool:
        return self._latest is not None

    def look(self) -> tuple[Picture, Json]:
        """The latest picture, and its summary."""
        assert self._latest
        self._seen = time.monotonic()
        return self._latest

    async def explain_pod(self, namespace: str, name: str) -> Explanation | None:
        """None if there is no such pod. It is read anew, as no watch shows one that has ended."""
        path, changes = pod_path(namespace, name), self.watches.changes
        known_path, known_changes, told = self._explained
        if path == known_path and (changes == known_changes or not self._explaining.due):
            return told
        reading = self._read_explanation(namespace, name)
        told = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(reading, self._loop))
        self._explained = path, changes, told
        return told

    @property
    def _is_seen(self) -> bool:
        return time.monotonic() - self._seen < _SEEN_SECONDS

    async def _take_pictures(self) -> NoReturn:
        watches, pace, pictured = self.watches, Pace(0.3), -1
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            wanted = self._is_seen if self.ready else watches.listed
            if wanted and pace.due and pictured != watches.changes:
                with pace.working():
                    picture = take_picture(watches.survey, watches.notes.unstarted, self._top)
                    self._latest, pictured = (picture, summarise_picture(picture)), watches.changes

    async def _read_explanation(self, namespace: str, name: str) -> Explanation | None:
        api, survey = self._api, self.watches.survey
        async with asyncio.timeout(_POD_SECONDS):
            pod = await find(api, pod_path(namespace, name))
        if pod:
            with self._explaining.working():
                return await explain_in_full(api, survey, pod)
        why = await why_evicted(api, survey, namespace, f"involvedObject.name={name}")
        return Explanation(namespace, name, "gone", why) if why else None

    async def _measure(self) -> NoReturn:
        pace = Pace(_USE_SECONDS)
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            if self._is_seen and pace.due and not self.watches.trouble():
                with pace.working():
                    agents = self.watches.notes.agents()
                    self._top = await ask_agents(self._api, self._installation, agents)
                self.watches.changes += 1
