"""Volcano's Queues and PodGroups, as far as they bear on GPU memory and RDMA."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gpushare.model import names
from gpushare.model.errors import InvalidValueError
from gpushare.model.quantity import parse_quantity
from gpushare.model.sizes import MIB

DEFAULT_QUEUE = "default"
# Volcano writes this queue's capability itself, from the nodes that it has seen.
_ROOT_QUEUE = "root"


@dataclass(frozen=True, slots=True)
class Queue:
    """A cap of None is no cap. With a problem, its pods are granted nothing."""

    name: str
    gpu_memory_mib: int | None = None
    rdma_gbps: int | None = None
    # Its caps cover this queue's pods too.
    parent: str | None = None
    state: str = "Open"
    problem: str | None = None


@dataclass(frozen=True, slots=True)
class PodGroup:
    namespace: str
    name: str
    queue: str = DEFAULT_QUEUE
    min_member: int = 1
    # What must be free in the queue before Volcano enqueues the group.
    min_gpu_memory_mib: int = 0
    min_rdma_gbps: int = 0
    enqueued: bool = True


def read_queue(resource: Mapping[str, Any]) -> Queue:
    name, spec = resource["metadata"]["name"], resource.get("spec") or {}
    parent = spec.get("parent") or None
    state = (resource.get("status") or {}).get("state") or "Open"
    mib = gbps = problem = None
    try:
        mib, gbps = _amounts(spec.get("capability"))
    except InvalidValueError as error:
        problem = f"capability: {error}"
    return Queue(name, mib, gbps, None if parent == _ROOT_QUEUE else parent, state, problem)


def read_pod_group(resource: Mapping[str, Any]) -> PodGroup:
    metadata, spec = resource["metadata"], resource.get("spec") or {}
    try:
        mib, gbps = _amounts(spec.get("minResources"))
    except InvalidValueError:
        # These only explain a wait. Nothing is granted by them.
        mib = gbps = None
    return PodGroup(
        namespace=metadata["namespace"],
        name=metadata["name"],
        queue=spec.get("queue") or DEFAULT_QUEUE,
        min_member=spec.get("minMember") or 0,
        min_gpu_memory_mib=mib or 0,
        min_rdma_gbps=gbps or 0,
        enqueued=((resource.get("status") or {}).get("phase") or "Pending") != "Pending",
    )


def _amounts(resources: Mapping[str, Any] | None) -> tuple[int | None, int | None]:
    def amount(name: str, unit: int) -> int | None:
        if not resources or name not in resources:
            return None
        return max(0, math.floor(parse_quantity(resources[name]) / unit))

    return amount(names.GPU_MEMORY, MIB), amount(names.RDMA_GBPS, 1)
