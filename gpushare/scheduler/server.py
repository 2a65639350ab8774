"""Puts the scheduler's parts together, and serves them until it is told to stop."""

import asyncio
import gc
import logging
import os
import signal
import socket
import ssl
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import AsyncExitStack
from datetime import timedelta
from functools import partial

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from gpushare.admission.routes import ROUTES
from gpushare.kube.ceilings import follow_ceilings
from gpushare.kube.client import Client, Json
from gpushare.kube.events import Recorder
from gpushare.kube.feed import Feed
from gpushare.kube.lease import Lease
from gpushare.kube.limit_ranges import follow_limit_ranges
from gpushare.kube.rejections import follow_refused
from gpushare.kube.tls import Tls
from gpushare.model import names
from gpushare.placement.fairness.patience import Patience
from gpushare.placement.ledger import Ledger
from gpushare.scheduler.bodies import Handler, json_route
from gpushare.scheduler.dra.support import ticket_jobs
from gpushare.scheduler.extender import Extender
from gpushare.scheduler.gangs import GangKeeper
from gpushare.scheduler.idle.keeper import IdleKeeper
from gpushare.scheduler.jobs import JobSupervisor
from gpushare.scheduler.leadership import Leadership
from gpushare.scheduler.metrics import Metrics
from gpushare.scheduler.preempting import Preemptor
from gpushare.scheduler.quota_status import keep_quota_status
from gpushare.scheduler.reclaiming import Reclaimer
from gpushare.scheduler.requeue import Waiting
from gpushare.scheduler.reservations import Reservations
from gpushare.scheduler.resize.resizer import Resizer
from gpushare.scheduler.reviews import review_route
from gpushare.scheduler.settings import SchedulerSettings
from gpushare.scheduler.turns import Turns
from gpushare.scheduler.urgent import on_this_loop, run_urgently
from gpushare.scheduler.volcano.support import VolcanoSupport
from gpushare.scheduler.volcano.verbs import PORT as VOLCANO_PORT
from gpushare.scheduler.volumes import VolumeWaits
from gpushare.scheduler.waking import Waker

log = logging.getLogger(__name__)

WEBHOOK_PORT = 8443
STATUS_PORT = 8080
EXTENDER_PORT = 8888
# The API server goes on calling for a moment after a pod has left the Service.
_DRAIN_SECONDS = 3


class Server:
    def __init__(self, api: Client, settings: SchedulerSettings) -> None:
        self._api, self._settings = api, settings
        self._stopping = asyncio.Event()
        self.ledger = ledger = Ledger(settings.placement)
        self.feed = Feed(ledger, api.namespace)
        self.tls = Tls(api, settings.cert_manager, timedelta(seconds=settings.certificate_seconds))
        host_name = socket.gethostname()
        pod_name = os.environ.get("GPUSHARE_POD_NAME", host_name)
        self.leadership = Leadership(api, Lease(api.namespace), self.feed, pod_name, host_name)
        events = Recorder(api, names.SCHEDULER)
        patience = Patience(ledger, settings.queue.patience_seconds)
        self.feed.pods.on_doubt = lambda pod: patience.kept.note(pod, time.time(), sure=False)
        self.reservations = Reservations(api, self.feed, self.leadership, patience)
        self.preemptor = Preemptor(api, ledger, self.reservations, events, patience)
        self.waiting = Waiting(api, self.feed, self.leadership, events)
        self.waker = Waker(api, ledger)
        self.turns = Turns(
            ledger,
            self.leadership,
            self.reservations,
            self.preemptor,
            self.waiting,
            self.waker,
            patience,
        )
        self.resizer = Resizer(api, self.feed, self.turns, events)
        self.metrics = Metrics(ledger, self.leadership, self.waiting)
        self.volumes = VolumeWaits(api, ledger, self.reservations, self.turns.accept)
        self.extender = Extender(
            api,
            ledger,
            self.reservations,
            self.preemptor,
            self.waiting,
            self.turns,
            self.volumes,
            self.metrics,
        )
        self.volcano = None
        if settings.admission.volcano:
            self.volcano = VolcanoSupport(
                api,
                ledger,
                settings.admission,
                self.leadership,
                self.reservations,
                self.tls,
                self.metrics,
                WEBHOOK_PORT,
            )

    async def run(self, connect: Callable[[], Awaitable[Client]] = Client.connect) -> None:
        """If any part dies, so does the process: a restart is safe, and half a scheduler is not."""
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stopping.set)
        async with AsyncExitStack() as listeners, asyncio.TaskGroup() as group:
            # Whoever reaches this port can bind pods, so only our own pod may.
            await self._listen(listeners, self.extender_routes(), EXTENDER_PORT, "127.0.0.1")
            if self.volcano:
                await self._listen(listeners, self.volcano.verbs.routes(), VOLCANO_PORT)
            urgent = self._serve_urgent(connect, self._status_routes(), self.webhook_routes())
            tasks = [group.create_task(job) for job in (*self.jobs(), run_urgently(urgent))]
            log.info("serving")
            await self._stopping.wait()
            await asyncio.sleep(_DRAIN_SECONDS)
            for task in tasks:
                task.cancel()

    async def _serve_urgent(
        self,
        connect: Callable[[], Awaitable[Client]],
        status: Mapping[str, Handler],
        webhooks: Mapping[str, Handler],
    ) -> None:
        """This may run in the middle of a decision, so none of it may change the ledger."""
        async with AsyncExitStack() as listeners, await connect() as api:
            await self._listen(listeners, webhooks, WEBHOOK_PORT, tls=self.tls.server)
            await self._listen(listeners, status, STATUS_PORT)
            await self.leadership.lease.run(api)

    def jobs(self) -> list[Coroutine[None, None, None]]:
        """All that runs beside the routes and the Lease."""
        reclaimer = Reclaimer(self.ledger, self.turns, self.preemptor, self.waiting, self.waker)
        return [
            self.feed.run(self._api),
            follow_limit_ranges(self._api, self.ledger),
            follow_refused(self._api, self.turns.patience.kept.note),
            *follow_ceilings(self._api, self.ledger),
            self.tls.run(),
            self.leadership.run(),
            self.reservations.run(),
            self.volumes.run(),
            self.preemptor.run(),
            self.waiting.run(),
            self.waker.run(),
            self.turns.run(),
            self.resizer.run(),
            reclaimer.run(),
            IdleKeeper(
                self._api, self.ledger, self.turns, self.preemptor, reclaimer, self.waker
            ).run(),
            GangKeeper(self._api, self.ledger, self.leadership, self.turns, self.preemptor).run(),
            JobSupervisor(self._api, self.ledger).run(),
            keep_quota_status(self._api, self.ledger, self.leadership),
            *ticket_jobs(self._api, self.ledger, self.leadership, self._settings),
            *([self.volcano.run()] if self.volcano else []),
        ]

    def extender_routes(self) -> dict[str, Handler]:
        extender = self.extender
        verbs = (extender.filter, extender.prioritize, extender.preempt, extender.bind)
        return {f"POST /{verb.__name__}": json_route(verb) for verb in verbs}

    def webhook_routes(self) -> dict[str, Handler]:
        async def decide(path: str, request: Json) -> Json:
            return ROUTES[path](request, self._settings.admission, self.ledger)

        routes = {f"POST {path}": review_route(partial(decide, path)) for path in ROUTES}
        routes["POST /mutate/resizes"] = review_route(on_this_loop(self.resizer.review))
        return routes | (self.volcano.webhook_routes() if self.volcano else {})

    def _status_routes(self) -> dict[str, Handler]:
        async def alive(_: web.Request) -> web.Response:
            return web.Response(text="ok\n")

        async def ready(_: web.Request) -> web.Response:
            obstacle = self._not_ready()
            return web.Response(text=f"{obstacle or 'ok'}\n", status=503 if obstacle else 200)

        @on_this_loop
        async def scrape() -> bytes:
            return generate_latest(self.metrics.registry)

        async def metrics(_: web.Request) -> web.Response:
            return web.Response(body=await scrape(), headers={"Content-Type": CONTENT_TYPE_LATEST})

        return {"GET /healthz": alive, "GET /readyz": ready, "GET /metrics": metrics}

    def _not_ready(self) -> str | None:
        if self._stopping.is_set():
            return "stopping"
        if not self.tls.ready:
            return "the webhook has no certificate that the API server trusts"
        return None if self.feed.synced else "the ledger is not in step with the cluster"

    async def _listen(
        self,
        listeners: AsyncExitStack,
        routes: Mapping[str, Handler],
        port: int,
        host: str | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        @web.middleware
        async def close_when_stopping(request: web.Request, handler: Handler) -> web.StreamResponse:
            response = await handler(request)
            if self._stopping.is_set():
                response.force_close()
            return response

        app = web.Application(middlewares=[close_when_stopping])
        for route, handler in routes.items():
            method, path = route.split()
            app.router.add_route(method, path, handler)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=2, auto_decompress=False)
        await runner.setup()
        listeners.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, host, port, ssl_context=tls).start()


async def serve(settings: SchedulerSettings) -> None:
    async with await Client.connect() as api:
        # Decoded JSON is many short-lived objects with no cycles, which need no collector.
        gc.freeze()
        gc.set_threshold(50_000)
        await Server(api, settings).run()
