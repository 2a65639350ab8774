"""The JSON for each part of the page. A browser gets only the rows that it shows."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

from gpushare.dashboard.filters import PageFilter
from gpushare.dashboard.picture import Picture, PodRow, is_idle, used_mib
from gpushare.dashboard.summary import is_troubled
from gpushare.inspect.explain import Explanation
from gpushare.inspect.status import Holder, NodeSummary
from gpushare.inspect.top import TopRow
from gpushare.kube.client import Json
from gpushare.model.wording import some

# By a waiting pod's UID. None until it has been worked out.
Reasons = Callable[[str], Explanation | None]

_HEAD_OF_QUEUE = 5
_ORDERS: dict[str, Callable[[PodRow], float]] = {
    "granted": lambda pod: -pod.granted_mib,
    "used": lambda pod: -(pod.used_mib or 0),
    "unused": lambda pod: 0 if pod.used_mib is None else pod.used_mib - pod.granted_mib,
    "age": lambda pod: pod.since or 0,
}


def gpus_view(chosen: PageFilter, limit: int, reasons: Reasons) -> Json:
    nodes = chosen.nodes()
    names = {node.name for node in nodes}
    return {
        "total": len(nodes),
        "nodes": [node_view(chosen, node) for node in nodes[:limit]],
        "map": [
            (node.name, _percent_granted(node), is_troubled(node), node.name in names)
            for node in chosen.picture.nodes.values()
        ],
        "queue": queue_view(chosen, _HEAD_OF_QUEUE, reasons),
    }


def queue_view(chosen: PageFilter, limit: int, reasons: Reasons) -> Json:
    picture = chosen.picture
    pods = [pod for pod in picture.pods.values() if not pod.node and chosen.takes_pod(pod)]
    rows = []
    for pod in pods[:limit]:
        told = reasons(pod.uid)
        why = told and {"cause": told.cause, "message": told.message, "remedies": told.remedies}
        rows.append(pod_view(picture, pod) | {"why": why})
    return {"total": len(pods), "pods": rows}


def pods_view(chosen: PageFilter, limit: int, order: str) -> Json:
    pods = chosen.pods()
    if order in _ORDERS:
        pods.sort(key=_ORDERS[order])
    return {"total": len(pods), "pods": [pod_view(chosen.picture, pod) for pod in pods[:limit]]}


def pod_view(picture: Picture, pod: PodRow) -> Json:
    return _fields(pod) | _use_view(pod.uses) | {"team": picture.team_of[pod.namespace]}


def node_view(chosen: PageFilter, node: NodeSummary) -> Json:
    picture = chosen.picture
    of_pods = chosen.without_search if chosen.names_node(node) else chosen

    def holders(held: Sequence[Holder], gpu: str | None = None) -> list[Json]:
        views = []
        for holder in held:
            pod = picture.pods[holder.namespace, holder.pod]
            uses = [use for use in pod.uses if use.gpu == gpu]
            more = {
                "team": picture.team_of[pod.namespace],
                "compute": " + ".join(map(str, holder.compute)),
                "chosen": of_pods.takes_pod(pod),
            }
            views.append(_fields(holder) | _use_view(uses) | more)
        return views

    return _fields(node) | {
        "gpus": [_fields(gpu) | {"pods": holders(gpu.pods, gpu.uuid)} for gpu in node.gpus],
        "nics": [_fields(nic) | {"pods": holders(nic.pods)} for nic in node.nics],
        "silence": picture.silent.get(node.name),
    }


def explanation_view(told: Explanation) -> Json:
    reasons = [_fields(reason) | {"nodes": some(reason.nodes)} for reason in told.reasons]
    return _fields(told) | {"reasons": reasons}


def _use_view(uses: Sequence[TopRow]) -> Json:
    rows = [_fields(use) | {"idle": is_idle(use), "long_idle": use.long_idle} for use in uses]
    return {"used_mib": used_mib(uses), "uses": rows}


def _percent_granted(node: NodeSummary) -> int:
    offered = sum(gpu.memory_mib for gpu in node.gpus)
    return 100 * sum(gpu.granted_mib for gpu in node.gpus) // offered if offered else 0


def _fields(value: Any) -> Json:
    return {field.name: getattr(value, field.name) for field in fields(value)}
