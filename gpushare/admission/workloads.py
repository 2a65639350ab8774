"""Finds the pod templates in workloads, so that a mistake shows before any pod is made."""

from collections.abc import Iterator
from typing import Any

from gpushare.admission.findings import Findings, Json
from gpushare.admission.pods import annotation_path, annotations_of
from gpushare.admission.request.annotations import typed_keys
from gpushare.model import names

_TEMPLATE = "spec.template"
# By API group and kind. A step that ends in [] is a list.
_TEMPLATE_PATHS = {
    ("", "Pod"): "",
    ("", "PodTemplate"): "template",
    ("", "ReplicationController"): _TEMPLATE,
    ("apps", "DaemonSet"): _TEMPLATE,
    ("apps", "Deployment"): _TEMPLATE,
    ("apps", "ReplicaSet"): _TEMPLATE,
    ("apps", "StatefulSet"): _TEMPLATE,
    ("batch", "CronJob"): f"spec.jobTemplate.{_TEMPLATE}",
    ("batch", "Job"): _TEMPLATE,
    ("batch.volcano.sh", "Job"): "spec.tasks[].template",
}


def group_and_kind(resource: Json) -> tuple[str, str]:
    return str(resource.get("apiVersion")).rpartition("/")[0], str(resource.get("kind"))


def template_path(resource: Json) -> str | None:
    """Empty for a pod, and None for a kind whose templates we cannot find."""
    return _TEMPLATE_PATHS.get(group_and_kind(resource))


def kind_meant(resource: Json) -> str | None:
    """The workload kind that it names in the wrong case, if it does."""
    group, typed = group_and_kind(resource)
    alike = (kind for g, kind in _TEMPLATE_PATHS if g == group and kind.lower() == typed.lower())
    return next((kind for kind in alike if kind != typed), None)


def templates_of(resource: Json) -> list[tuple[str, Any]]:
    """Each with its path. One that is missing is None."""
    path = template_path(resource)
    return [] if path is None else list(_follow(resource, "", path.split(".") if path else []))


def is_volcano_gang(resource: Json) -> bool:
    """Without ``minAvailable``, Volcano sums those of the tasks, or else their replicas."""
    spec = resource.get("spec")
    if group_and_kind(resource) != ("batch.volcano.sh", "Job") or not isinstance(spec, dict):
        return False
    tasks = (task for _, task in _follow(spec, "", ["tasks[]"]) if isinstance(task, dict))
    each = [task.get("minAvailable", task.get("replicas")) for task in tasks]
    counts = [spec["minAvailable"]] if spec.get("minAvailable") else each
    return sum(count for count in counts if isinstance(count, int)) > 1


def warn_of_misplaced_annotations(resource: Json, findings: Findings) -> None:
    """Controllers copy only a template's annotations to its pods."""
    path = template_path(resource)
    if not path:
        return
    inside = [annotations_of(template or {}) for _, template in templates_of(resource)]
    holders = [("", resource)]
    if resource["kind"] == "CronJob":
        holders.append(("spec.jobTemplate.", (resource.get("spec") or {}).get("jobTemplate") or {}))
    for prefix, holder in holders:
        for key in typed_keys(holder):
            if key in (names.JOB_RULES, names.JOB_RECORD):
                continue
            if not any(found.get(key) == annotations_of(holder)[key] for found in inside):
                findings.warn(
                    prefix + annotation_path(key),
                    f"this has no effect on the {resource['kind']}'s pods: "
                    f"move it to {path}.metadata.annotations",
                )


def _follow(value: Any, path: str, steps: list[str]) -> Iterator[tuple[str, Any]]:
    if not steps:
        yield path, value
        return
    key = steps[0].removesuffix("[]")
    inner = value.get(key) if isinstance(value, dict) else None
    path = f"{path}.{key}".removeprefix(".")
    if key == steps[0]:
        yield from _follow(inner, path, steps[1:])
    else:
        for index, item in enumerate(inner if isinstance(inner, list) and inner else [None]):
            yield from _follow(item, f"{path}[{index}]", steps[1:])
