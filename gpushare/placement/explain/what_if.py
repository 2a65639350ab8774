"""Where a pod could run and what keeps it off the other nodes, by every rule that views know."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpushare.model.grant import Grant
from gpushare.model.node import NodeFacts
from gpushare.model.objects import PodSpec
from gpushare.model.pod import PodFacts
from gpushare.placement.evaluation import ANY_TIME, Evaluation
from gpushare.placement.explain.node_filters import (
    CONDITION_TAINT,
    Obstacle,
    host_obstacle,
    node_obstacles,
)
from gpushare.placement.ledger import Ledger
from gpushare.placement.refusal import summarise

# From what rules a node out for good to what may pass in a moment. A node is known by its first
# obstacle, and a pod by the node that comes nearest.
_CAUSES = (
    *("no-devices", "request", "selector", "pool", "model", "no-compute", "size", "taint"),
    *("cordon", "health", "quota", "queue", "rdma", "memory", "fragmentation", "resource"),
    *("compute", "pod-limit", "host-memory", "cpu"),
)
_NO_DEVICES = Obstacle("no-devices", "offers gpushare no GPUs or RDMA")


@dataclass(frozen=True, slots=True)
class Reason:
    cause: str
    message: str
    nodes: Sequence[str] = ()


class Copies(NamedTuple):
    number: int
    # Why there is no room for one more. None when all that were wanted fit.
    limit: Reason | None


@dataclass(frozen=True)
class DryRun:
    ledger: Ledger
    pod: PodFacts
    spec: PodSpec

    def open_nodes(self) -> list[str]:
        """Those that the scheduler would offer to gpushare."""
        return [name for name in sorted(self.ledger.nodes) if not self._scheduler_obstacles(name)]

    def fitting(self) -> list[str]:
        evaluation = Evaluation(self.ledger, self.pod)
        return [name for name in self.open_nodes() if evaluation.plan(name)]

    def reasons(self) -> list[Reason]:
        """Why nodes refuse it, with those that come nearest first."""
        evaluation = Evaluation(self.ledger, self.pod)
        if evaluation.blocked:
            return [Reason(str(evaluation.blocked.cause), evaluation.blocked.message)]
        refusals = summarise({n: r for n in self.ledger.nodes if (r := evaluation.refusal(n))})
        nodes: dict[Obstacle, list[str]] = defaultdict(list)
        for name in sorted(self.ledger.nodes):
            obstacles = self._scheduler_obstacles(name)
            if refusal := refusals.get(name):
                obstacles.append(Obstacle(str(refusal.cause), refusal.message))
            if obstacles:
                nodes[min(obstacles, key=_nearness)].append(name)
        order = sorted(nodes, key=lambda o: (-_nearness(o), -len(nodes[o]), o.message))
        return [Reason(*obstacle, nodes[obstacle]) for obstacle in order]

    def copies(self, wanted: int) -> Copies:
        """How many such pods fit together, filling one node after another."""
        number = 0
        with ExitStack() as booked:
            for node in self.open_nodes():
                while number < wanted and self._book(f"copy-{number}", node, booked):
                    number += 1
            if number == wanted:
                return Copies(number, None)
            no_nodes = Reason(_NO_DEVICES.cause, "the cluster has no nodes")
            return Copies(number, next(iter(self.reasons()), no_nodes))

    def at_best(self) -> "DryRun":
        """The same, were the cluster empty, healthy and uncordoned."""
        ledger = Ledger(self.ledger.settings)
        for state in self.ledger.nodes.values():
            ledger.set_node(_healed(state.facts))
        for namespace in self.ledger.namespaces.values():
            ledger.set_namespace(namespace)
        for quota in self.ledger.quotas.values():
            ledger.set_quota(quota)
        for pool in self.ledger.pools.values():
            ledger.set_pool(pool)
        for queue in self.ledger.queues.queues.values():
            ledger.queues.set_queue(queue)
        if group := self.ledger.queues.group_of(self.pod):
            ledger.queues.set_group(group)
        return replace(self, ledger=ledger)

    def _book(self, uid: str, node: str, booked: ExitStack) -> bool:
        if host_obstacle(self.pod, self.ledger.nodes[node]):
            return False
        plan = Evaluation(self.ledger, self.pod).plan(node)
        if plan:
            copy, grant = replace(self.pod, uid=uid), Grant(ANY_TIME, plan)
            booked.enter_context(self.ledger.trial(add=[(copy, node, grant)]))
        return bool(plan)

    def _scheduler_obstacles(self, node: str) -> list[Obstacle]:
        state = self.ledger.nodes[node]
        if not (state.facts.inventory or state.facts.problem):
            return [_NO_DEVICES]
        host = host_obstacle(self.pod, state)
        return [*node_obstacles(self.spec, state.facts), *([host] if host else [])]


def _nearness(obstacle: Obstacle) -> int:
    return _CAUSES.index(obstacle.cause) if obstacle.cause in _CAUSES else len(_CAUSES)


def _healed(node: NodeFacts) -> NodeFacts:
    inventory = node.inventory and replace(
        node.inventory,
        gpus=tuple(
            replace(gpu, unavailable=None, outside_mib=0, uncontrolled=None)
            for gpu in node.inventory.gpus
        ),
        nics=tuple(replace(nic, unavailable=None) for nic in node.inventory.nics),
    )
    taints = tuple(t for t in node.taints if not t["key"].startswith(CONDITION_TAINT))
    return replace(node, inventory=inventory, problem=None, cordoned=False, taints=taints)
