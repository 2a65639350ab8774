"""The node's pods that hold a grant, kept small, as a sink for the watch."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpushare.kube.watch import Sink
from gpushare.model.grant import ContainerGrant, Grant
from gpushare.model.objects import Pod
from gpushare.model.pod import UNFINISHED, container_statuses, read_pod, workload_of

# A pod must not be able to put off its eviction by asking for hours to shut down.
_LONGEST_SHUTDOWN = 30


@dataclass(frozen=True, slots=True)
class Tenant:
    uid: str
    namespace: str
    name: str
    grant: Grant
    # Container names by the runtime's ID, of the present run and the one before.
    containers: Mapping[str, str] = field(default_factory=dict)
    running: frozenset[str] = frozenset()
    # Plain init containers that have done their work.
    done: frozenset[str] = frozenset()
    # It is being deleted, and no more slowly than an eviction would do it.
    leaving: bool = False
    # What an eviction gives it to shut down.
    grace_seconds: int = _LONGEST_SHUTDOWN
    # Containers that have ended, or that the kubelet is holding back.
    resting: frozenset[str] = frozenset()
    workload: str = ""
    # Its kubelet will neither start it nor fail it.
    stranded: bool = False

    def may_start(self, container: str) -> bool:
        return container not in self.running and container not in self.resting

    def holds(self, device: str) -> bool:
        return device in self.grant.gpu_use() or device in self.grant.nic_use()

    def live_parts(self) -> list[ContainerGrant]:
        return [part for part in self.grant.containers if part.name not in self.done]


def unfinished_on(node: str) -> str:
    """A field selector. A node may have thousands of finished pods, and they hold nothing."""
    return f"spec.nodeName={node},{UNFINISHED}"


def read_tenant(pod: Pod) -> Tenant | None:
    facts = read_pod(pod)
    if facts.grant is None or facts.finished:
        return None
    inits = {part.name for part in facts.grant.containers if part.kind == "init"}
    containers, running, done, resting = {}, set(), set(), set()
    for status in container_statuses(pod):
        name, state = status["name"], status.get("state") or {}
        for run in (status, (status.get("lastState") or {}).get("terminated") or {}):
            if run.get("containerID"):
                containers[run["containerID"].rpartition("/")[2]] = name
        if "terminated" in state or "BackOff" in (state.get("waiting") or {}).get("reason", ""):
            resting.add(name)
        if "running" in state:
            running.add(name)
        elif name in inits and (state.get("terminated") or {}).get("exitCode") == 0:
            done.add(name)
    deletion_seconds = pod["metadata"].get("deletionGracePeriodSeconds", 0)
    wanted_seconds = pod["spec"].get("terminationGracePeriodSeconds", _LONGEST_SHUTDOWN)
    return Tenant(
        facts.uid,
        facts.namespace,
        facts.name,
        facts.grant,
        containers,
        frozenset(running),
        frozenset(done),
        facts.terminating and deletion_seconds <= _LONGEST_SHUTDOWN,
        # At 0 the pod would leave the books while it still held its memory.
        min(max(wanted_seconds, 1), _LONGEST_SHUTDOWN),
        frozenset(resting),
        workload=workload_of(pod),
        stranded=bool(containers) and not running and _waits_for_its_only_sandbox(pod),
    )


def _waits_for_its_only_sandbox(pod: Pod) -> bool:
    status = pod.get("status") or {}
    conditions = {each["type"]: each["status"] for each in status.get("conditions") or ()}
    return (
        pod["spec"].get("restartPolicy") == "Never"
        and status.get("phase") == "Pending"
        and conditions.get("PodReadyToStartContainers") == "False"
        and "deletionTimestamp" not in pod["metadata"]
    )


class Tenants:
    def __init__(self) -> None:
        self.by_uid: dict[str, Tenant] = {}
        self.current = False
        # Rises with each change, so that readers can skip work.
        self.revision = 0
        self._listed = False
        self._held: tuple[int, frozenset[str]] | None = None

    def held(self) -> frozenset[str] | None:
        """The UUIDs and NIC names that are granted. None until the pods have been listed."""
        if not self._listed:
            return None
        if self._held is None or self._held[0] != self.revision:
            grants = [tenant.grant for tenant in self.by_uid.values()]
            devices = frozenset(d for grant in grants for d in grant.gpu_use() | grant.nic_use())
            self._held = self.revision, devices
        return self._held[1]

    def put(self, resource: Pod) -> None:
        tenant = read_tenant(resource)
        if tenant is None:
            self.drop(resource["metadata"]["uid"], "")
        elif tenant != self.by_uid.get(tenant.uid):
            self.by_uid[tenant.uid] = tenant
            self.revision += 1

    def drop(self, uid: str, name: str) -> None:
        if self.by_uid.pop(uid, None):
            self.revision += 1

    def synced(self, current: bool) -> None:
        self.current = current
        self._listed |= current


class Tee:
    """Lets several sinks share the one watch of pods."""

    def __init__(self, *sinks: Sink) -> None:
        self._sinks = sinks

    def put(self, resource: Pod) -> None:
        for sink in self._sinks:
            sink.put(resource)

    def drop(self, uid: str, name: str) -> None:
        for sink in self._sinks:
            sink.drop(uid, name)

    def synced(self, current: bool) -> None:
        for sink in self._sinks:
            sink.synced(current)
