"""Stays connected to the kubeconfig's contexts that are being looked at.

They are followed in a thread of their own, since a picture or a dry run of a large cluster takes
about a second, and typing in the page must not wait for that.
"""

import asyncio
import logging
import threading
import time
from dataclasses import dataclass, replace
from typing import NoReturn

from gpushare.dashboard.live import LiveCluster
from gpushare.dashboard.login import PatientLogin
from gpushare.kube.client import COMMAND_RETRIES, ApiError, Client
from gpushare.kube.exec_plugin import LoginError
from gpushare.kube.survey import NotInstalledError, advice, read_installation
from gpushare.kube.watch import WATCH_SECONDS
from gpushare.model.errors import GpushareError
from gpushare.model.wording import inert

log = logging.getLogger(__name__)

_SHORTEST_PAUSE = 0.5
_LONGEST_PAUSE = 10
# Each try runs the credential plugin, which may prompt or open a window.
_LONGEST_LOGIN_PAUSE = 60
# A context that was left stays ready for so long.
_KEPT_SECONDS = 120
# And one that no page has asked for, as behind other tabs, for so long.
_WATCHED_SECONDS = 1800
# A watch may stall without failing: on a busy server's Retry-After, or while a laptop sleeps.
_OVERDUE_SECONDS = WATCH_SECONDS + 10
_STATES = {401: "logged-out", 403: "forbidden"}
_UPGRADE = "An administrator can upgrade the chart, whose role gpushare-user then allows it"


@dataclass(frozen=True, slots=True)
class Link:
    # loading, live, logging-in, logged-out, forbidden, not-installed, no-context or disconnected.
    state: str
    message: str | None = None


class FollowedContext:
    def __init__(
        self, kubeconfig: str | None, name: str | None, loop: asyncio.AbstractEventLoop
    ) -> None:
        self._kubeconfig, self._name = kubeconfig, name
        self._connected: LiveCluster | None = None
        self._last_whole: LiveCluster | None = None
        self._login: PatientLogin | None = None
        self._failure: BaseException | None = None
        self.asked = time.monotonic()
        self.task = asyncio.run_coroutine_threadsafe(self._run(), loop)

    def ask(self) -> tuple[Link, LiveCluster | None]:
        """Unless the link is live, the cluster is as it was last seen."""
        self.asked = time.monotonic()
        connected = self._connected
        if connected and connected.ready:
            self._last_whole = connected
            connected.look()
        return self._link(connected), self._last_whole

    def _link(self, connected: LiveCluster | None) -> Link:
        login = self._login
        if login and login.prompts:
            return Link("logging-in")
        if not (login and connected):
            return _link_after(self._failure) if self._failure else Link("loading")
        if trouble := connected.watches.trouble():
            return _link_after(trouble)
        if time.time() - max(connected.watches.heard, login.answered) > _OVERDUE_SECONDS:
            return Link("disconnected", f"It has not answered for over {_OVERDUE_SECONDS} seconds.")
        return Link("live" if connected.current else "loading")

    async def _run(self) -> NoReturn:
        pause = _SHORTEST_PAUSE
        while True:
            began = time.monotonic()
            try:
                async with asyncio.TaskGroup() as tasks:
                    following = tasks.create_task(self._follow())
                    while time.monotonic() - self.asked < _WATCHED_SECONDS:
                        await asyncio.sleep(0.2)
                    following.cancel()
                self._failure = None
            except Exception as error:
                self._note(_cause(error))
            worked, self._connected, ended = self._connected, None, time.monotonic()
            if worked and ended - began > _KEPT_SECONDS:
                pause = _SHORTEST_PAUSE
            await asyncio.sleep(pause)
            no_login = isinstance(self._failure, LoginError)
            pause = min(2 * pause, _LONGEST_LOGIN_PAUSE if no_login else _LONGEST_PAUSE)
            # A login may open a window, which nobody wants while they are away.
            while self.asked < ended:
                await asyncio.sleep(0.2)

    def _note(self, error: BaseException) -> None:
        if str(error) != str(self._failure) and not isinstance(error, ApiError | NotInstalledError):
            unforeseen = None if isinstance(error, GpushareError) else error
            log.error("context %s: %s", self._name, inert(str(error)), exc_info=unforeseen)
        self._failure = error

    async def _follow(self) -> None:
        api = await Client.connect(self._kubeconfig, self._name, retries=COMMAND_RETRIES)
        self._login = login = PatientLogin(api.credentials.authorization)
        api.credentials = replace(api.credentials, authorization=login.authorization)
        async with api:
            try:
                installation, _ = await read_installation(api)
                self._connected = LiveCluster(api, installation)
                await self._connected.run()
            finally:
                self._login = None
                login.cancel()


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
