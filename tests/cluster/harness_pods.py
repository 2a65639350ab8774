"""Builds pod manifests on the workload image."""

from collections.abc import Sequence
from typing import Any

from gpushare.sandbox.api import Object
from gpushare.sandbox.images import WORKLOAD

# As process 1, a bare `sleep` would ignore SIGTERM and hold up its pod's deletion.
IDLE = ["sh", "-c", "trap 'exit 0' TERM; sleep infinity & wait"]

RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 1000,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def python(program: str) -> list[str]:
    return ["python3", "-u", "-c", program]


def container(name: str = "main", command: Sequence[str] = IDLE, **fields: Any) -> Object:
    return {"name": name, "image": WORKLOAD, "command": list(command), **fields}


def pod(
    name: str,
    gpu_memory: str | None = None,
    *,
    command: Sequence[str] = IDLE,
    annotations: dict[str, str] | None = None,
    labels: dict[str, str] | None = None,
    restricted: bool = False,
    **spec: Any,
) -> Object:
    """One idle container called ``main``. Further keywords are fields of the pod's spec."""
    asked = {"gpushare.io/gpu-memory": gpu_memory} if gpu_memory else {}
    spec = {
        "containers": [container(command=command)],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        **spec,
    }
    if restricted:
        for field in spec.keys() & {"containers", "initContainers"}:
            spec[field] = [{"securityContext": RESTRICTED, **each} for each in spec[field]]
    metadata = {"name": name, "annotations": asked | (annotations or {}), "labels": labels or {}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
