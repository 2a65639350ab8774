"""The fake API server over HTTP, with watches and the agents' metrics, for whole processes."""

import asyncio
import threading
from contextlib import contextmanager, suppress

import orjson
from aiohttp import web

from gpushare.kube.client import ApiError
from tests.fakes.api_client import FakeClient
from tests.fakes.api_server import FakeApiServer


class HttpApi:
    """Its store belongs to its own thread, so the methods that write are called there."""

    def __init__(self, store, loop):
        self.store, self._loop = store, loop
        self.url = None
        # By agent pod's name.
        self.metrics = {}
        # Any of get, list and watch.
        self.forbidden = set()
        self.accepts_credentials = True
        # As (verb, path). A list's later pages are left out.
        self.requests = []
        self._down = False
        self._watches = set()

    def create(self, path, body):
        return self._call(self.store.create, path, body)

    def patch(self, path, body):
        return self._call(self.store.patch, path, body)

    def delete(self, path):
        return self._call(self.store.delete, path, {"gracePeriodSeconds": 0})

    @property
    def watching(self):
        return bool(self._watches)

    def end_watches(self):
        self._call(lambda: [transport.abort() for transport in self._watches])

    @contextmanager
    def down(self):
        self._down = True
        self.end_watches()
        try:
            yield
        finally:
            self._down = False

    def _call(self, function, *arguments):
        async def call():
            return function(*arguments)

        return asyncio.run_coroutine_threadsafe(call(), self._loop).result()

    async def _answer(self, request):
        if self._down:
            request.transport.abort()
            return web.Response()
        path, params = request.path, dict(request.query)
        try:
            if not self.accepts_credentials:
                raise ApiError(401, "Unauthorized")
            kind, _, name, part = self.store.resolve(path.removesuffix("/metrics"))
            verb = "watch" if "watch" in params else "get" if name else "list"
            if "continue" not in params:
                self.requests.append((verb, path))
            if verb in self.forbidden:
                denial = f'User "ada" cannot {verb} resource "{kind}" at the cluster scope'
                raise ApiError(403, f"{kind} is forbidden: {denial}")
            if verb == "watch":
                return await self._watch(request, params)
            if part != "proxy":
                return web.Response(body=orjson.dumps(self.store.get(path, **params)))
            if (metrics := self.metrics.get(name.partition(":")[0])) is None:
                raise ApiError(503, "error trying to reach service: connection refused")
            return web.Response(text=metrics)
        except ApiError as error:
            return web.json_response({"message": str(error)}, status=error.status)

    async def _watch(self, request, params):
        response, transport = web.StreamResponse(), request.transport
        params["timeoutSeconds"] = int(params["timeoutSeconds"])
        self._watches.add(transport)
        try:
            with suppress(ConnectionError):
                await response.prepare(request)
                async for line in FakeClient(self.store).lines(request.path, None, **params):
                    await response.write(line + b"\n")
        finally:
            self._watches.discard(transport)
        return response


@contextmanager
def serving(store=None):
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    api = HttpApi(store or FakeApiServer(), loop)

    async def start():
        server = web.Server(api._answer, handler_cancellation=True, access_log=None)
        runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        api.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        return runner

    thread.start()
    runner = asyncio.run_coroutine_threadsafe(start(), loop).result()
    try:
        yield api
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
