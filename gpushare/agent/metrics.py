"""The agent's metrics, read from its state at each scrape, so that a pod's series end with it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from gpushare.agent.compute.conduct import Conduct
from gpushare.agent.state import AgentState
from gpushare.agent.usage.attribution import ContainerUse
from gpushare.agent.usage.gpu_time import ContainerKey, TimeMeter, UseKey
from gpushare.agent.usage.idleness import hides_holders
from gpushare.agent.usage.overuse import is_over
from gpushare.model import names
from gpushare.model.sizes import MIB

_BYTES_PER_GIGABIT = 125_000_000
_GPU = ("gpu", "index", "model")
_POD = ("namespace", "pod")
_CONTAINER = (*_POD, "container")
# Name, labels beside "node", and help. A name that ends in _total is a counter.
FAMILIES: Mapping[str, tuple[tuple[str, ...], str]] = {
    "gpu_memory_capacity_bytes": (_GPU, "The card's memory less the driver's reserve."),
    "gpu_memory_granted_bytes": (_GPU, "Granted to pods."),
    "gpu_memory_used_bytes": (_GPU, "In use, according to NVML."),
    "gpu_memory_outside_bytes": (_GPU, "In use and covered by no grant, so not offered."),
    "gpu_utilization_ratio": (_GPU, "The part of the time that a kernel was running."),
    "gpu_available": (_GPU, "1 while the card takes new pods."),
    "container_gpu_memory_granted_bytes": ((*_CONTAINER, "gpu"), "The container's grant."),
    "container_gpu_memory_used_bytes": ((*_CONTAINER, "gpu"), "In use, according to NVML."),
    "container_gpu_memory_peak_bytes": (
        (*_CONTAINER, "gpu", "workload"),
        "The most that this agent has seen in use.",
    ),
    "container_over_grant": ((*_CONTAINER, "gpu"), "1 while it uses more than its grant."),
    "container_refused_allocations_total": ((*_CONTAINER, "gpu"), "Refused by the hook."),
    "container_gpu_time_seconds_total": ((*_CONTAINER, "gpu"), "The time that its kernels ran."),
    "container_gpu_time_ratio": ((*_CONTAINER, "gpu"), "The same, as a part of the last 10 s."),
    "container_gpu_idle_seconds": (_CONTAINER, "How long it has run nothing on any of its GPUs."),
    "container_gpu_waiting_seconds_total": ((*_CONTAINER, "gpu"), "Spent waiting for its turn."),
    "container_gpu_waiting_ratio": ((*_CONTAINER, "gpu"), "The same, as a part of the last 10 s."),
    "container_compute_granted_ratio": ((*_CONTAINER, "gpu"), "Its share of the card's time."),
    "container_compute_uncontrolled": ((*_CONTAINER, "gpu"), "1 while it fails to take turns."),
    "container_rdma_granted_bytes_per_second": ((*_CONTAINER, "nic"), "The container's grant."),
    "pod_gpus_granted": (_POD, "The pod's grant, where 1 is all of a card's memory."),
    "pod_gpus_used": (_POD, "What it has in use, in the same unit."),
    "nic_capacity_bytes_per_second": (("nic",), "The rate that is offered."),
    "nic_granted_bytes_per_second": (("nic",), "Granted to pods."),
    "nic_available": (("nic",), "1 while the NIC takes new pods."),
    "nic_traffic_bytes_total": (("nic", "direction"), "Carried by the NIC's ports."),
    "agent_gpu_pods": ((), "Pods with GPUs. Absent until the agent has looked at its pods."),
    "agent_problems": ((), "Entries under problems in the node's inventory."),
    "agent_registered": (("resource",), "1 while the kubelet has this resource from the agent."),
    "agent_allocate_calls_total": (("resource", "result"), "The kubelet's Allocate calls."),
    "agent_evictions_total": ((), "Pods evicted for staying over their grant."),
}

# A family's name, the values of its labels, and the value.
Sample = tuple[str, tuple[str, ...], float]


class Snapshot:
    """A prometheus-client collector."""

    def __init__(self, node: str, samples: Iterator[Sample]) -> None:
        self._families = {
            name: (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(
                f"gpushare_{name}", text, labels=("node", *labels)
            )
            for name, (labels, text) in FAMILIES.items()
        }
        for name, labels, value in samples:
            self._families[name].add_metric((node, *labels), value)

    def collect(self) -> list[Metric]:
        return list(self._families.values())


def device_samples(state: AgentState, traffic: Mapping[str, Mapping[str, int]]) -> Iterator[Sample]:
    granted: Counter[str] = Counter()
    for tenant in state.tenants.by_uid.values():
        granted.update(tenant.grant.gpu_use() | tenant.grant.nic_use())
    readings = {reading.card.gpu.uuid: reading for reading in state.survey.readings}
    for gpu in state.inventory.gpus:
        labels = gpu.uuid, str(gpu.index), gpu.model
        yield "gpu_memory_capacity_bytes", labels, gpu.memory_mib * MIB
        yield "gpu_memory_granted_bytes", labels, granted[gpu.uuid] * MIB
        yield "gpu_memory_outside_bytes", labels, gpu.outside_mib * MIB
        yield "gpu_available", labels, not gpu.unavailable
        reading = readings.get(gpu.uuid)
        if reading and reading.used_bytes is not None:
            yield "gpu_memory_used_bytes", labels, reading.used_bytes
        if reading and reading.utilization is not None:
            yield "gpu_utilization_ratio", labels, reading.utilization
    for nic in state.inventory.nics:
        yield "nic_capacity_bytes_per_second", (nic.name,), nic.gbps * _BYTES_PER_GIGABIT
        yield "nic_granted_bytes_per_second", (nic.name,), granted[nic.name] * _BYTES_PER_GIGABIT
        yield "nic_available", (nic.name,), not nic.unavailable
        for direction, count in traffic.get(nic.name, {}).items():
            yield "nic_traffic_bytes_total", (nic.name, direction), count
    yield "agent_problems", (), len(state.inventory.problems)


def container_samples(
    state: AgentState, refusals: Mapping[tuple[str, str, str], int]
) -> Iterator[Sample]:
    """``refusals`` is by pod UID, container and GPU."""
    for use in state.usage.uses:
        labels = use.tenant.namespace, use.tenant.name, use.container, use.gpu
        yield "container_gpu_memory_granted_bytes", labels, use.granted_bytes
        if use.used_bytes is not None:
            yield "container_gpu_memory_used_bytes", labels, use.used_bytes
            yield "container_over_grant", labels, is_over(use)
        if (peak := state.peak_bytes.get((use.tenant.uid, use.container, use.gpu))) is not None:
            yield "container_gpu_memory_peak_bytes", (*labels, use.tenant.workload), peak
        if (refused := refusals.get((use.tenant.uid, use.container, use.gpu))) is not None:
            yield "container_refused_allocations_total", labels, refused
    for tenant in state.tenants.by_uid.values():
        for part in tenant.grant.containers:
            for nic in part.nics:
                labels = tenant.namespace, tenant.name, part.name, nic.name
                rate = nic.gbps * _BYTES_PER_GIGABIT
                yield "container_rdma_granted_bytes_per_second", labels, rate
    yield from _pod_samples(state)


def _pod_samples(state: AgentState) -> Iterator[Sample]:
    """Not the sum of the containers' grants, as an init container's room is used again."""
    holders = [tenant for tenant in state.tenants.by_uid.values() if tenant.grant.gpu_use()]
    # `usage` fills in a new agent's silence, but would take half an answer for the truth.
    if state.tenants.held() is None or (holders and not state.usage.uses):
        return
    card_bytes = {gpu.uuid: gpu.memory_mib * MIB for gpu in state.inventory.gpus if gpu.memory_mib}
    uses: dict[str, list[ContainerUse]] = defaultdict(list)
    for use in state.usage.uses:
        uses[use.tenant.uid].append(use)
    readable = card_bytes.keys() - {
        reading.card.gpu.uuid for reading in state.survey.readings if hides_holders(reading)
    }
    yield "agent_gpu_pods", (), len(holders)
    for tenant in holders:
        labels, own = (tenant.namespace, tenant.name), uses[tenant.uid]
        # A card of unknown size counts as held whole.
        grants = tenant.grant.gpu_use().items()
        granted = (
            mib * MIB / card_bytes[uuid] if uuid in card_bytes else 1 for uuid, mib in grants
        )
        yield "pod_gpus_granted", labels, sum(granted)
        if own and all(use.used_bytes is not None and use.gpu in readable for use in own):
            used = ((use.used_bytes or 0) / card_bytes[use.gpu] for use in own)
            yield "pod_gpus_used", labels, sum(used)


def meter_samples(
    state: AgentState, family: str, meters: Mapping[UseKey, TimeMeter]
) -> Iterator[Sample]:
    for use in state.usage.uses:
        labels = use.tenant.namespace, use.tenant.name, use.container, use.gpu
        if meter := meters.get((use.tenant.uid, use.container, use.gpu)):
            yield f"{family}_seconds_total", labels, meter.seconds
            if meter.ratio is not None:
                yield f"{family}_ratio", labels, round(meter.ratio, 4)


def compute_samples(state: AgentState, conduct: Mapping[UseKey, Conduct]) -> Iterator[Sample]:
    for use in state.usage.uses:
        labels = use.tenant.namespace, use.tenant.name, use.container, use.gpu
        part = use.tenant.grant.container(use.container)
        known = conduct.get((use.tenant.uid, use.container, use.gpu))
        if known and part and part.compute and part.compute.controlled:
            yield "container_compute_granted_ratio", labels, part.compute.percent / 100
            yield "container_compute_uncontrolled", labels, known.fault is not None


def idle_samples(state: AgentState, idle: Mapping[ContainerKey, float]) -> Iterator[Sample]:
    for (uid, container), seconds in idle.items():
        if tenant := state.tenants.by_uid.get(uid):
            labels = tenant.namespace, tenant.name, container
            yield "container_gpu_idle_seconds", labels, int(seconds)


def agent_samples(
    registered: Mapping[str, bool], calls: Mapping[tuple[str, str], int], evictions: int
) -> Iterator[Sample]:
    for resource, is_registered in registered.items():
        yield "agent_registered", (resource,), is_registered
    tickets = [names.TICKET] if names.TICKET in registered else []
    for resource in (names.GPU_MEMORY_BLOCKS, names.RDMA_GBPS, *tickets):
        for result in ("served", "refused"):
            yield "agent_allocate_calls_total", (resource, result), calls.get((resource, result), 0)
    yield "agent_evictions_total", (), evictions
