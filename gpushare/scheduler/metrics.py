"""The scheduler's metrics. Only the leader reports the cluster's state, so sums count it once."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gpushare.model.cards.compute import WHOLE_CARD
from gpushare.model.resources import GPU_MEMORY, RDMA
from gpushare.model.sizes import MIB
from gpushare.placement.ledger import Ledger
from gpushare.placement.pauses import paced
from gpushare.placement.quotas import borrowed, quota_use
from gpushare.scheduler.leadership import Leadership
from gpushare.scheduler.requeue import Waiting

_BYTES_PER_GBIT = 125_000_000
_QUOTA_FIGURES = {
    "used": "A quota's granted",
    "limit": "A quota's cap on",
    "guaranteed": "A quota's guarantee of",
    "borrowed": "What a quota holds beyond its guarantee of",
}


def compute_metrics(ledger: Ledger) -> Iterator[Metric]:
    """Only of nodes that divide compute."""
    booked, offered = (
        GaugeMetricFamily(f"gpushare_gpu_compute_{name}_ratio", text, labels=["node", "gpu"])
        for name, text in (
            ("booked", "The part of a GPU's time that its pods book, default shares included."),
            ("offered", "The part of a GPU's time that a new pod could be guaranteed."),
        )
    )
    for name, state in paced(ledger.nodes.items()):
        for card in state.open_cards(0) if state.controls_compute else ():
            compute, labels = state.compute_on(card.gpu), [name, card.gpu.uuid]
            closed = compute.uncontrolled or compute.withheld or state.problem
            booked.add_metric(labels, (WHOLE_CARD - compute.free_percent) / WHOLE_CARD)
            offered.add_metric(labels, 0 if closed else max(0, compute.free_percent) / WHOLE_CARD)
    yield from (booked, offered)


def usage_metrics(ledger: Ledger) -> Iterator[Metric]:
    """What `gpushare usage` needs beside the agents' figures."""
    members = GaugeMetricFamily(
        "gpushare_namespace_quota",
        "1 for each quota that a namespace counts against, or for an empty one.",
        labels=["namespace", "quota"],
    )
    for namespace in paced(ledger.namespaces):
        for quota in [quota.name for quota in ledger.usage.quotas_over(namespace)] or [""]:
            members.add_metric([namespace, quota], 1)
    pods = GaugeMetricFamily(
        "gpushare_node_gpu_pods", "Pods with GPUs, on a node that has any.", labels=["node"]
    )
    for name, state in paced(ledger.nodes.items()):
        bound = (grant for uid, grant in state.grants.items() if state.pods[uid].node)
        if count := sum(any(part.gpus for part in grant.containers) for grant in bound):
            pods.add_metric([name], count)
    yield from (members, pods)


class Metrics(Collector):
    def __init__(self, ledger: Ledger, leadership: Leadership, waiting: Waiting) -> None:
        self._ledger, self._leadership, self._waiting = ledger, leadership, waiting
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.registry.register(self)
        self.decision_seconds = Histogram(
            "gpushare_decision_duration_seconds",
            "Time taken to choose a node for a pod.",
            buckets=(0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5),
            registry=self.registry,
        )
        self.binds = Counter(
            "gpushare_binds", "Binds, by result.", ["result"], registry=self.registry
        )
        for result in ("bound", "refused"):
            self.binds.labels(result)

    def collect(self) -> Iterator[Metric]:
        leading = self._leadership.leading
        yield GaugeMetricFamily("gpushare_leader", "1 on the replica that may grant.", leading)
        if leading:
            yield from self._quotas()
            yield from compute_metrics(self._ledger)
            yield from usage_metrics(self._ledger)
            yield self._waiting_pods()
            yield self._unreadable()

    def _quotas(self) -> Iterator[Metric]:
        memory, rdma = (
            {
                kind: GaugeMetricFamily(
                    f"gpushare_quota_{resource}_{kind}_{unit}", f"{text} {what}.", labels=labels
                )
                for kind, text in _QUOTA_FIGURES.items()
            }
            for resource, unit, what, labels in (
                ("gpu_memory", "bytes", "GPU memory, in all or of one model", ["quota", "model"]),
                ("rdma", "bytes_per_second", "RDMA bandwidth", ["quota"]),
            )
        )
        for name, quota in self._ledger.quotas.items():
            use = quota_use(self._ledger, name)
            memory["used"].add_metric([name, ""], use.total(GPU_MEMORY) * MIB)
            rdma["used"].add_metric([name], use.total(RDMA) * _BYTES_PER_GBIT)
            if GPU_MEMORY in quota.limits:
                memory["limit"].add_metric([name, ""], quota.limits[GPU_MEMORY] * MIB)
            if RDMA in quota.limits:
                rdma["limit"].add_metric([name], quota.limits[RDMA] * _BYTES_PER_GBIT)
            for resource, families, labels, unit in (
                (GPU_MEMORY, memory, [name, ""], MIB),
                (RDMA, rdma, [name], _BYTES_PER_GBIT),
            ):
                if resource in quota.guaranteed:
                    beyond = borrowed(self._ledger, name, resource)
                    families["guaranteed"].add_metric(labels, quota.guaranteed[resource] * unit)
                    families["borrowed"].add_metric(labels, beyond * unit)
            for model, limit in quota.model_mib.items():
                memory["used"].add_metric([name, model], use.total(GPU_MEMORY, model) * MIB)
                memory["limit"].add_metric([name, model], limit * MIB)
        yield from (*memory.values(), *rdma.values())

    def _waiting_pods(self) -> Metric:
        family = GaugeMetricFamily(
            "gpushare_waiting_pods", "Pods that ask and are not placed.", labels=["reason"]
        )
        for cause, count in {"other": 0, **self._waiting.by_cause()}.items():
            family.add_metric([cause], count)
        return family

    def _unreadable(self) -> Metric:
        family = GaugeMetricFamily(
            "gpushare_unreadable_objects", "Objects that cannot be read.", labels=["kind"]
        )
        ledger = self._ledger
        nodes = (node.facts for node in ledger.nodes.values() if node.facts.inventory is None)
        for kind, objects in (
            ("Pod", paced(ledger.pods.values())),
            ("Node", nodes),
            ("GPUQuota", ledger.quotas.values()),
            ("GPUPool", ledger.pools.values()),
        ):
            family.add_metric([kind], sum(1 for found in objects if found.problem))
        return family
