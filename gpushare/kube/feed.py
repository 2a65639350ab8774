"""Feeds a ledger from the cluster's objects, for every reader."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from gpushare.kube.client import Client
from gpushare.kube.rejections import Rejections
from gpushare.kube.watch import Follow, follow, list_into
from gpushare.model import names
from gpushare.model.node import NodeFacts, read_namespace, read_node
from gpushare.model.objects import KubeObject, Pod
from gpushare.model.pod import UNFINISHED, PodFacts, read_pod
from gpushare.model.pool import read_pool
from gpushare.model.quota import read_quota
from gpushare.placement.ledger import Ledger
from gpushare.placement.pauses import pause

log = logging.getLogger(__name__)

PODS = "/api/v1/pods"
QUOTAS = f"/apis/{names.API_VERSION}/gpuquotas"
POOLS = f"/apis/{names.API_VERSION}/gpupools"

T = TypeVar("T")
# Gets each object, after its collection's path, for what the ledger does not keep.
Observer = Callable[[str, Any], None]


@dataclass
class _Named(Generic[T]):
    """Cluster-scoped objects, which the ledger knows by name."""

    read: Callable[[Any], T]
    store: Callable[[T], object]
    remove: Callable[[str], object]
    on_change: Callable[[], None]
    current: bool = False
    _known: dict[str, tuple[str, T]] = field(default_factory=dict)

    def put(self, resource: KubeObject) -> None:
        name, entry = (
            resource["metadata"]["name"],
            (resource["metadata"]["uid"], self.read(resource)),
        )
        # Most node updates are heartbeats.
        if self._known.get(name) != entry:
            self._known[name] = entry
            if problem := getattr(entry[1], "problem", None):
                log.warning("%s is withheld: %s", name, problem)
            self.store(entry[1])
            self.on_change()

    def drop(self, uid: str, name: str) -> None:
        # After a fresh list, the name may already belong to a new object.
        if name in self._known and self._known[name][0] == uid:
            del self._known[name]
            self.remove(name)
            self.on_change()

    def synced(self, current: bool) -> None:
        self.current = current


class _Pods:
    def __init__(
        self, ledger: Ledger, namespace: str | None, on_change: Callable[[], None]
    ) -> None:
        self._ledger, self._namespace, self._on_change = ledger, namespace, on_change
        self._agents: dict[str, dict[str, bool]] = {}
        # Granted pods that their kubelet has not taken yet.
        self._unstarted: set[str] = set()
        # Granted pods whose node has been closed under them, as by a reboot.
        self._exposed: set[str] = set()
        # Told of a pod that has ended by itself, and that its kubelet may have refused.
        self.on_doubt: Callable[[PodFacts], None] = lambda _: None
        self.rejections = Rejections(self._judge_agents)
        self.current = False
        self.awaited: dict[str, asyncio.Event] = {}

    def put(self, resource: Pod) -> None:
        pause()
        pod = read_pod(resource)
        if pod.problem and pod != self._ledger.pods.get(pod.uid):
            log.warning("pod %s/%s cannot be counted: %s", pod.namespace, pod.name, pod.problem)
        self._ledger.set_pod(pod)
        if pod.grant and not pod.terminating and "startTime" not in (resource.get("status") or ()):
            self._unstarted.add(pod.uid)
        else:
            self._unstarted.discard(pod.uid)
        if pod.node and is_agent(pod, self._namespace):
            self._agents.setdefault(pod.node, {})[pod.uid] = is_serving(resource)
            self._judge_agents(pod.node)
        if self.awaited:
            mark = (resource["metadata"].get("annotations") or {}).get(names.RETRY)
            if mark in self.awaited:
                self.awaited[mark].set()

    def drop(self, uid: str, name: str) -> None:
        pod = self._ledger.pods.get(uid)
        held_room = (pod and pod.node) or self._ledger.reservation(uid)
        self._ledger.remove_pod(uid)
        if pod and uid in self._unstarted:
            self.rejections.suspect(pod)
        if pod and not pod.terminating and (uid in self._unstarted or uid in self._exposed):
            self.on_doubt(pod)
        self._unstarted.discard(uid)
        self._exposed.discard(uid)
        if pod and pod.node and self._agents.get(pod.node, {}).pop(uid, None) is not None:
            self._judge_agents(pod.node)
        if held_room:
            self._on_change()

    def synced(self, current: bool) -> None:
        self.current = current

    def note_if_closed(self, node: str) -> None:
        if (state := self._ledger.nodes.get(node)) and state.problem:
            self._exposed.update(uid for uid in state.grants if self._is_bound(uid))

    def _is_bound(self, uid: str) -> bool:
        return uid in self._ledger.pods and bool(self._ledger.pods[uid].node)

    def _judge_agents(self, node: str) -> None:
        # The node's status says the same, but up to ten seconds later.
        unready = node in self._agents and not any(self._agents[node].values())
        self._ledger.set_agent_down(node, unready or node in self.rejections.closed)
        self.note_if_closed(node)
        self._on_change()


def is_agent(pod: PodFacts, own_namespace: str | None) -> bool:
    return (
        pod.namespace == own_namespace
        and pod.labels.get(names.COMPONENT_LABEL) == "agent"
        and pod.labels.get("app.kubernetes.io/name") == "gpushare"
    )


def is_serving(agent: Pod) -> bool:
    return not agent["metadata"].get("deletionTimestamp") and any(
        condition["type"] == "Ready" and condition["status"] == "True"
        for condition in (agent.get("status") or {}).get("conditions") or ()
    )


class Feed:
    """``namespace`` is gpushare's own, where its agents run."""

    def __init__(self, ledger: Ledger, namespace: str | None) -> None:
        self.ledger = ledger
        # Set by whatever may have made room for a waiting pod.
        self.changed = asyncio.Event()
        notify = self.changed.set
        self.pods = _Pods(ledger, namespace, notify)
        self.sinks: dict[str, _Named[Any] | _Pods] = {
            "/api/v1/nodes": _Named(read_node, self._set_node, ledger.remove_node, notify),
            "/api/v1/namespaces": _Named(
                read_namespace, ledger.set_namespace, ledger.remove_namespace, notify
            ),
            QUOTAS: _Named(read_quota, ledger.set_quota, ledger.remove_quota, notify),
            POOLS: _Named(read_pool, ledger.set_pool, ledger.remove_pool, notify),
            PODS: self.pods,
        }

    def _set_node(self, facts: NodeFacts) -> None:
        self.ledger.set_node(facts)
        self.pods.note_if_closed(facts.name)

    @property
    def synced(self) -> bool:
        return all(sink.current for sink in self.sinks.values())

    async def run(self, api: Client, follow: Follow = follow) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.pods.rejections.follow(api))
            for path, sink in self.sinks.items():
                # A 404 must never read as "no pods" or "no quotas".
                tasks.create_task(follow(api, path, sink, True, **_selection(path)))

    async def read_once(self, api: Client, observe: Observer | None = None) -> None:
        async def read(path: str) -> None:
            def put(resource: Any) -> None:
                self.sinks[path].put(resource)
                if observe:
                    observe(path, resource)

            await list_into(api, path, put, **_selection(path))

        for result in await asyncio.gather(*map(read, self.sinks), return_exceptions=True):
            if result is not None:
                raise result


def _selection(path: str) -> dict[str, str]:
    return {"fieldSelector": UNFINISHED} if path == PODS else {}
