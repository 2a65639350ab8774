"""The page's files, and the two routes that it asks for JSON."""

import asyncio
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import orjson
from aiohttp import web

from gpushare.dashboard import access, views
from gpushare.dashboard.contexts import FollowedContexts, Link
from gpushare.dashboard.filters import PageFilter
from gpushare.dashboard.live import LiveCluster
from gpushare.kube.client import Json
from gpushare.model.errors import GpushareError

_STATIC = Path(__file__).with_name("static")
# Windows' registry may have other ideas, and a browser runs no module of another type.
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_NAME = "[a-z0-9](?:[-a-z0-9.]{0,251}[a-z0-9])?"
_MOST_ROWS = 2000
_LOADING_SECONDS = 0.5


class DashboardServer:
    """Without a kubeconfig, as in a pod, there are no contexts and ``first`` is None."""

    def __init__(self, kubeconfig: str | None, contexts: Sequence[str], first: str | None) -> None:
        self._names, self._first = contexts, first
        self._followed = FollowedContexts(kubeconfig)

    def application(self, port: int, key: str) -> web.Application:
        app = web.Application(middlewares=[access.guard(port, key)])
        app.on_response_prepare.append(access.add_headers)
        app.on_startup.append(self._start)
        app.on_cleanup.append(lambda _: self._followed.close())
        app.router.add_get("/api/view", self._view)
        app.router.add_get("/api/details", self._details)
        app.router.add_get("/", _file)
        for file in _STATIC.rglob("*.*"):
            if file.suffix in _TYPES:
                app.router.add_get(f"/{file.relative_to(_STATIC).as_posix()}", _file)
        return app

    async def _start(self, _: web.Application) -> None:
        """The cluster is read while the browser starts."""
        self._followed.get(self._first)

    async def _view(self, request: web.Request) -> web.Response:
        query = request.query
        if not re.fullmatch("[0-9]{1,9}", limit := query.get("limit", "50")):
            raise web.HTTPBadRequest(text="limit must be a whole number\n")
        name = query.get("context") or self._first
        link, cluster = await self._cluster(name)
        answer: Json = {"contexts": self._names, "context": name, "link": link}
        if cluster:
            answer |= _tab(cluster, query, min(int(limit), _MOST_ROWS))
        return _json(answer)

    async def _details(self, request: web.Request) -> web.Response:
        link, cluster = await self._cluster(request.query.get("context") or self._first)
        if not cluster:
            return _json({"link": link})
        picture, _ = cluster.look()
        if "node" in request.query:
            node = picture.nodes.get(request.query["node"])
            return _json(
                {"known": True, "node": node and views.node_view(PageFilter(picture), node)}
            )
        # Names go into a URL.
        named = re.fullmatch(f"({_NAME})/({_NAME})", request.query.get("pod", ""))
        if not named:
            return _json({"known": True})
        pod = picture.pods.get((named[1], named[2]))
        answer: Json = {"known": True, "pod": pod and views.pod_view(picture, pod)}
        if link.state == "live":
            try:
                told = await cluster.explain_pod(named[1], named[2])
                answer["told"] = told and views.explanation_view(told)
            except (GpushareError, TimeoutError):
                answer["known"] = bool(pod)
        return _json(answer)

    async def _cluster(self, name: str | None) -> tuple[Link, LiveCluster | None]:
        if name != self._first and name not in self._names:
            return Link("no-context"), None
        context, end = self._followed.get(name), time.monotonic() + _LOADING_SECONDS
        while context.ask()[0].state == "loading" and time.monotonic() < end:
            await asyncio.sleep(0.02)
        return context.ask()


def _tab(cluster: LiveCluster, query: Mapping[str, str], limit: int) -> Json:
    picture, summary = cluster.look()
    chosen = PageFilter(picture, *(query.get(key, "") for key in ("q", "team", "model", "only")))
    match query.get("tab"):
        case "teams":
            rows = {}
        case "queue":
            rows = views.queue_view(chosen, limit, cluster.reasons.of)
        case "pods":
            rows = views.pods_view(chosen, limit, query.get("sort", ""))
        case _:
            rows = views.gpus_view(chosen, limit, cluster.reasons.of)
    return {"summary": summary, "rows": rows}


async def _file(request: web.Request) -> web.Response:
    file = _STATIC / (request.path.lstrip("/") or "index.html")
    return web.Response(body=file.read_bytes(), content_type=_TYPES[file.suffix], charset="utf-8")


def _json(value: Json) -> web.Response:
    return web.Response(body=orjson.dumps(value), content_type="application/json")
