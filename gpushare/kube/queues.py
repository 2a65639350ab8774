"""Feeds a queue book from Volcano's Queues and PodGroups. Without Volcano there are none."""

import asyncio
import logging

from gpushare.kube.client import ApiError, Client, Json
from gpushare.kube.watch import Follow, follow
from gpushare.model.queue import read_pod_group, read_queue
from gpushare.placement.ledger import Ledger
from gpushare.placement.queues import QueueBook

log = logging.getLogger(__name__)

QUEUES = "/apis/scheduling.volcano.sh/v1beta1/queues"
POD_GROUPS = "/apis/scheduling.volcano.sh/v1beta1/podgroups"


class _Sink:
    """Takes both kinds. A Queue is the one that has no namespace."""

    def __init__(self, book: QueueBook) -> None:
        self._book = book
        self._keys: dict[str, tuple[str, str]] = {}
        self._uids: dict[tuple[str, str], str] = {}
        self.current = False

    def put(self, resource: Json) -> None:
        metadata = resource["metadata"]
        key = metadata.get("namespace", ""), metadata["name"]
        self._keys[metadata["uid"]], self._uids[key] = key, metadata["uid"]
        if key[0]:
            self._book.set_group(read_pod_group(resource))
            return
        queue = read_queue(resource)
        if queue.problem and queue != self._book.queues.get(queue.name):
            log.warning("queue %s is withheld: %s", queue.name, queue.problem)
        self._book.set_queue(queue)

    def drop(self, uid: str, name: str) -> None:
        key = self._keys.pop(uid, None)
        # After a fresh list, the name may already belong to a new object.
        if key is None or self._uids.get(key) != uid:
            return
        del self._uids[key]
        if key[0]:
            self._book.remove_group(*key)
        else:
            self._book.remove_queue(name)

    def synced(self, current: bool) -> None:
        self.current = current


class QueueFeed:
    def __init__(self, book: QueueBook) -> None:
        self._sinks = {path: _Sink(book) for path in (QUEUES, POD_GROUPS)}

    @property
    def synced(self) -> bool:
        return all(sink.current for sink in self._sinks.values())

    async def run(self, api: Client, follow: Follow = follow) -> None:
        async with asyncio.TaskGroup() as tasks:
            for path, sink in self._sinks.items():
                tasks.create_task(follow(api, path, sink))


async def read_queues(api: Client, ledger: Ledger) -> None:
    """Gives the ledger the queues and groups as of now."""
    for path in (QUEUES, POD_GROUPS):
        sink = _Sink(ledger.queues)
        try:
            for resource in await api.list(path):
                sink.put(resource)
        except ApiError as error:
            if error.status != 404:
                raise
