"""A picture's totals, for the whole cluster and for each team."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from gpushare.dashboard.picture import Picture, PodRow
from gpushare.inspect.status import NodeSummary
from gpushare.kube.client import Json


@dataclass(slots=True)
class Totals:
    placed: int = 0
    waiting: int = 0
    troubled: int = 0
    granted_mib: int = 0
    # Use is known only of the grants that are measured.
    measured_mib: int = 0
    used_mib: int = 0
    idle: int = 0
    idle_mib: int = 0


def add_up(pods: Iterable[PodRow]) -> Totals:
    totals = Totals()
    for pod in pods:
        totals.troubled += pod.troubled
        if not pod.node:
            totals.waiting += 1
            continue
        totals.placed += 1
        totals.granted_mib += pod.granted_mib
        if (used := pod.used_mib) is not None:
            totals.measured_mib += pod.granted_mib
            totals.used_mib += used
        if pod.idle:
            totals.idle += 1
            totals.idle_mib += pod.idle_mib
    return totals


def is_troubled(node: NodeSummary) -> bool:
    faults = [gpu.unavailable for gpu in node.gpus] + [nic.unavailable for nic in node.nics]
    return bool(node.unavailable) or any(faults)


def summarise_picture(picture: Picture) -> Json:
    nodes, pods = picture.nodes.values(), picture.pods.values()
    gpus = [gpu for node in nodes for gpu in node.gpus]
    by_namespace, coloured = defaultdict(list), Counter[str]()
    for pod in pods:
        by_namespace[pod.namespace].append(pod)
        coloured[picture.team_of[pod.namespace]] += pod.granted_mib
    # As `status` chooses.
    largest = max(nodes, key=lambda node: (node.largest_fit_mib, not node.pools), default=None)
    return {
        "nodes": len(nodes),
        "gpus": len(gpus),
        "models": sorted({gpu.model for gpu in gpus}),
        "memory_mib": sum(gpu.memory_mib for gpu in gpus),
        "pods": add_up(pods),
        "oldest_wait": min((p.since for p in pods if p.since and not p.node), default=None),
        "largest": largest
        and {"mib": largest.largest_fit_mib, "node": largest.name, "pools": largest.pools},
        "whole_gpus_free": sum(node.whole_gpus_free for node in nodes),
        "troubled_nodes": sum(map(is_troubled, nodes)),
        "closed_nodes": sum(bool(node.unavailable) for node in nodes),
        "unavailable_gpus": sum(bool(gpu.unavailable) for gpu in gpus),
        "silent_nodes": len(picture.silent),
        "silence": next(iter(picture.silent.values()), None),
        "teams": [
            {
                "id": team.id,
                "namespaces": team.namespaces,
                "allowances": team.allowances,
                "coloured_mib": coloured[team.id],
                "pods": add_up(pod for name in team.namespaces for pod in by_namespace[name]),
            }
            for team in picture.teams.values()
        ],
        "allowances": picture.allowances,
    }
