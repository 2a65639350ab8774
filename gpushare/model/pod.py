"""What placement needs to know of a pod, read from its JSON."""

import math
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any

import orjson

from gpushare.model import names
from gpushare.model.errors import InvalidValueError, UnreadableError
from gpushare.model.grant import Grant
from gpushare.model.images import image_key
from gpushare.model.lifetime import Kind, peak_use
from gpushare.model.objects import ContainerSpec, ContainerStatus, Pod, PodSpec
from gpushare.model.quantity import parse_quantity
from gpushare.model.request import Request
from gpushare.model.resize.ask import OpenResize
from gpushare.model.sizes import MIB

# A field selector for the pods that may hold something.
UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"

# Always read-only, but the kubelet makes a folder in them for each of the pod's mounts below.
FILLED_BY_THE_KUBELET = frozenset({"configMap", "secret", "projected", "downwardAPI"})

# A Job's pods fail together anyway, and often want to be near each other.
_SERVICE_KINDS = ("ReplicaSet", "StatefulSet", "ReplicationController")

# A namespace, and a gang's name in it.
GangKey = tuple[str, str]


@dataclass(frozen=True, slots=True)
class Pending:
    """What only matters of a pod while it waits."""

    # Whole seconds since 1970.
    created: float = 0
    gates: tuple[str, ...] = ()
    # Its scheduler has tried it and found no node, and whether some were merely too full.
    unschedulable: bool = False
    short_of_room: bool = False
    # Its node selector, node affinity and tolerations, as JSON so that they hash.
    node_rules: bytes = b"{}"
    # The UID of the controller that made it.
    controller: str | None = None
    # Those of the containers that ask.
    images: tuple[str, ...] = ()

    @property
    def spec(self) -> PodSpec:
        spec: PodSpec = orjson.loads(self.node_rules)
        return spec


_NOT_PENDING = Pending()


@dataclass(frozen=True, slots=True)
class PodFacts:
    uid: str
    namespace: str
    name: str
    node: str | None = None
    cpu_milli: int = 0
    ram_mib: int = 0
    request: Request | None = None
    # Only a bound pod has one.
    grant: Grant | None = None
    # Why the request or grant cannot be read. Nothing more is placed on this pod's node.
    problem: str | None = None
    priority: int = 0
    may_preempt: bool = True
    # It is being deleted, and holds its grant until it is gone.
    terminating: bool = False
    # It has succeeded or failed, and holds nothing.
    finished: bool = False
    nominated_node: str | None = None
    scheduler: str = names.SCHEDULER
    labels: Mapping[str, str] = field(default_factory=dict)
    # The Volcano PodGroup, and the queue that the pod itself names.
    group: str | None = None
    queue: str | None = None
    pending: Pending = _NOT_PENDING
    # The UID of the controller that keeps it as one of a service's replicas, if it has a request.
    service: str | None = None
    resize: OpenResize | None = None

    @property
    def gang(self) -> GangKey | None:
        gang = self.request and self.request.gang
        return (self.namespace, gang.name) if gang else None

    @property
    def gated(self) -> bool:
        """By gpushare's own gate."""
        return names.GATE in self.pending.gates

    @property
    def asks(self) -> bool:
        return self.request is not None or self.problem is not None


def read_pod(pod: Pod) -> PodFacts:
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status") or {}
    annotations = metadata.get("annotations") or {}
    node = spec.get("nodeName") or None
    request, grant, problem = _read_stored(annotations, bound=node is not None)
    ask = grant and annotations.get(names.RESIZE)
    try:
        cpu_milli, ram_mib = _effective_requests(spec)
    except InvalidValueError:
        # They only weigh in the ranking, and every pod of the cluster comes through here.
        cpu_milli = ram_mib = 0
    return PodFacts(
        uid=metadata["uid"],
        namespace=sys.intern(metadata["namespace"]),
        name=metadata["name"],
        node=node and sys.intern(node),
        cpu_milli=cpu_milli,
        ram_mib=ram_mib,
        request=request,
        grant=grant,
        problem=problem,
        priority=spec.get("priority") or 0,
        may_preempt=spec.get("preemptionPolicy") != "Never",
        terminating=bool(metadata.get("deletionTimestamp")),
        finished=status.get("phase") in ("Succeeded", "Failed"),
        nominated_node=status.get("nominatedNodeName") or None,
        scheduler=sys.intern(spec.get("schedulerName") or "default-scheduler"),
        labels=metadata.get("labels") or {},
        group=annotations.get(names.VOLCANO_GROUP),
        queue=annotations.get("scheduling.volcano.sh/queue-name"),
        pending=_NOT_PENDING if node else _read_pending(pod, request),
        service=_service_of(pod) if request else None,
        resize=OpenResize(ask, metadata.get("resourceVersion", "")) if ask else None,
    )


def controller_of(pod: Pod) -> str | None:
    owners = pod["metadata"].get("ownerReferences") or ()
    return next((owner["uid"] for owner in owners if owner.get("controller")), None)


def workload_of(pod: Pod) -> str:
    """As kubectl names it, such as deployment/web. It outlasts a Deployment's ReplicaSets."""
    metadata = pod["metadata"]
    owner = next((o for o in metadata.get("ownerReferences") or () if o.get("controller")), None)
    if owner is None:
        return f"pod/{metadata['name']}"
    revision = f"-{(metadata.get('labels') or {}).get('pod-template-hash')}"
    if owner["kind"] == "ReplicaSet" and owner["name"].endswith(revision):
        return f"deployment/{owner['name'].removesuffix(revision)}"
    return f"{owner['kind'].lower()}/{owner['name']}"


def containers_in_order(spec: PodSpec) -> Iterator[tuple[Kind, ContainerSpec]]:
    """A pod's containers in the order that they start."""
    for container in spec.get("initContainers") or ():
        yield ("sidecar" if container.get("restartPolicy") == "Always" else "init"), container
    for container in spec.get("containers") or ():
        yield "app", container


def read_only_mounts(
    spec: PodSpec, container: ContainerSpec
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Each with its volume."""
    volumes = {volume["name"]: volume for volume in spec.get("volumes") or ()}
    for mount in container.get("volumeMounts") or ():
        volume = volumes.get(mount["name"], {})
        if (
            any(isinstance(p, dict) and p.get("readOnly") for p in (mount, *volume.values()))
            or "image" in volume
            or not FILLED_BY_THE_KUBELET.isdisjoint(volume)
        ):
            yield mount, volume


def container_statuses(pod: Pod) -> Iterator[ContainerStatus]:
    status = pod.get("status") or {}
    yield from status.get("initContainerStatuses") or ()
    yield from status.get("containerStatuses") or ()
    yield from status.get("ephemeralContainerStatuses") or ()


def scheduling_gates(spec: PodSpec) -> list[str]:
    return [gate["name"] for gate in spec.get("schedulingGates") or ()]


def unschedulable_message(pod: Pod) -> str:
    for condition in (pod.get("status") or {}).get("conditions") or ():
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            # The extender doubles this sign, for the sake of kube-scheduler's event.
            return condition.get("message", "").replace("%%", "%")
    return ""


def stuck_container(pod: Pod) -> tuple[str, str] | None:
    """The name of the first that waits for more than an ordinary start, and the kubelet's words."""
    status = pod.get("status") or {}
    for container in (
        *status.get("initContainerStatuses", ()),
        *status.get("containerStatuses", ()),
    ):
        waiting = (container.get("state") or {}).get("waiting")
        if waiting and waiting.get("reason") not in ("ContainerCreating", "PodInitializing"):
            words = filter(None, (waiting.get("reason"), waiting.get("message")))
            return container["name"], ": ".join(words)
    return None


def has_soft_preferences(pod: Pod) -> bool:
    """Whether the pod has wishes of its own, which kube-scheduler must be left to weigh."""
    spec = pod["spec"]
    return any(
        (rules or {}).get("preferredDuringSchedulingIgnoredDuringExecution")
        for rules in (spec.get("affinity") or {}).values()
    ) or any(
        constraint.get("whenUnsatisfiable") == "ScheduleAnyway"
        for constraint in spec.get("topologySpreadConstraints") or ()
    )


def _service_of(pod: Pod) -> str | None:
    for owner in pod["metadata"].get("ownerReferences") or ():
        if owner.get("controller") and owner.get("kind") in _SERVICE_KINDS:
            return sys.intern(owner["uid"])
    return None


def _read_pending(pod: Pod, request: Request | None) -> Pending:
    asking = {container.name for container in request.containers} if request else ()
    spec, created = pod["spec"], pod["metadata"].get("creationTimestamp")
    gates = tuple(scheduling_gates(spec))
    conditions = (pod.get("status") or {}).get("conditions") or ()
    rules = {
        "nodeSelector": spec.get("nodeSelector"),
        "affinity": {"nodeAffinity": (spec.get("affinity") or {}).get("nodeAffinity")},
        "tolerations": spec.get("tolerations"),
    }
    return Pending(
        created=datetime.fromisoformat(created).timestamp() if created else 0,
        gates=gates,
        unschedulable=any(c.get("reason") == "Unschedulable" for c in conditions),
        short_of_room="Insufficient" in unschedulable_message(pod),
        node_rules=orjson.dumps(rules),
        controller=controller_of(pod),
        images=tuple(
            image_key(c.get("image", ""))
            for _, c in containers_in_order(spec)
            if c.get("name") in asking
        ),
    )


def _read_stored(
    annotations: Mapping[str, str], bound: bool
) -> tuple[Request | None, Grant | None, str | None]:
    request = grant = None
    try:
        if bound and names.GRANT in annotations:
            grant = Grant.from_json(annotations[names.GRANT])
        if names.REQUEST in annotations:
            request = Request.from_json(annotations[names.REQUEST])
    except UnreadableError as error:
        return None, grant, str(error)
    if bound and request and not grant:
        return request, None, "it is bound without a grant"
    return request, grant, None


def _effective_requests(spec: PodSpec) -> tuple[int, int]:
    total = peak_use(
        (kind, _cpu_and_memory((container.get("resources") or {}).get("requests")))
        for kind, container in containers_in_order(spec)
    )
    total |= _cpu_and_memory((spec.get("resources") or {}).get("requests"))
    extra = _cpu_and_memory(spec.get("overhead"))
    return (
        total.get("cpu", 0) + extra.get("cpu", 0),
        total.get("memory", 0) + extra.get("memory", 0),
    )


def _cpu_and_memory(resources: Mapping[str, str] | None) -> dict[str, int]:
    if not resources:
        return {}
    return {key: _in_units(key, resources[key]) for key in ("cpu", "memory") if key in resources}


@lru_cache(maxsize=4096)
def _in_units(resource: str, quantity: str) -> int:
    amount = parse_quantity(quantity)
    return min(math.ceil(amount * 1000 if resource == "cpu" else amount / MIB), 1 << 40)
