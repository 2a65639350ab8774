"""One connection to a cluster, and what the page can learn through it."""

import asyncio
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

_TICK_SECONDS = 0.25
# A page asks each second while it can be seen.
_SEEN_SECONDS = 5
_USE_SECONDS = 5
_POD_SECONDS = 3


class LiveCluster:
    """Only the watches go on while nobody looks."""

    def __init__(self, api: Client, installation: Installation) -> None:
        self._api, self._installation = api, installation
        self.watches = watches = ClusterWatches(installation)
        self.reasons = WaitReasons(watches.survey, watches.notes, lambda: watches.changes)
        self._top = Top((), ())
        self._latest: tuple[Picture, Json] | None = None
        self._pictured = self._seen = -1.0
        self._picturing = Pace(0.3)
        self._explained: tuple[str, int, Explanation | None] = ("", 0, None)
        self._explaining = Pace(1)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.watches.run(self._api))
            tasks.create_task(self.reasons.run())
            tasks.create_task(self._measure())

    def look(self) -> tuple[Picture, Json]:
        """The picture, and its summary."""
        watches = self.watches
        if not self._latest or (self._pictured != watches.changes and self._picturing.due):
            with self._picturing.working():
                picture = take_picture(watches.survey, watches.notes.unstarted, self._top)
                self._latest = picture, summarise_picture(picture)
            self._pictured = watches.changes
        self._seen = time.monotonic()
        return self._latest

    async def explain_pod(self, namespace: str, name: str) -> Explanation | None:
        """None if there is no such pod. It is read anew, as no watch shows one that has ended."""
        path, changes = pod_path(namespace, name), self.watches.changes
        known_path, known_changes, told = self._explained
        if path == known_path and (changes == known_changes or not self._explaining.due):
            return told
        with self._explaining.working():
            told = await self._read_explanation(namespace, name)
        self._explained = path, changes, told
        return told

    async def _read_explanation(self, namespace: str, name: str) -> Explanation | None:
        api, survey = self._api, self.watches.survey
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
            seen = self._latest and time.monotonic() - self._seen < _SEEN_SECONDS
            if seen and pace.due and not self.watches.trouble():
                with pace.working():
                    agents = self.watches.notes.agents()
                    self._top = await ask_agents(self._api, self._installation, agents)
                self.watches.changes += 1
