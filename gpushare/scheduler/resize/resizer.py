"""Books a pod's growth, and writes the new grant or the refusal.

As with a Binding, the answer names the version of the pod that it was made for. So a grown grant
stays booked until the watch brings a later version: that one has it, or else it can never land.
"""

import asyncio
import logging
from datetime import UTC, datetime
from typing import NoReturn

from gpushare.admission.request.resize import review_resize
from gpushare.kube.client import ApiError, Client, Json, pod_path
from gpushare.kube.events import Recorder, pod_reference
from gpushare.kube.feed import Feed
from gpushare.model import names
from gpushare.model.errors import UnreadableError
from gpushare.model.grant import Grant
from gpushare.model.pod import PodFacts
from gpushare.model.resize.ask import RESIZE_REFUSED, OpenResize, Resize
from gpushare.placement.refusal import Cause, Refusal
from gpushare.placement.resize.plan import plan_growth
from gpushare.scheduler.turns import Turns

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.1
_RETRY_SECONDS = 2.0
# What a policy or another webhook answers.
_DENIED = (400, 403, 422)


class Resizer:
    def __init__(self, api: Client, feed: Feed, turns: Turns, events: Recorder) -> None:
        self._api, self._feed, self._turns, self._events = api, feed, turns, events
        self._ledger = feed.ledger
        self._answered: set[OpenResize | None] = set()

    async def review(self, request: Json) -> Json:
        """The webhook. It makes trials, so it must run on the main loop."""

        def judge(pod: PodFacts, ask: Resize) -> Refusal | None:
            # Anyone may call this port, so only the ledger's own pod goes into a trial.
            known = self._ledger.pods.get(pod.uid) if self._feed.synced else None
            plan = self._plan(known, ask) if known and known.node else None
            return plan if isinstance(plan, Refusal) else None

        return review_resize(request, judge)

    async def run(self) -> NoReturn:
        asking, leadership = self._ledger.resizes.open, self._turns.leadership
        async with asyncio.TaskGroup() as sending:
            while True:
                await asyncio.sleep(_TICK_SECONDS)
                self._answered &= {pod.resize for pod in asking.values()}
                for uid in list(asking):
                    pod = asking.get(uid)
                    if pod and pod.resize not in self._answered and leadership.leading:
                        self._answered.add(pod.resize)
                        sending.create_task(self._send(pod, *self._decide(pod)))
                        await asyncio.sleep(0)

    def _plan(self, pod: PodFacts, ask: Resize) -> Grant | Refusal:
        return plan_growth(self._ledger, self._turns.patience, pod, ask.sizes, datetime.now(UTC))

    def _decide(self, pod: PodFacts) -> tuple[Resize, Grant | Refusal]:
        assert pod.resize
        try:
            ask = Resize.from_json(pod.resize.stored)
        except UnreadableError as error:
            return Resize((), {}), Refusal(Cause.REQUEST, str(error))
        # Room that has come free goes first to the pods that wait.
        self._turns.catch_up()
        if isinstance(plan := self._plan(pod, ask), Grant):
            self._ledger.grow(pod, plan)
        return ask, plan

    async def _send(self, pod: PodFacts, ask: Resize, answer: Grant | Refusal) -> None:
        assert pod.resize
        path = f"{pod_path(pod.namespace, pod.name)}/status"
        while True:
            change = {"resourceVersion": pod.resize.pod_version, "annotations": _told(ask, answer)}
            try:
                await self._api.patch(path, {"metadata": change})
                break
            except ApiError as error:
                if error.status in (404, 409):
                    return
                log.warning("the resize of %s/%s is unanswered: %s", pod.namespace, pod.name, error)
                if error.status in _DENIED and isinstance(answer, Grant):
                    answer = Refusal(Cause.REQUEST, f"the new grant was not accepted: {error}")
            await asyncio.sleep(_RETRY_SECONDS)
            if pod.resize not in self._answered:
                return
        if isinstance(answer, Refusal):
            about = pod_reference(pod.namespace, pod.name, pod.uid)
            await self._events.record(about, RESIZE_REFUSED, answer.message)


def _told(ask: Resize, answer: Grant | Refusal) -> dict[str, str | None]:
    """The change to the pod's annotations."""
    if isinstance(answer, Refusal):
        restored = {key: text or None for key, text in ask.before.items()}
        return {**restored, names.RESIZE: None, names.RESIZE_REFUSAL: answer.message}
    sizes = {k: v for k, v in answer.annotations().items() if k.startswith(names.MEMORY_PREFIX)}
    return {**sizes, names.RESIZE: None, names.GRANT: answer.to_json()}
