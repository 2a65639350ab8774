"""Keeps a sink equal to a collection, through silence, restarts and expired versions."""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Coroutine
from contextlib import aclosing
from typing import Any, NoReturn, Protocol

import orjson

from gpushare.kube.client import ApiError, Client, Json
from gpushare.kube.decoding import decode

log = logging.getLogger(__name__)

# The server ends a short watch after this long, so a longer silence is a dead connection.
WATCH_SECONDS = 15
_GRACE_SECONDS = 5
# A long watch lasts for one to two times this, so that a cluster's agents do not keep in step.
_LONG_WATCH_SECONDS = 300
# The server sends a bookmark each minute, if any object of the kind has changed.
_LONG_SILENCE_SECONDS = 75
_SHORTEST_WATCH_SECONDS = 1
_LONGEST_PAUSE = 2.0
# A pod may be 100 kB as text, and ten times that while it is decoded.
_PAGE = 100


class Sink(Protocol):
    def put(self, resource: Any) -> None:
        """Each sink states the type of its own collection."""

    def drop(self, uid: str, name: str) -> None: ...

    def synced(self, current: bool) -> None:
        """Whether the sink is known to hold the whole collection."""


class Mirror:
    """A sink that keeps the objects of a small collection."""

    def __init__(self, changed: asyncio.Event | None = None) -> None:
        self.objects: dict[str, Json] = {}
        self.changed = changed or asyncio.Event()
        self.current = False

    def put(self, resource: Json) -> None:
        self.objects[resource["metadata"]["uid"]] = resource
        self.changed.set()

    def drop(self, uid: str, name: str) -> None:
        self.objects.pop(uid, None)
        self.changed.set()

    def synced(self, current: bool) -> None:
        if current != self.current:
            self.current = current
            self.changed.set()


async def follow(
    api: Client, path: str, sink: Sink, required: bool = False, /, **params: str | int
) -> NoReturn:
    """Runs until cancelled. Unless it is required, a kind that is not installed counts as empty."""
    await _Follower(api, path, sink, params, required=required, long=False).run()


# Takes the arguments of ``follow``.
Follow = Callable[..., Coroutine[Any, Any, NoReturn]]


async def follow_reporting(
    on_error: Callable[[ApiError], None],
    api: Client,
    path: str,
    sink: Sink,
    required: bool = False,
    /,
    **params: str | int,
) -> NoReturn:
    """As ``follow``, for a caller that shows each failure. It ends if ``on_error`` raises."""
    await _Follower(api, path, sink, params, required=required, long=False, on_error=on_error).run()


async def follow_with_long_watches(
    api: Client, path: str, sink: Sink, /, **params: str | int
) -> NoReturn:
    """For what every node watches: fewer requests, but a dead connection is noticed later."""
    await _Follower(api, path, sink, params, required=False, long=True).run()


async def list_into(
    api: Client, path: str, put: Callable[[Any], object], /, **params: str | int
) -> str:
    """Holds one small page at a time. Returns the version of the list."""
    async for page in api.pages(path, limit=_PAGE, **params):
        for resource in page.pop("items") or ():
            put(resource)
        version: str = page["metadata"]["resourceVersion"]
    return version


class _Follower:
    def __init__(
        self,
        api: Client,
        path: str,
        sink: Sink,
        params: dict[str, str | int],
        *,
        required: bool,
        long: bool,
        on_error: Callable[[ApiError], None] = lambda _: None,
    ) -> None:
        self._api, self._path, self._sink, self._params = api, path, sink, params
        self._required, self._long, self._on_error = required, long, on_error
        self._names: dict[str, str] = {}
        self._version: str | None = None
        self._last_heard = 0.0

    async def run(self) -> NoReturn:
        pause = 0.0
        while True:
            try:
                if self._version is None:
                    await self._list()
                elif pause:
                    # A quiet watch gives no sign that the server is back.
                    await self._api.get(self._path, limit=1, **self._params)
                self._sink.synced(True)
                if self._long:
                    await self._watch_long()
                else:
                    await self._watch_short()
                pause = 0.0
            except ApiError as error:
                pause = min(pause * 2 + 0.1, _LONGEST_PAUSE)
                self._recover(error)
                await asyncio.sleep(5 if error.status == 404 else pause * random.uniform(0.5, 1))

    def _recover(self, error: ApiError) -> None:
        absent = error.status == 404 and not self._required
        if absent:
            self._drop_all_but(set())
        else:
            log.warning("watch of %s: %s", self._path, error)
            self._on_error(error)
        self._sink.synced(absent)
        # 504 is a version that the server has not reached, as after restoring etcd.
        if error.status in (404, 410, 504):
            self._version = None

    async def _list(self) -> None:
        seen: set[str] = set()
        version = await list_into(
            self._api, self._path, lambda resource: seen.add(self._put(resource)), **self._params
        )
        self._drop_all_but(seen)
        self._version = version

    async def _watch_short(self) -> None:
        await self._watch(WATCH_SECONDS, WATCH_SECONDS + _GRACE_SECONDS)

    async def _watch_long(self) -> None:
        seconds = random.randint(_LONG_WATCH_SECONDS, 2 * _LONG_WATCH_SECONDS)
        try:
            await self._watch(seconds, _LONG_SILENCE_SECONDS)
        except ApiError as error:
            if error.status or time.monotonic() - self._last_heard < _LONG_SILENCE_SECONDS:
                raise
            # The cluster is quiet or the connection is dead. Only a live server ends a short watch.
            await self._watch_short()

    async def _watch(self, seconds: int, silence: float) -> None:
        self._last_heard = began = time.monotonic()
        lines = self._api.lines(
            self._path,
            silence,
            watch="true",
            allowWatchBookmarks="true",
            resourceVersion=self._version or "",
            timeoutSeconds=seconds,
            **self._params,
        )
        async with aclosing(lines):
            async for line in lines:
                self._last_heard = time.monotonic()
                try:
                    event = decode(line)
                except orjson.JSONDecodeError:
                    raise ApiError(0, "it ended in the middle of an event") from None
                self._apply(event["type"], event["object"])
        if time.monotonic() - began < _SHORTEST_WATCH_SECONDS:
            raise ApiError(0, "it ended as soon as it began")

    def _apply(self, change: str, resource: Json) -> None:
        if change == "ERROR":
            # A 410 arrives this way, inside an HTTP 200.
            raise ApiError(resource.get("code", 0), resource.get("message", "watch failed"))
        metadata = resource["metadata"]
        if change == "DELETED":
            self._names.pop(metadata["uid"], None)
            self._sink.drop(metadata["uid"], metadata["name"])
        elif change != "BOOKMARK":
            self._put(resource)
        self._version = metadata["resourceVersion"]

    def _put(self, resource: Json) -> str:
        uid: str = resource["metadata"]["uid"]
        self._names[uid] = resource["metadata"]["name"]
        self._sink.put(resource)
        return uid

    def _drop_all_but(self, kept: set[str]) -> None:
        for uid in self._names.keys() - kept:
            self._sink.drop(uid, self._names.pop(uid))
