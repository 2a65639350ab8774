"""Kubernetes events. They are advice, so a failure to write one is only logged."""

import logging
import time
from datetime import UTC, datetime
from typing import Literal

from gpushare.kube.client import ApiError, Client, Json
from gpushare.model.wording import inert

log = logging.getLogger(__name__)

_REPEAT_SECONDS = 600
_LONGEST_MESSAGE = 1024


def pod_reference(namespace: str, name: str, uid: str) -> Json:
    return {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": uid}


def node_reference(name: str) -> Json:
    # `kubectl describe node` looks for events whose UID is the node's name.
    return {"apiVersion": "v1", "kind": "Node", "name": name, "uid": name}


class Recorder:
    """Needs the right to create core events. It drops what only repeats an object's last event."""

    def __init__(
        self, api: Client, component: str, repeat_seconds: float = _REPEAT_SECONDS
    ) -> None:
        self._api, self._component, self._repeat_seconds = api, component, repeat_seconds
        self._last: dict[str, tuple[float, str, str]] = {}

    async def record(
        self,
        about: Json,
        reason: str,
        message: str,
        kind: Literal["Normal", "Warning"] = "Warning",
    ) -> bool:
        """False if the event was lost."""
        now = time.monotonic()
        self._forget_before(now - self._repeat_seconds)
        uid = about["uid"]
        if uid in self._last and self._last[uid][1:] == (reason, message):
            return True
        self._last.pop(uid, None)
        self._last[uid] = (now, reason, message)
        stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        event = {
            "metadata": {"generateName": f"{about['name'][:200].rstrip('.-')}-"},
            "involvedObject": about,
            "type": kind,
            "reason": reason,
            "message": inert(message[:_LONGEST_MESSAGE]),
            "source": {"component": self._component},
            "firstTimestamp": stamp,
            "lastTimestamp": stamp,
            "count": 1,
        }
        namespace = about.get("namespace", "default")
        try:
            await self._api.create(f"/api/v1/namespaces/{namespace}/events", event)
        except ApiError as error:
            self._last.pop(uid, None)
            log.warning("event %s about %s was lost: %s", reason, about["name"], error)
            return False
        return True

    def _forget_before(self, moment: float) -> None:
        while self._last:
            uid, (when, _, _) = next(iter(self._last.items()))
            if when >= moment:
                return
            del self._last[uid]
