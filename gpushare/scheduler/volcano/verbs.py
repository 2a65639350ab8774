"""Volcano's extender verbs. None books anything, and pods that ask for nothing pass at once."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol

from aiohttp import web

from gpushare.kube.client import Json
from gpushare.placement.refusal import Cause
from gpushare.scheduler.bodies import Handler, json_route
from gpushare.scheduler.leadership import NotLeadingError
from gpushare.scheduler.volcano import wire
from gpushare.scheduler.volcano.evictions import Evictions
from gpushare.scheduler.volcano.forwarding import FORWARDED
from gpushare.scheduler.volcano.planner import Planner

PORT = 8889
# A body holds every pod of its nodes, or of its gang.
_MOST_BYTES = 64 << 20
# Scores are added raw to those of Volcano's plugins, which give 0 to 100 for each point of weight.
_TOP_SCORE = 200
_ABSTAIN, _PERMIT = 0, 1
# Volcano's whole cycle waits for each answer, and asks again a second later.
_PATIENCE = 0.0


class Leader(Protocol):
    def is_for_the_leader(self, body: Json) -> bool: ...

    async def confirm(self, patience: float) -> None: ...

    async def post(self, scheme: str, port: int, path: str, body: Json) -> Json: ...


class Verbs:
    def __init__(self, planner: Planner, evictions: Evictions, leader: Leader) -> None:
        self._planner, self._evictions, self._leader = planner, evictions, leader

    def routes(self) -> dict[str, Handler]:
        verbs: dict[str, Callable[[Json], Awaitable[Json]]] = {
            "predicate": self.predicate,
            "jobReady": self.job_ready,
            "preemptable": partial(self.victims, "preemptable"),
            "reclaimable": partial(self.victims, "reclaimable"),
        }
        routes = {f"POST /{name}": json_route(verb, _MOST_BYTES) for name, verb in verbs.items()}
        prioritize = json_route(self.prioritize, _MOST_BYTES)

        async def prioritize_or_abstain(request: web.Request) -> web.StreamResponse:
            # After an error Volcano has no scores at all, and places nothing.
            response = await prioritize(request)
            return web.json_response({"nodeScore": {}}) if response.status == 413 else response

        return {**routes, "POST /prioritize": prioritize_or_abstain}

    async def predicate(self, body: Json) -> Json:
        with wire.reading():
            task, node = body["task"], body["node"]
            if not wire.asks(task):
                return {}
            pod, job = wire.read_task(task), str(task["Job"])
            view = wire.read_view(task, node, self._planner.known_pods)
            need = wire.need_in_queue(task)
        try:
            if (answer := await self._from_leader("predicate", body)) is not None:
                return answer
        except NotLeadingError as error:
            return wire.refuse_node(task, node, str(error), resolvable=False)
        now = time.monotonic()
        self._evictions.saw(pod, view, now)
        refusal = self._planner.predicate(pod, job, view, now)
        if refusal is None:
            return {}
        # Volcano counts equal messages, so one node's own figures are left out.
        message = refusal.message if refusal.cause in (Cause.QUOTA, Cause.QUEUE) else refusal.brief
        resolvable = refusal.resolvable or (
            refusal.cause == Cause.QUEUE and self._evictions.queue_is_full(pod, view, need)
        )
        return wire.refuse_node(task, node, message, resolvable=resolvable)

    async def prioritize(self, body: Json) -> Json:
        with wire.reading():
            if not wire.asks(body["task"]):
                return {"nodeScore": {}}
            pod = wire.read_task(body["task"])
            nodes = [str(node["Name"]) for node in body["nodes"] or ()]
        try:
            slim = body | {"nodes": [{"Name": name} for name in nodes]}
            if (answer := await self._from_leader("prioritize", slim)) is not None:
                return answer
        except NotLeadingError:
            return {"nodeScore": {}}
        ranking = self._planner.ranking(pod, nodes)
        scores = {node: _TOP_SCORE / rank for rank, node in enumerate(ranking, 1)}
        return {"nodeScore": {node: scores.get(node, 0) for node in nodes}}

    async def job_ready(self, body: Json) -> Json:
        with wire.reading():
            gang = wire.read_gang(body["job"])
        if not gang.placed:
            return {"status": True}
        try:
            if (answer := await self._from_leader("jobReady", body)) is not None:
                return answer
        except NotLeadingError:
            return {"status": False}
        return {"status": self._planner.gang_refusal(gang, time.monotonic()) is None}

    async def victims(self, verb: str, body: Json) -> Json:
        """To permit no victim is a veto."""
        with wire.reading():
            task, evictees = body["evictor"], body["evictees"]
            if not evictees or not wire.asks(task):
                return {"status": _ABSTAIN}
            pod, node = wire.read_task(task), str(evictees[0]["NodeName"])
            candidates = [wire.read_candidate(evictee) for evictee in evictees]
            need = wire.need_in_queue(task) if verb == "preemptable" else {}
        try:
            if (answer := await self._from_leader(verb, body)) is not None:
                return answer
        except NotLeadingError:
            return {"status": _PERMIT, "victims": []}
        chosen = self._evictions.victims(pod, node, candidates, need, time.monotonic())
        return {"status": _PERMIT, "victims": [e for e in evictees if e["UID"] in chosen]}

    async def _from_leader(self, verb: str, body: Json) -> Json | None:
        """None when this replica is the leader."""
        if self._leader.is_for_the_leader(body):
            return await self._leader.post("http", PORT, f"/{verb}", body | {FORWARDED: True})
        await self._leader.confirm(_PATIENCE)
        return None
