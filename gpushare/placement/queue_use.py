"""What Volcano's queues allow and hold, for views. Volcano itself enforces them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpushare.model import names
from gpushare.model.pod import PodFacts
from gpushare.model.quantity import parse_quantity
from gpushare.model.sizes import MIB
from gpushare.placement.ledger import Ledger
from gpushare.placement.usage import Usage


class Queue(NamedTuple):
    name: str
    state: str = "Open"
    # None is no limit.
    gpu_memory_mib: int | None = None
    rdma_gbps: int | None = None


class Gang(NamedTuple):
    queue: str
    min_member: int = 1


@dataclass(frozen=True)
class Queues:
    by_name: Mapping[str, Queue] = field(default_factory=dict)
    # By the namespace and name of the PodGroup.
    gangs: Mapping[tuple[str, str], Gang] = field(default_factory=dict)

    def queue_of(self, pod: PodFacts) -> str | None:
        if pod.scheduler != names.VOLCANO_SCHEDULER:
            return None
        gang = self.gangs.get((pod.namespace, pod.group or ""))
        return gang.queue if gang else pod.queue or "default"

    def held(self, ledger: Ledger) -> dict[str, Usage]:
        held = {name: Usage() for name in self.by_name}
        for pod in ledger.pods.values():
            if pod.grant and not pod.finished and (name := self.queue_of(pod) or "") in held:
                held[name].add(Usage.of(pod.grant))
        return held

    def waiting(self, ledger: Ledger) -> Counter[str | None]:
        return Counter(map(self.queue_of, ledger.waiting()))


def read_queues(
    queues: Iterable[Mapping[str, Any]], pod_groups: Iterable[Mapping[str, Any]]
) -> Queues:
    return Queues(
        {queue["metadata"]["name"]: _read_queue(queue) for queue in queues},
        {
            (group["metadata"]["namespace"], group["metadata"]["name"]): Gang(
                spec.get("queue") or "default", spec.get("minMember") or 1
            )
            for group in pod_groups
            for spec in [group.get("spec") or {}]
        },
    )


def _read_queue(queue: Mapping[str, Any]) -> Queue:
    capability = (queue.get("spec") or {}).get("capability") or {}

    def limit(resource: str, unit: int) -> int | None:
        return parse_quantity(capability[resource]) // unit if resource in capability else None

    return Queue(
        queue["metadata"]["name"],
        (queue.get("status") or {}).get("state") or "Open",
        limit(names.GPU_MEMORY, MIB),
        limit(names.RDMA_GBPS, 1),
    )
