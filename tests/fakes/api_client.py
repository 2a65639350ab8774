"""One process's connection to the fake API server, on which requests can be late or lost."""

import asyncio
import contextlib
import math
import re
import time
from dataclasses import dataclass, field

import orjson

from gpushare.kube.client import ApiError, Client
from tests.fakes.api_server import selects

_TIMEOUT_SECONDS = 15
_LATENCY_SECONDS = 0.001
_NO_ANSWER = "the API server did not answer in time"


@dataclass
class SentRequest:
    # GET, POST, PUT, PATCH, DELETE or WATCH.
    verb: str
    path: str
    params: dict
    body: object = None
    answer_bytes: int = 0


@dataclass
class Fault:
    pattern: str
    times: float
    # Keeps the request from the server, until ``deliver`` or for ever. Its sender times out.
    lose: bool = False
    # The server acts, and the sender times out.
    lose_answer: bool = False
    # The server acts twice, as it can when etcd restarts, and answers for the second time.
    repeat: bool = False
    # The request takes so many seconds to arrive, even if its sender has timed out by then.
    delay: float = 0
    # The server refuses with this status. 200 ends a watch at once, without an error.
    status: int | None = None
    _lost: list = field(default_factory=list)

    def deliver(self):
        """The oldest lost request arrives after all. Raises what the server answers."""
        return self._lost.pop(0)()

    def end(self):
        self.times = 0


class FakeClient(Client):
    def __init__(self, server, namespace="gpushare-system"):
        self.server, self._namespace = server, namespace
        self.requests = []
        # How long each event of a watch takes to arrive.
        self.watch_lag = 0
        self._faults = []
        self._cuts = 0

    @property
    def namespace(self):
        return self._namespace

    def fault(self, pattern, times=math.inf, **what):
        """For the next requests whose "VERB PATH" the pattern finds. See ``Fault``."""
        self._faults.append(Fault(pattern, times, **what))
        return self._faults[-1]

    def silence_watches(self):
        """The open watches become half-open connections: no event, no end, no error."""
        self._cuts += 1

    def sent(self, pattern):
        return [r for r in self.requests if re.search(pattern, f"{r.verb} {r.path}")]

    async def get(self, path, **params):
        return await self._send(SentRequest("GET", path, params), self.server.get)

    async def create(self, path, body, **params):
        return await self._send(SentRequest("POST", path, params, body), self.server.create, body)

    async def replace(self, path, body, **params):
        return await self._send(SentRequest("PUT", path, params, body), self.server.replace, body)

    async def patch(self, path, body, kind="merge", **params):
        request = SentRequest("PATCH", path, params, body)
        return await self._send(request, self.server.patch, body, kind)

    async def delete(self, path, body=None, **params):
        return await self._send(SentRequest("DELETE", path, params, body), self.server.delete, body)

    async def lines(self, path, silence, **params):
        fault, cuts = self._note(SentRequest("WATCH", path, params)), self._cuts
        await asyncio.sleep(_LATENCY_SECONDS + fault.delay)
        if fault.status == 200:
            return
        if fault.status:
            raise ApiError(fault.status, "the API server refused")
        async with contextlib.aclosing(_watch(self.server, path, params)) as events:
            while True:
                try:
                    async with asyncio.timeout(silence):
                        event = await anext(events, None)
                        if fault.lose or fault.lose_answer or cuts != self._cuts:
                            await asyncio.Future()
                except TimeoutError:
                    raise ApiError(0, _NO_ANSWER) from None
                if event is None:
                    return
                if self.watch_lag:
                    await asyncio.sleep(self.watch_lag)
                yield orjson.dumps(event)

    def _note(self, request):
        self.requests.append(request)
        for fault in self._faults:
            if fault.times and re.search(fault.pattern, f"{request.verb} {request.path}"):
                fault.times -= 1
                return fault
        return Fault("", 0)

    async def _send(self, request, method, *arguments):
        def arrive():
            return method(request.path, *arguments, **request.params)

        def arrive_unheard():
            with contextlib.suppress(ApiError):
                arrive()

        fault = self._note(request)
        if fault.lose:
            fault._lost.append(arrive)
        elif fault.lose_answer or fault.delay >= _TIMEOUT_SECONDS:
            asyncio.get_running_loop().call_later(fault.delay, arrive_unheard)
        else:
            await asyncio.sleep(_LATENCY_SECONDS + fault.delay)
            if fault.status:
                raise ApiError(fault.status, "the API server refused")
            if fault.repeat:
                arrive()
            answer = arrive()
            request.answer_bytes = len(orjson.dumps(answer))
            return answer
        await asyncio.sleep(_TIMEOUT_SECONDS)
        raise ApiError(0, _NO_ANSWER)


async def _watch(server, path, params):
    kind, namespace, _, _ = server.resolve(path)
    start = int(params["resourceVersion"])
    if start < server.oldest_version:
        yield {"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}}
        return
    end = time.monotonic() + params.get("timeoutSeconds", 1800)
    bookmark = time.monotonic() + server.bookmark_seconds
    # Version 1 is the empty server.
    position, newest = start - 1, start
    while (now := time.monotonic()) < end:
        if position < len(server.history):
            change = server.history[position]
            position += 1
            if change.kind == kind:
                newest = change.version
                if event := _event(change, namespace, params):
                    yield event
        elif now >= bookmark:
            bookmark = now + server.bookmark_seconds
            # There is none while no object of the kind has changed since the watch began.
            if params.get("allowWatchBookmarks") and newest > start:
                yield {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": str(newest)}}}
        else:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(end, bookmark) - now):
                    await server.changed.wait()


def _event(change, namespace, params):
    """An object that leaves the selection is DELETED, in the last state that was selected."""
    was = selects(change.before, namespace, params)
    if selects(change.after, namespace, params):
        return {"type": "MODIFIED" if was else "ADDED", "object": change.after}
    if not was:
        return None
    metadata = change.before["metadata"] | {"resourceVersion": str(change.version)}
    return {"type": "DELETED", "object": change.before | {"metadata": metadata}}
