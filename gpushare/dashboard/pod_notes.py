"""What the page needs of pods beyond the ledger's facts."""

from typing import cast

import orjson

from gpushare.kube.feed import is_agent
from gpushare.model.objects import Pod
from gpushare.model.pod import stuck_container
from gpushare.placement.explain.endings import phase
from gpushare.placement.explain.pending import why_unstarted
from gpushare.placement.explain.what_if import Reason
from gpushare.placement.ledger import Ledger


class PodNotes:
    """All by UID, of pods that the ledger has. ``namespace`` is gpushare's own."""

    def __init__(self, ledger: Ledger, namespace: str) -> None:
        self._ledger, self._namespace = ledger, namespace
        # As JSON, which takes a tenth of the memory.
        self._unplaced: dict[str, bytes] = {}
        self._agents: dict[str, Pod] = {}
        # Pods that have a node, and do not run there.
        self.unstarted: dict[str, Reason] = {}

    def put(self, pod: Pod) -> None:
        uid = pod["metadata"]["uid"]
        facts = self._ledger.pods[uid]
        self.drop(uid)
        if is_agent(facts, self._namespace):
            self._agents[uid] = _only_readiness(pod)
        if not facts.asks:
            return
        if not facts.node:
            self._unplaced[uid] = _stored(pod)
        elif phase(pod) != "Running" or stuck_container(pod):
            self.unstarted[uid] = why_unstarted(pod)

    def drop(self, uid: str) -> None:
        for notes in (self._unplaced, self._agents, self.unstarted):
            notes.pop(uid, None)

    def is_unplaced(self, uid: str) -> bool:
        return uid in self._unplaced

    def unplaced(self, uid: str) -> Pod | None:
        stored = self._unplaced.get(uid)
        return orjson.loads(stored) if stored else None

    def agents(self) -> list[Pod]:
        return list(self._agents.values())


def _stored(pod: Pod) -> bytes:
    """Managed fields are large, and may be nested more deeply than can be written."""
    metadata = {key: value for key, value in pod["metadata"].items() if key != "managedFields"}
    return orjson.dumps({**pod, "metadata": metadata})


def _only_readiness(agent: Pod) -> Pod:
    metadata = agent["metadata"]
    kept = {
        "metadata": {key: metadata.get(key) for key in ("name", "deletionTimestamp")},
        "spec": {"nodeName": agent["spec"].get("nodeName")},
        "status": {"conditions": (agent.get("status") or {}).get("conditions")},
    }
    return cast(Pod, kept)
