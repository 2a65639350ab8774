"""Why a pod ended: by its program's fault, its node's refusal, or someone else's doing."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from gpushare.model import names
from gpushare.model.objects import Condition, ContainerStatus, Pod
from gpushare.model.pod import container_statuses
from gpushare.placement.ledger import Ledger

WORKER_INDEX = "batch.kubernetes.io/job-completion-index"
# The activeDeadlineSeconds that ends a pod and, unlike a deletion, keeps its log.
STOP_NOW = 1

_REFUSAL = "Pod was rejected: "
_LOST = "cannot allocate unhealthy devices"
_AWAY = "The agent was away, as after a reboot"
_CURES = {
    names.GPU_MEMORY_BLOCKS: f"{_AWAY}. With deviceHandover runtime or dra, GPU pods outlive that",
    names.RDMA_GBPS: f"{_AWAY}. Only with deviceHandover dra do pods with RDMA outlive that",
}
# Those of both schedulers' preemption, of Volcano's, of idle reclaim, and of the agent.
_EVICTION_EVENTS = ("Preempted", "Evict", "GPUMemoryEvicted", "GPUIdleEvicted", "PodStranded")
_UID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def main_status(pod: Pod) -> ContainerStatus:
    """Of its first container. Statuses are sorted by name, and a mesh may add its own."""
    statuses = (pod.get("status") or {}).get("containerStatuses") or ()
    name = pod["spec"]["containers"][0]["name"]
    return next((status for status in statuses if status["name"] == name), ContainerStatus())


def termination(pod: Pod) -> Mapping[str, Any]:
    """How its first container last ended."""
    container = main_status(pod)
    states = container.get("state") or {}, container.get("lastState") or {}
    return next((state["terminated"] for state in states if "terminated" in state), {})


def ended_at(pod: Pod) -> str:
    return termination(pod).get("finishedAt") or ""


def worker_index(pod: Pod) -> str | None:
    return (pod["metadata"].get("annotations") or {}).get(WORKER_INDEX)


def phase(pod: Pod) -> str | None:
    return (pod.get("status") or {}).get("phase")


def was_refused(pod: Pod) -> bool:
    """The kubelet would not admit it."""
    message = (pod.get("status") or {}).get("message", "")
    return phase(pod) == "Failed" and message.startswith(_REFUSAL)


def was_stranded(pod: Pod) -> bool:
    """It was deleted, as by the agent, with its sandbox lost and its program never started."""
    conditions = {c["type"]: c["status"] for c in (pod.get("status") or {}).get("conditions") or ()}
    end, state = termination(pod), main_status(pod).get("state") or {}
    # The kubelet ends a deleted pod's unstarted container as one that it cannot find.
    unstarted = end.get("reason") == "ContainerStatusUnknown" if end else "waiting" in state
    return (
        "deletionTimestamp" in pod["metadata"]
        and conditions.get("PodReadyToStartContainers") == "False"
        and any(status.get("containerID") for status in container_statuses(pod))
        and unstarted
        and not disruption(pod)
    )


def timed_out(pod: Pod) -> bool:
    return (pod.get("status") or {}).get("reason") == "DeadlineExceeded"


def was_stopped(pod: Pod) -> bool:
    """For another worker's sake."""
    stopped = pod["spec"].get("activeDeadlineSeconds") == STOP_NOW
    return stopped and timed_out(pod) and worker_index(pod) is not None


def disruption(pod: Pod) -> Condition | None:
    """Kubernetes' mark on a pod that is preempted, drained, evicted or on a lost node."""
    conditions = (pod.get("status") or {}).get("conditions") or ()
    marks = (c for c in conditions if (c["type"], c["status"]) == ("DisruptionTarget", "True"))
    return next(marks, None)


def interrupted_at(pod: Pod) -> str | None:
    """When it was evicted or deleted, if it was on a node and had not ended by itself."""
    metadata, mark = pod["metadata"], disruption(pod)
    deletion = metadata.get("deletionTimestamp")
    if mark and (deletion or phase(pod) == "Failed"):
        moment = mark["lastTransitionTime"]
    elif deletion and not (was_refused(pod) or was_stranded(pod)):
        grace = timedelta(seconds=metadata.get("deletionGracePeriodSeconds", 0))
        moment = f"{datetime.fromisoformat(deletion) - grace:%Y-%m-%dT%H:%M:%SZ}"
    else:
        return None
    return moment if pod["spec"].get("nodeName") and (ended_at(pod) or moment) >= moment else None


def evictor_says(events: Sequence[Mapping[str, Any]]) -> str | None:
    told = [event.get("message") for event in events if event.get("reason") in _EVICTION_EVENTS]
    return told[-1] if told else None


def in_plain_words(said: str, ledger: Ledger | None) -> str:
    """An evictor's message may know a pod only by its UID."""

    def named(uid: re.Match[str]) -> str:
        other = ledger.pods.get(uid[0]) if ledger else None
        return f"{other.namespace}/{other.name}" if other else uid[0]

    return _UID.sub(named, said[0].lower() + said[1:])


def why_interrupted(pod: Pod, said: str | None = None, ledger: Ledger | None = None) -> str:
    """``said`` is the evictor's own message."""
    node, mark = pod["spec"].get("nodeName", ""), disruption(pod)
    if said:
        return in_plain_words(said, ledger)
    if mark is None:
        return "its pod was deleted"
    if mark.get("reason") != "EvictionByEvictionAPI":
        return f"evicted from node {node}: {mark.get('message') or mark.get('reason')}"
    if ledger and node in ledger.nodes and ledger.nodes[node].facts.cordoned:
        return f"node {node} was drained"
    return f"evicted from node {node}"


def why_failed(pod: Pod) -> str | None:
    status, end = pod.get("status") or {}, termination(pod)
    if was_refused(pod):
        said = status["message"][len(_REFUSAL) :]
        cure = next((f". {cure}" for name, cure in _CURES.items() if f"{_LOST} {name}" in said), "")
        return f"node {pod['spec']['nodeName']} refused it: {said}{cure}"
    if was_stopped(pod):
        return "it was stopped, as another worker had ended"
    if timed_out(pod):
        return "it ran past its --timeout"
    if interrupted_at(pod) and phase(pod) == "Failed":
        return why_interrupted(pod)
    if phase(pod) == "Failed" and status.get("message"):
        return status["message"]
    for container in status.get("initContainerStatuses") or ():
        setup = (container.get("state") or {}).get("terminated") or {}
        if setup.get("exitCode") and "containerID" not in end:
            return f'container "{container["name"]}": {_exit(setup)}'
    if end.get("reason") == "OOMKilled":
        return "it ran out of RAM: ask for more --memory"
    return _exit(end) if end.get("exitCode") else None


def of_worker(pod: Pod, reason: str) -> str:
    index = worker_index(pod)
    return reason if index is None else f"worker {index}: {reason}"


def _exit(end: Mapping[str, Any]) -> str:
    message = " ".join(end.get("message", "").split())
    return f"exit status {end['exitCode']}" + (f": {message}" if message else "")
