"""Room that is set aside for pods which the ledger has not yet seen bound.

A *hold* is a plan that nobody else has seen, so it simply runs out. A grant that has been *sent*
in a Binding may still land after any timeout, so it stays booked until its fate is known.
"""

import asyncio
import logging
import math
import time
from datetime import UTC, datetime
from typing import NoReturn

from gpushare.kube.client import ApiError, Client, pod_path
from gpushare.kube.feed import Feed
from gpushare.model.errors import GpushareError
from gpushare.model.grant import Grant
from gpushare.model.pod import PodFacts
from gpushare.placement.decide import plan_grant
from gpushare.placement.fairness.patience import Patience
from gpushare.placement.refusal import Refusal
from gpushare.scheduler.fencing import touch
from gpushare.scheduler.leadership import Leadership

log = logging.getLogger(__name__)

HOLD_SECONDS = 10.0
_SETTLE_AFTER_SECONDS = 10.0
_SWEEP_SECONDS = 0.5


class AlreadyGrantedError(GpushareError):
    pass


class Reservations:
    def __init__(self, api: Client, feed: Feed, leadership: Leadership, patience: Patience) -> None:
        self._api, self._feed, self._leadership = api, feed, leadership
        self._ledger, self._patience = feed.ledger, patience
        # When to ask after each sent grant, by pod UID.
        self._sent: dict[str, float] = {}

    def plan(self, pod: PodFacts, node: str, wanted: Grant | None = None) -> Grant | Refusal:
        """The wanted or held plan while it still fits, else a new one. It books nothing."""
        held = self._ledger.reservation(pod.uid)
        if wanted is None and held and held.node == node:
            wanted = held.grant
        with self._patience.yielding([pod]):
            return plan_grant(self._ledger, pod, node, datetime.now(UTC), wanted)

    def hold(self, pod: PodFacts, node: str, grant: Grant) -> None:
        if pod.uid not in self._sent:
            self._ledger.reserve(pod, node, grant, time.monotonic() + HOLD_SECONDS)

    def release_hold(self, uid: str) -> None:
        if uid not in self._sent and self._ledger.reservation(uid):
            self._ledger.release(uid)
            self._feed.changed.set()

    async def prepare(self, pod: PodFacts) -> None:
        """Returns while leading, with no earlier grant of this pod in flight. Or it raises."""
        if pod.uid in self._sent:
            await self._settle(pod.uid)
        await self._leadership.confirm()
        known = self._ledger.pods.get(pod.uid)
        if pod.uid in self._sent or (known and known.node):
            raise AlreadyGrantedError(f"pod {pod.namespace}/{pod.name} has a grant already")

    async def grant(self, pod: PodFacts, node: str, wanted: Grant | None = None) -> Grant | Refusal:
        """Books a grant, to be sent in a Binding that names a version of the pod read earlier."""
        await self.prepare(pod)
        grant = self.plan(pod, node, wanted)
        if isinstance(grant, Refusal):
            self.release_hold(pod.uid)
        else:
            self._ledger.reserve(pod, node, grant, math.inf)
            self._sent[pod.uid] = time.monotonic() + _SETTLE_AFTER_SECONDS
        return grant

    def take_back(self, uid: str, grant: Grant) -> None:
        """Its Binding is known not to have landed, so this grant is only a hold again."""
        booked = self._ledger.reservation(uid)
        # A later grant may have been sent while the answer was on its way.
        if booked is None or booked.grant is grant:
            self._sent.pop(uid, None)
            if booked:
                self.hold(booked.pod, booked.node, grant)

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            now = time.monotonic()
            if self._ledger.expire(now):
                self._feed.changed.set()
            self._sent = {
                uid: due for uid, due in self._sent.items() if self._ledger.reservation(uid)
            }
            for uid in [uid for uid, due in self._sent.items() if due <= now]:
                try:
                    await self._settle(uid)
                except ApiError as error:
                    log.warning("a grant stays booked until its pod can be read: %s", error)
                    break

    async def _settle(self, uid: str) -> None:
        booked = self._ledger.reservation(uid)
        if booked is None:
            self._sent.pop(uid, None)
            return
        due = self._sent.get(uid)
        if due is None:
            return
        self._sent[uid] = due = time.monotonic() + _SETTLE_AFTER_SECONDS
        # Another grant may have been sent for the pod while this one was being asked after.
        if await self._void(booked.pod) and self._sent.get(uid) == due:
            del self._sent[uid]
            self.release_hold(uid)

    async def _void(self, pod: PodFacts) -> bool:
        """Makes sure that no Binding sent so far can land. False if one has."""
        try:
            current = await self._api.get(pod_path(pod.namespace, pod.name))
            if current["metadata"]["uid"] != pod.uid:
                return True
            if current["spec"].get("nodeName"):
                return current["status"].get("phase") in ("Succeeded", "Failed")
            version = current["metadata"]["resourceVersion"]
            await touch(self._api, pod.namespace, pod.name, version=version)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            return error.status == 404
        return True
