"""Lets queues that read templates charge for what the pods will ask.

Kueue and the operators that make Volcano PodGroups sum templates before any pod webhook has run.
"""

from gpushare.admission.capacity import Capacity, counted_size
from gpushare.admission.findings import Findings, Json
from gpushare.admission.jobs import mutate_job
from gpushare.admission.mutation import mutate
from gpushare.admission.operators import operator_templates
from gpushare.admission.pods import Container, user_containers
from gpushare.admission.resources import resources_for
from gpushare.admission.responses import verdict
from gpushare.admission.settings import AdmissionSettings
from gpushare.admission.shapes import POD, check_shape
from gpushare.admission.visible_devices import foreign_gpu_resource
from gpushare.admission.workloads import group_and_kind
from gpushare.model import names
from gpushare.model.objects import Pod
from gpushare.model.request import ContainerRequest
from gpushare.model.sizes import format_size
from gpushare.placement.ledger import Ledger

_KUEUE_LABEL = "kueue.x-k8s.io/queue-name"


def mutate_queued_job(request: Json, settings: AdmissionSettings, ledger: Ledger) -> Json:
    job = request["object"]
    if group_and_kind(job) == ("batch", "Job"):
        # A job that names no scheduler would be taken for Volcano's.
        job = job | {"spec": job["spec"] | {"schedulerName": names.SCHEDULER}}
    return mutate_job(request | {"object": job}, settings, ledger)


def review_operator_kind(request: Json, settings: AdmissionSettings, ledger: Ledger) -> Json:
    """Only warns. Operators compare and rewrite their templates, each in a way of its own."""
    findings = Findings()
    capacity = Capacity(ledger, request["namespace"])
    warn_if_uncharged(request["object"], settings, capacity, findings)
    return verdict(findings)


def is_kueue_job(resource: Json) -> bool:
    return group_and_kind(resource) == ("batch", "Job") and _has_kueue_label(resource)


def warn_if_uncharged(
    resource: Json, settings: AdmissionSettings, capacity: Capacity | None, findings: Findings
) -> None:
    for path, template in operator_templates(resource):
        shape = Findings()
        check_shape(template, POD, "", shape)
        queue = None if shape.faults else _queue_of(resource, template, settings, capacity)
        request = mutate(template, settings, capacity).request if queue else None
        asking = {c.name: c for c in request.containers} if request else {}
        for container in user_containers(template) if asking else ():
            if container.name in asking:
                mib = counted_size(asking[container.name], capacity, settings.context_overhead_mib)
                if mend := _mend(container, asking[container.name], mib):
                    findings.warn(f"{path}.{container.path}", f"{queue} counts only limits: {mend}")


def _has_kueue_label(resource: Json) -> bool:
    return _KUEUE_LABEL in ((resource.get("metadata") or {}).get("labels") or {})


def _queue_of(
    resource: Json, template: Pod, settings: AdmissionSettings, capacity: Capacity | None
) -> str | None:
    if _has_kueue_label(resource):
        return "Kueue"
    # An operator may be set to use Volcano for everything, which its objects do not show.
    named = template["spec"].get("schedulerName") == names.VOLCANO_SCHEDULER
    return "a Volcano PodGroup" if settings.volcano and (capacity or named) else None


def _mend(container: Container, request: ContainerRequest, mib_each: int) -> str | None:
    wanted = resources_for(request, mib_each, with_blocks=False)
    present = container.resources("limits").keys() | container.resources("requests").keys()
    foreign = foreign_gpu_resource(container) if request.gpu_count else None
    if wanted.keys() <= present and not foreign:
        return None
    mend = f"add `limits: {_flow(wanted)}`"
    annotations = {}
    if request.gpu_percent:
        annotations[f"{request.name}.{names.DOMAIN}/gpu-memory"] = format_size(mib_each)
    if request.gpu_count > 1:
        annotations[f"{request.name}.{names.DOMAIN}/gpu-count"] = str(request.gpu_count)
    if annotations:
        instead = " in place of a share" if request.gpu_percent else ""
        mend += f" and `annotations: {_flow(annotations)}`{instead}"
    return f"{mend}, and remove {foreign}" if foreign else mend


def _flow(mapping: dict[str, str]) -> str:
    return "{" + ", ".join(f'{key}: "{value}"' for key, value in mapping.items()) + "}"
