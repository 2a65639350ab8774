"""Notices a node whose kubelet fails pods because it has lost the agent.

The kubelet reports a dead agent seconds late, and later still while it is busy failing pods. Each
failed pod frees its room for the next, so the node would use up every pod that waits.
"""

import asyncio
import contextlib
from collections.abc import Callable
from datetime import datetime
from typing import Any, NoReturn

from gpushare.kube.client import ApiError, Client, pod_path
from gpushare.kube.watch import follow
from gpushare.model import names
from gpushare.model.objects import Pod
from gpushare.model.pod import PodFacts, read_pod

# By then the agent's own pod tells whether it is ready.
CLOSED_SECONDS = 5.0


def lacked_plugin(pod: Pod) -> bool:
    """Other refusals may be the pod's own fault, and one pod must not keep a node closed."""
    status = pod.get("status") or {}
    lost = f"cannot allocate unhealthy devices {names.DOMAIN}/"
    return status.get("reason") == "UnexpectedAdmissionError" and lost in status.get("message", "")


def failed_at(pod: Pod) -> float:
    """A refusal has no time of its own, but the kubelet's write of it has."""
    metadata, status = pod["metadata"], pod.get("status") or {}
    writes: Any = metadata.get("managedFields") or ()
    times = [
        metadata["creationTimestamp"],
        *(write.get("time") for write in writes if write.get("manager") == "kubelet"),
        *(condition.get("lastTransitionTime") for condition in status.get("conditions") or ()),
    ]
    return datetime.fromisoformat(max(filter(None, times))).timestamp()


class _FailedPods:
    def __init__(self, note: Callable[[PodFacts, float], None]) -> None:
        self._note = note

    def put(self, resource: Pod) -> None:
        if lacked_plugin(resource):
            self._note(read_pod(resource), failed_at(resource))

    def drop(self, uid: str, name: str) -> None:
        """A StatefulSet deletes its failed pod in order to replace it."""

    def synced(self, current: bool) -> None:
        """Nothing waits for this."""


async def follow_refused(api: Client, note: Callable[[PodFacts, float], None]) -> NoReturn:
    """Tells of each pod that was failed for want of the agent, and when, also before the start."""
    await follow(api, "/api/v1/pods", _FailedPods(note), fieldSelector="status.phase=Failed")


class Rejections:
    """``on_change`` gets each node that enters or leaves ``closed``."""

    def __init__(self, on_change: Callable[[str], None]) -> None:
        self._on_change = on_change
        self._suspects: asyncio.Queue[PodFacts] = asyncio.Queue()
        self.closed: set[str] = set()

    def suspect(self, pod: PodFacts) -> None:
        """For a granted pod that ended before it started. The watch does not say why."""
        self._suspects.put_nowait(pod)

    async def follow(self, api: Client) -> NoReturn:
        while True:
            pod = await self._suspects.get()
            if pod.node and pod.node not in self.closed:
                with contextlib.suppress(ApiError):
                    if lacked_plugin(await api.get(pod_path(pod.namespace, pod.name))):
                        self._close(pod.node)

    def _close(self, node: str) -> None:
        self.closed.add(node)
        self._on_change(node)
        asyncio.get_running_loop().call_later(CLOSED_SECONDS, self._open, node)

    def _open(self, node: str) -> None:
        self.closed.remove(node)
        self._on_change(node)
