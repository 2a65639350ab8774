"""Runs admission on the objects of a manifest, with no cluster."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from gpushare.admission.check.loose import gpu_mentions, is_within, loose_requests
from gpushare.admission.findings import Finding, Findings, Json
from gpushare.admission.kueue import warn_if_uncharged
from gpushare.admission.mutation import Mutation, mutate
from gpushare.admission.operators import mappings, operator_templates
from gpushare.admission.pods import annotation_path, annotations_of, user_containers
from gpushare.admission.policies import POLICY_SPECS, check_policy
from gpushare.admission.request import other_tools
from gpushare.admission.request.annotations import (
    OUR_KEY,
    gives_amount,
    read_annotations,
    typed_keys,
)
from gpushare.admission.settings import AdmissionSettings
from gpushare.admission.shapes import METADATA, POD, check_shape
from gpushare.admission.traps.namespace_rules import limit_range_traps, resource_quota_traps
from gpushare.admission.workloads import (
    group_and_kind,
    is_volcano_gang,
    kind_meant,
    template_path,
    templates_of,
    warn_of_misplaced_annotations,
)
from gpushare.model import names
from gpushare.model.objects import Pod
from gpushare.model.request import ContainerRequest
from gpushare.model.wording import some

_HOLD_OUR_KEYS = {"annotations", "labels", "limits", "requests", "matchLabels", "nodeSelector"}
_AMOUNTS = dict.fromkeys(("max", "min", "default", "defaultRequest"), "quantities")
_NAMESPACE_RULES: dict[tuple[str, str], Json] = {
    ("", "LimitRange"): {"spec": {"limits": [_AMOUNTS]}},
    ("", "ResourceQuota"): {"spec": {"hard": {}}},
}


@dataclass(slots=True)
class Checked:
    """``place`` says where the object is in its file, for one that has no name."""

    place: str
    kind: str | None = None
    name: str | None = None
    requests: list[ContainerRequest] = field(default_factory=list)
    findings: Findings = field(default_factory=Findings)
    # Whether anything in it has to do with GPUs, though it may not be a request.
    mentions_gpus: bool = False

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}" if self.kind and self.name else self.place


def check_document(document: Any, place: str, settings: AdmissionSettings) -> Iterator[Checked]:
    items = _items_of(document)
    if items is None:
        yield _check_object(document, place, settings)
    for number, item in enumerate(items or (), start=1):
        yield from check_document(item, f"{place}, item {number}", settings)


def _items_of(document: Any) -> list[Any] | None:
    if isinstance(document, list):
        return document
    kind = document.get("kind") if isinstance(document, dict) else None
    if not (isinstance(kind, str) and kind.endswith("List") and "items" in document):
        return None
    items = document["items"] or []
    if not isinstance(items, list):
        return [items]
    # The API server leaves the type out of the items of a PodList and its like.
    typed = {"apiVersion": document.get("apiVersion"), "kind": kind.removesuffix("List") or None}
    return [typed | item if isinstance(item, dict) else item for item in items]


def _check_object(resource: Any, place: str, settings: AdmissionSettings) -> Checked:
    checked = Checked(place)
    findings = checked.findings
    check_shape(resource, {"apiVersion!": str, "kind!": str, **METADATA}, "", findings)
    if isinstance(resource, dict) and isinstance(resource.get("metadata"), dict):
        name = resource["metadata"].get("name") or resource["metadata"].get("generateName")
        checked.kind, checked.name = resource.get("kind"), None if name is None else str(name)
    if findings.faults:
        return checked
    group, checked.kind = group_and_kind(resource)
    if group == names.DOMAIN or checked.kind in POLICY_SPECS:
        _check_our_kind(resource, settings, findings)
    elif meant := kind_meant(resource):
        findings.refuse("kind", f"did you mean {meant}?")
    elif (group, checked.kind) in _NAMESPACE_RULES:
        _check_namespace_rule(resource, settings, findings)
    elif template_path(resource) is None:
        _check_foreign_kind(resource, settings, checked)
    else:
        _check_workload(resource, settings, checked)
    checked.mentions_gpus = group != names.DOMAIN and any(gpu_mentions(resource))
    findings.faults += findings.unknown_containers
    if findings.faults:
        checked.requests.clear()
        findings.notes.clear()
    return checked


def _check_our_kind(resource: Json, settings: AdmissionSettings, findings: Findings) -> None:
    if resource["kind"] not in POLICY_SPECS:
        findings.refuse("kind", f"gpushare's kinds are {' and '.join(POLICY_SPECS)}")
    elif resource["apiVersion"] != names.API_VERSION:
        findings.refuse("apiVersion", f"write {names.API_VERSION}")
    else:
        findings.include(check_policy(resource, settings.context_overhead_mib), "")


def _check_namespace_rule(resource: Json, settings: AdmissionSettings, findings: Findings) -> None:
    check_shape(resource, _NAMESPACE_RULES[group_and_kind(resource)], "", findings)
    if findings.faults:
        return
    if resource["kind"] == "LimitRange":
        findings.warnings += limit_range_traps(resource)
    else:
        opted = settings.namespace_default is not None
        findings.warnings += resource_quota_traps(resource, opted, translates=False)


def _check_workload(resource: Json, settings: AdmissionSettings, checked: Checked) -> None:
    findings = checked.findings
    for path, template in templates_of(resource):
        _check_template(template, path, settings, checked, gang=is_volcano_gang(resource))
    for path, holder, mapping in mappings(resource):
        if holder not in _HOLD_OUR_KEYS:
            for key in filter(gives_amount, mapping):
                findings.refuse(
                    f"{path}[{key}]",
                    "this asks for nothing here: it belongs in the pod's metadata.annotations, "
                    "or in a container's resources.limits",
                )
    if resource["kind"] == "CronJob" and not findings.faults:
        check_shape(resource["spec"]["jobTemplate"], METADATA, "spec.jobTemplate", findings)
    if not findings.faults:
        warn_of_misplaced_annotations(resource, findings)


def _check_foreign_kind(resource: Json, settings: AdmissionSettings, checked: Checked) -> None:
    """Operators' kinds, such as PyTorchJob, hold ordinary pod templates in places of their own."""
    read = {"metadata"}
    for path, template in operator_templates(resource):
        read.add(path)
        keys = (key for *_, mapping in mappings(template) for key in mapping)
        if any(OUR_KEY.search(key) or other_tools.is_known(key) for key in keys):
            _check_template(template, path, settings, checked)
    if checked.requests:
        warn_if_uncharged(resource, settings, None, checked.findings)
    for loose in loose_requests(resource, read):
        read.update(filter(None, (loose.annotations_path, loose.resources_path)))
        _check_template(loose.pod, "", settings, checked, loose.locate)
    unread = [path for path in gpu_mentions(resource) if not is_within(path, read)]
    # Kubernetes' own kinds for rights, admission and the like make no pods.
    if unread and not group_and_kind(resource)[0].endswith(".k8s.io"):
        note = Finding(some(unread, 1), "not checked, as it is not read as a request")
        checked.findings.notes.append(note)
    if not checked.requests and not checked.findings.faults:
        read_annotations(_pod_with(resource), outer := Findings())
        checked.findings.faults += outer.faults
        for key in filter(gives_amount, typed_keys(resource)):
            checked.findings.warn(
                annotation_path(key),
                f"not checked: it has an effect only if a {checked.kind} passes it on to its pods",
            )


def _pod_with(resource: Json) -> Any:
    annotations = {
        key: annotations_of(resource)[key] for key in filter(gives_amount, typed_keys(resource))
    }
    return {"metadata": {"annotations": annotations}, "spec": {"containers": [{"name": "main"}]}}


def _check_template(
    template: Any,
    path: str,
    settings: AdmissionSettings,
    checked: Checked,
    locate: Callable[[Finding], Finding] = lambda finding: finding,
    *,
    gang: bool = False,
) -> None:
    findings = Findings()
    check_shape(template, POD, "", findings)
    if not findings.faults:
        mutation = mutate(template, settings, None, gang=gang)
        findings = mutation.findings
        checked.requests += mutation.request.containers if mutation.request else ()
        if not findings.faults and settings.namespace_default is None:
            _note_conditions(template, mutation, settings)
    for found in (findings.faults, findings.warnings, findings.notes):
        found[:] = map(locate, found)
    checked.findings.include(findings, path)


def _note_conditions(template: Pod, mutation: Mutation, settings: AdmissionSettings) -> None:
    """Says what a translation depends on, as no cluster is at hand to ask."""
    notes, label = mutation.findings.notes, f"the namespace has the label {names.NVIDIA_GPU_MEANS}"
    if (
        notes
        and not mutate(
            template, settings.model_copy(update={"translate": False}), None
        ).findings.notes
    ):
        notes.append(Finding("", f"translated only if admission.translate is on, or {label}"))
    for container in user_containers(mutation.pod):
        for name in other_tools.NVIDIA_GPUS:
            if str(container.resources("limits").get(name, 0)) != "0":
                path = f"{container.path}.resources.limits[{name}]"
                notes.append(Finding(path, f"left to NVIDIA's plugin, unless {label}"))
