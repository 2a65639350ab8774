"""Turns what a user asked ``submit`` for into Kubernetes objects."""

import base64
import copy
import math
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import cast

from gpushare.kube.client import Json
from gpushare.model import names
from gpushare.model.catalogue import Purpose, Sizing
from gpushare.model.job import JobRules
from gpushare.model.names import JOB_LABEL
from gpushare.model.objects import Pod, PodSpec, Toleration
from gpushare.model.request import LARGEST_GANG

CONTAINER = "main"
CODE_DIR = "/code"

_RENDEZVOUS_PORT = 29500
_KEEP_SECONDS = 7 * 24 * 3600
_KILLED = 137
_NO_LIMIT = 2**31 - 1
_SUFFIX_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
_ARCHIVE = "code.tar.gz"
_PLURALS = {
    "Job": "jobs",
    "Deployment": "deployments",
    "Service": "services",
    "PodGroup": "podgroups",
    "Secret": "secrets",
}


@dataclass(frozen=True)
class Order:
    name: str
    # A name in the catalogue, or an image's own.
    image: str
    # A spec's name, or the sizes themselves.
    size: str | Sizing
    purpose: Purpose = "train"
    command: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    params: Sequence[tuple[str, str]] = ()
    # Claims, each with where it is mounted.
    volumes: Sequence[tuple[str, str]] = ()
    workdir: str | None = None
    shm_size: str | None = None
    workers: int = 1
    queue: str | None = None
    timeout_seconds: float | None = None
    priority: str | None = None
    rules: JobRules = field(default_factory=JobRules)
    # Secrets whose keys become variables.
    secrets: Sequence[str] = ()
    port: int | None = None
    # A folder, packed.
    code: bytes = b""


def new_name(image: str) -> str:
    """Unique, so that a repeated request makes no second job, and valid for a Service."""
    base = re.split("[:@]", image.rpartition("/")[2])[0].lower()
    base = "-".join(re.findall("[a-z0-9]+", base)).lstrip("0123456789-")[:30].rstrip("-")
    suffix = "".join(secrets.choice(_SUFFIX_LETTERS) for _ in range(6))
    return f"{base or 'job'}-{suffix}"


def is_generated(name: str) -> bool:
    return bool(re.search(f"-[{_SUFFIX_LETTERS}]{{6}}$", name))


def manifests(
    order: Order,
    namespace: str,
    sizing: Sizing,
    image: str,
    *,
    supervised: bool = False,
    gangs: bool = False,
    affinity: Json | None = None,
) -> list[Json]:
    """The workload, then what it needs beside it. The flags are the installation's word."""
    template = pod_template(order, sizing, image)
    together = _has_rendezvous(order) and order.workers <= LARGEST_GANG
    if gangs and together and not (order.queue or sizing.devices):
        gang = {"gang": order.name, "gang-size": str(order.workers)}
        template["metadata"]["annotations"] |= {f"{names.DOMAIN}/{k}": v for k, v in gang.items()}
    if affinity:
        template["spec"]["affinity"] = affinity
    selector = {JOB_LABEL: order.name}

    def resource(api_version: str, kind: str, **spec: object) -> Json:
        metadata = {"name": order.name, "namespace": namespace, "labels": dict(selector)}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}

    if order.purpose == "inference":
        spec: Json = {"replicas": order.workers, "selector": {"matchLabels": dict(selector)}}
        made = [resource("apps/v1", "Deployment", **spec, template=template)]
    else:
        spec = _on_failure(order, supervised) | {"ttlSecondsAfterFinished": _KEEP_SECONDS}
        if order.workers > 1:
            spec |= {"completionMode": "Indexed"}
            spec |= {"completions": order.workers, "parallelism": order.workers}
        made = [resource("batch/v1", "Job", **spec, template=template)]
        made[0]["metadata"]["annotations"] = order.rules.annotation()
    if order.code:
        metadata = {"name": _code_secret(order), "namespace": namespace, "labels": dict(selector)}
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "immutable": True}
        made.append(secret | {"data": {_ARCHIVE: base64.b64encode(order.code).decode()}})
    if order.port:
        made.append(
            resource("v1", "Service", ports=[{"port": order.port}], selector=dict(selector))
        )
    if _has_rendezvous(order):
        headless = {"clusterIP": "None", "publishNotReadyAddresses": True}
        made.append(resource("v1", "Service", **headless, selector=dict(selector)))
    if order.queue:
        least = order.workers if order.purpose == "train" else 1
        version = "scheduling.volcano.sh/v1beta1"
        group = _present(queue=order.queue, minMember=least, priorityClassName=order.priority)
        made.append(resource(version, "PodGroup", **group))
    return made


def _on_failure(order: Order, supervised: bool) -> Json:
    """A pod that the kubelet refuses must match no rule, so that it is replaced.

    At first it has no conditions and no exit status. A moment later it may have all conditions,
    and a container that was killed. Only the scheduler can tell that from a program's end.
    """

    def rule(action: str, condition: str, *statuses: str) -> Json:
        patterns = [{"type": condition, "status": status} for status in statuses]
        return {"action": action, "onPodConditions": patterns}

    retries, requeue = order.rules.retries, order.rules.requeue
    # Kubernetes would count refusals as retries, and delete other workers with their logs.
    left_to_scheduler = supervised and (retries > 0 or order.workers > 1)
    rules = []
    if requeue or not left_to_scheduler:
        rules.append(rule("Ignore" if requeue else "FailJob", "DisruptionTarget", "True"))
    if not retries and not supervised:
        rules.append(rule("FailJob", "Initialized", "True", "False"))
    elif not retries and not left_to_scheduler:
        rules.append(
            {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [_KILLED]}}
        )
    limit = retries * order.workers if retries and not supervised else _NO_LIMIT
    spec: Json = {"backoffLimit": limit, "podReplacementPolicy": "Failed"}
    return spec | ({"podFailurePolicy": {"rules": rules}} if rules else {})


def _code_secret(order: Order) -> str:
    return f"{order.name}-code"


def collection_path(manifest: Json) -> str:
    version = manifest["apiVersion"]
    root = "/api/v1" if version == "v1" else f"/apis/{version}"
    return f"{root}/namespaces/{manifest['metadata']['namespace']}/{_PLURALS[manifest['kind']]}"


def pod_template(order: Order, sizing: Sizing, image: str) -> Pod:
    volumes: dict[str, Json] = {}
    mounts = []
    claims = list(dict.fromkeys(claim for claim, _ in order.volumes))
    for claim, path in order.volumes:
        name = f"volume-{claims.index(claim)}"
        volumes[name] = {"persistentVolumeClaim": {"claimName": claim}}
        mounts.append({"name": name, "mountPath": path})
    if order.shm_size:
        volumes["shm"] = {"emptyDir": {"medium": "Memory", "sizeLimit": order.shm_size}}
        mounts.append({"name": "shm", "mountPath": "/dev/shm"})
    host = _present(
        requests=_present(cpu=sizing.cpu, memory=sizing.memory),
        limits=_present(memory=sizing.memory),
    )
    setup = []
    if order.code:
        volumes["packed-code"] = {"secret": {"secretName": _code_secret(order)}}
        volumes["code"] = {"emptyDir": {}}
        mounts.append({"name": "code", "mountPath": CODE_DIR})
        setup.append(_unpacker(image, host))
    resources, tolerations = copy.deepcopy(host), []
    if devices := sizing.devices:
        resources.setdefault("limits", {})[devices.resource] = str(devices.number)
        tolerations.append(device_toleration(devices.resource))
    env = _rendezvous(order, sizing) if _has_rendezvous(order) else {}
    env |= {name: {"value": _literal(value)} for name, value in order.env.items()}
    container = _present(
        name=CONTAINER,
        image=image,
        command=[_literal(word) for word in order.command],
        args=[_literal(f"--{key}={value}") for key, value in order.params],
        workingDir=order.workdir or (order.code and CODE_DIR),
        env=[{"name": name, **source} for name, source in env.items()],
        envFrom=[{"secretRef": {"name": name}} for name in order.secrets],
        ports=order.port and [{"containerPort": order.port}],
        readinessProbe=order.port and {"tcpSocket": {"port": order.port}, "periodSeconds": 5},
        resources=resources,
        volumeMounts=mounts,
    )
    spec = _present(
        initContainers=setup,
        containers=[container],
        tolerations=tolerations,
        priorityClassName=order.priority,
        volumes=[{"name": name, **source} for name, source in volumes.items()],
        restartPolicy=order.purpose == "train" and "Never",
        subdomain=_has_rendezvous(order) and order.name,
        schedulerName=order.queue and names.VOLCANO_SCHEDULER,
        # On the pod and not the Job, so that time spent waiting does not count.
        activeDeadlineSeconds=order.timeout_seconds and math.ceil(order.timeout_seconds),
    )
    if order.port:
        # A Service named vllm would set VLLM_PORT to an address, which such servers misread.
        spec["enableServiceLinks"] = False
    annotations = sizing.annotations()
    if order.queue:
        annotations[names.VOLCANO_GROUP] = order.name
    return {
        "metadata": {"labels": {JOB_LABEL: order.name}, "annotations": annotations},
        "spec": cast(PodSpec, spec),
    }


def device_toleration(resource: str) -> Toleration:
    """By convention, a node is kept for its devices' users by a taint with their name."""
    return {"key": resource, "operator": "Exists", "effect": "NoSchedule"}


def _unpacker(image: str, resources: Json) -> Json:
    """It runs the job's own image, which the node has and whose user must own the files."""
    return _present(
        name="unpack-code",
        image=image,
        command=["tar", "-xzf", f"/packed-code/{_ARCHIVE}", "-C", CODE_DIR],
        resources=resources,
        volumeMounts=[
            {"name": "packed-code", "mountPath": "/packed-code", "readOnly": True},
            {"name": "code", "mountPath": CODE_DIR},
        ],
    )


def _has_rendezvous(order: Order) -> bool:
    return order.workers > 1 and order.purpose == "train"


def _rendezvous(order: Order, sizing: Sizing) -> dict[str, Json]:
    """For init_process_group's env://, and with the prefix PET_ for torchrun."""
    index = "metadata.annotations['batch.kubernetes.io/job-completion-index']"
    values = {
        "MASTER_ADDR": f"{order.name}-0.{order.name}",
        "MASTER_PORT": _RENDEZVOUS_PORT,
        "WORLD_SIZE": order.workers,
        "LOCAL_RANK": 0,
        "PET_MASTER_ADDR": f"{order.name}-0.{order.name}",
        "PET_MASTER_PORT": _RENDEZVOUS_PORT,
        "PET_NNODES": order.workers,
        "PET_NPROC_PER_NODE": sizing.devices.number if sizing.devices else sizing.gpu_count or 1,
    }
    env: dict[str, Json] = {name: {"value": str(value)} for name, value in values.items()}
    for name in ("RANK", "PET_NODE_RANK"):
        env[name] = {"valueFrom": {"fieldRef": {"fieldPath": index}}}
    return env


def _literal(text: str) -> str:
    """The kubelet expands $(X), and reads $$ as one $."""
    return text.replace("$", "$$")


def _present(**fields: object) -> Json:
    return {key: value for key, value in fields.items() if value}
