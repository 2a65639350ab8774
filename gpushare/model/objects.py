"""The fields of pods and nodes that gpushare reads or writes, as the API server spells them.

These are plain dicts at run time, with many more fields. The API server leaves out what is empty,
so every key is optional. Parts that are only copied or compared stay untyped.
"""

from typing import Any, TypedDict

_Untyped = dict[str, Any]


class ObjectMeta(TypedDict, total=False):
    name: str
    generateName: str
    namespace: str
    uid: str
    resourceVersion: str
    creationTimestamp: str
    deletionTimestamp: str
    deletionGracePeriodSeconds: int
    labels: dict[str, str]
    annotations: dict[str, str]
    ownerReferences: list[_Untyped]


class KubeObject(TypedDict, total=False):
    apiVersion: str
    kind: str
    metadata: ObjectMeta


class Condition(TypedDict, total=False):
    type: str
    status: str
    reason: str
    message: str
    lastTransitionTime: str


class ResourceRequirements(TypedDict, total=False):
    limits: dict[str, str]
    requests: dict[str, str]
    claims: list[dict[str, str]]


class ContainerSpec(TypedDict, total=False):
    name: str
    image: str
    imagePullPolicy: str
    command: list[str]
    args: list[str]
    env: list[_Untyped]
    envFrom: list[_Untyped]
    ports: list[_Untyped]
    resources: ResourceRequirements
    restartPolicy: str
    securityContext: _Untyped
    terminationMessagePath: str
    terminationMessagePolicy: str
    volumeMounts: list[_Untyped]
    volumeDevices: list[_Untyped]


class Toleration(TypedDict, total=False):
    key: str
    operator: str
    value: str
    effect: str
    tolerationSeconds: int


class Taint(TypedDict, total=False):
    key: str
    value: str
    effect: str


class PodSpec(TypedDict, total=False):
    containers: list[ContainerSpec]
    initContainers: list[ContainerSpec]
    ephemeralContainers: list[ContainerSpec]
    volumes: list[_Untyped]
    resources: ResourceRequirements
    resourceClaims: list[dict[str, str]]
    overhead: dict[str, str]
    nodeName: str
    nodeSelector: dict[str, str]
    affinity: _Untyped
    tolerations: list[Toleration]
    topologySpreadConstraints: list[_Untyped]
    schedulerName: str
    schedulingGates: list[dict[str, str]]
    runtimeClassName: str
    priority: int
    priorityClassName: str
    preemptionPolicy: str
    restartPolicy: str
    securityContext: _Untyped
    imagePullSecrets: list[dict[str, str]]
    terminationGracePeriodSeconds: int
    hostNetwork: bool


class ContainerStatus(TypedDict, total=False):
    name: str
    containerID: str
    ready: bool
    restartCount: int
    state: dict[str, _Untyped]
    lastState: dict[str, _Untyped]


class PodStatus(TypedDict, total=False):
    phase: str
    reason: str
    message: str
    podIP: str
    startTime: str
    nominatedNodeName: str
    resourceClaimStatuses: list[dict[str, str]]
    conditions: list[Condition]
    containerStatuses: list[ContainerStatus]
    initContainerStatuses: list[ContainerStatus]
    ephemeralContainerStatuses: list[ContainerStatus]


class Pod(KubeObject, total=False):
    """Also a pod template."""

    spec: PodSpec
    status: PodStatus


class NodeSpec(TypedDict, total=False):
    unschedulable: bool
    taints: list[Taint]


class ContainerImage(TypedDict, total=False):
    names: list[str]
    sizeBytes: int


class NodeStatus(TypedDict, total=False):
    images: list[ContainerImage]
    capacity: dict[str, str]
    allocatable: dict[str, str]
    conditions: list[Condition]
    nodeInfo: dict[str, str]


class Node(KubeObject, total=False):
    spec: NodeSpec
    status: NodeStatus
