"""Stays connected to the kubeconfig's contexts that are being looked at.

They are followed in a thread of their own, since a picture or a dry run of a large cluster takes
about a second, and typing in the page must not wait for that.
"""

import asyncio
import logging
import threading
import time
from dataclasses import dataclass
from typing import NoReturn

from gpushare.dashboard.live import LiveCluster
from gpushare.kube.client import COMMAND_RETRIES, ApiError, Client
from gpushare.kube.exec_plugin import LoginError
from gpushare.kube.survey import NotInstalledError, advice, read_installation
from gpushare.model.errors import GpushareError
from gpushare.model.wording import inert

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 10
# A context that was left stays ready for so long.
_KEPT_SECONDS = 120
_STATES = {401: "logged-out", 403: "forbidden"}
_UPGRADE = "An administrator can upgrade the chart, whose role gpushare-user then allows it"


@dataclass(frozen=True, slots=True)
class Link:
    # loading, live, logged-out, forbidden, not-installed, no-context or disconnected.
    state: str
    message: str | None = None


class FollowedContext:
    def __init__(
        self, kubeconfig: str | None, name: str | None, loop: asyncio.AbstractEventLoop
    ) -> None:
        self._kubeconfig, self._name = kubeconfig, name
        self._connected: LiveCluster | None = None
        self._last_whole: LiveCluster | None = None
        self._failure: BaseException | None = None
        self.asked = time.monotonic()
        self.task = asyncio.run_coroutine_threadsafe(self._run(), loop)

    def ask(self) -> tuple[Link, LiveCluster | None]:
        """Unless the link is live, the cluster is as it was last seen."""
        self.asked = time.monotonic()
        if connected := self._connected:
            if connected.ready:
                self._last_whole = connected
            if trouble := connected.watches.trouble():
                return _link_after(trouble), self._last_whole
            if connected.ready:
                return Link("live"), connected
        return _link_after(self._failure) if self._failure else Link("loading"), self._last_whole

    async def _run(self) -> NoReturn:
        pause = 0.5
        while True:
            try:
                await self._connect()
            except Exception as error:
                self._note(_cause(error))
            self._connected, failed = None, time.monotonic()
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
            # A login may open a window, which nobody wants while they are away.
            while self.asked < failed:
                await asyncio.sleep(0.2)

    def _note(self, error: BaseException) -> None:
        if str(error) != str(self._failure) and not isinstance(error, ApiError | NotInstalledError):
            unforeseen = None if isinstance(error, GpushareError) else error
            log.error("context %s: %s", self._name, inert(str(error)), exc_info=unforeseen)
        self._failure = error

    async def _connect(self) -> None:
        api = await Client.connect(self._kubeconfig, self._name, retries=COMMAND_RETRIES)
        async with api:
            installation, _ = await read_installation(api)
            self._connected = LiveCluster(api, installation)
            await self._connected.run()


class FollowedContexts:
    def __init__(self, kubeconfig: str | None) -> None:
        self._kubeconfig = kubeconfig
        self._followed: dict[str | None, FollowedContext] = {}
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def get(self, name: str | None) -> FollowedContext:
        for other, context in list(self._followed.items()):
            if other != name and time.monotonic() - context.asked > _KEPT_SECONDS:
                self._followed.pop(other).task.cancel()
        if name not in self._followed:
            self._followed[name] = FollowedContext(self._kubeconfig, name, self._loop)
        return self._followed[name]

    async def close(self) -> None:
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(_end_tasks(), self._loop))
        self._loop.call_soon_threadsafe(self._loop.stop)


async def _end_tasks() -> None:
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _cause(error: BaseException) -> BaseException:
    return _cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _link_after(error: BaseException) -> Link:
    if isinstance(error, NotInstalledError):
        return Link("not-installed", str(error))
    if isinstance(error, ApiError):
        if error.status == 403 and "cannot watch resource" in str(error):
            return Link("forbidden", f"{error}. {_UPGRADE}")
        return Link(_STATES.get(error.status, "disconnected"), advice(error))
    # What is wrong with a kubeconfig or a login may quote a secret.
    state = "logged-out" if isinstance(error, LoginError) else "disconnected"
    return Link(state, "The terminal in which `gpushare dashboard` runs says why.")
