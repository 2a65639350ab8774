"""Evictions, and events, which are queued so that a slow API server delays no health check."""

import asyncio
import contextlib
import logging

from gpushare.agent.events import News
from gpushare.agent.usage.overuse import Verdict
from gpushare.kube.client import ApiError, Client, pod_path
from gpushare.kube.events import Recorder, node_reference, pod_reference

log = logging.getLogger(__name__)


class Actions:
    def __init__(self, api: Client, node: str) -> None:
        self.evictions = 0
        self._api, self._node = api, node
        self._recorder = Recorder(api, "gpushare-agent")
        self._news: asyncio.Queue[News] = asyncio.Queue(maxsize=1000)

    def tell(self, news: News) -> None:
        if news.about is None:
            log.info("%s", news.message)
        with contextlib.suppress(asyncio.QueueFull):
            self._news.put_nowait(news)

    async def run(self) -> None:
        while True:
            news = await self._news.get()
            pod = news.about
            about = (
                pod_reference(pod.namespace, pod.name, pod.uid)
                if pod
                else node_reference(self._node)
            )
            await self._recorder.record(about, news.reason, news.message, news.kind)

    async def carry_out(self, verdict: Verdict) -> None:
        pod = verdict.tenant
        log.warning("%s %s/%s: %s", verdict.action, pod.namespace, pod.name, verdict.message)
        if verdict.action == "warn":
            self.tell(News("GPUMemoryOveruse", verdict.message, pod))
            return
        if await self.delete(News("GPUMemoryEvicted", f"evicted: {verdict.message}", pod)):
            self.evictions += 1

    async def delete(self, why: News) -> bool:
        """The pod that the news is about, which is then told."""
        pod = why.about
        assert pod
        # A deletion, not an Eviction: a disruption budget must not shelter the pod, and only a
        # deletion shows the admission policy which node the pod is on.
        options = {"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": pod.grace_seconds}
        try:
            await self._api.delete(pod_path(pod.namespace, pod.name), options)
        except ApiError as error:
            log.warning("cannot evict %s/%s: %s", pod.namespace, pod.name, error)
            return False
        self.tell(why)
        return True
