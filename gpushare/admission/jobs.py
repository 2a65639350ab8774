"""Writes resources into a Volcano Job's templates, from which Volcano sums ``minResources``.

Only annotations and resources are written. Each pod is still admitted in full when it is made.
"""

from gpushare.admission.capacity import Capacity
from gpushare.admission.findings import Findings, Json
from gpushare.admission.mutation import copy_of, mutate
from gpushare.admission.pods import annotations_of, branch, user_containers
from gpushare.admission.resources import write_resources
from gpushare.admission.responses import patched
from gpushare.admission.settings import AdmissionSettings
from gpushare.admission.workloads import (
    is_volcano_gang,
    templates_of,
    warn_of_misplaced_annotations,
)
from gpushare.model import names
from gpushare.model.objects import Pod
from gpushare.placement.ledger import Ledger


def mutate_job(request: Json, settings: AdmissionSettings, ledger: Ledger) -> Json:
    if settings.device_handover == "dra":
        # Tickets are for pods, and a queue must see all that a template asks for.
        settings = settings.model_copy(update={"device_handover": "runtime"})
    job, findings = copy_of(request["object"]), Findings()
    warn_of_misplaced_annotations(job, findings)
    capacity = Capacity(ledger, request["namespace"])
    scheduler = (job.get("spec") or {}).get("schedulerName") or names.VOLCANO_SCHEDULER
    stored = dict(templates_of(request.get("oldObject") or {}))
    for path, template in templates_of(job):
        old = stored.get(path)
        # Volcano refuses any change to a template, even one of a Job that is older than gpushare.
        kept = old is not None and (old == template or names.REQUEST not in annotations_of(old))
        if kept or not (template and template.get("spec")):
            continue
        pod = copy_of(template)
        pod["spec"]["schedulerName"] = pod["spec"].get("schedulerName") or scheduler
        mutation = mutate(pod, settings, capacity, gang=is_volcano_gang(job))
        findings.include(mutation.findings, path)
        if mutation.request:
            _take_over(template, mutation.pod)
            if old and annotations_of(old)[names.REQUEST] == mutation.request.to_json():
                _keep_sizes(template, old)
    findings.warnings += findings.unknown_containers
    return patched(request["object"], job, findings)


def _take_over(template: Pod, mutated: Pod) -> None:
    branch(template, "metadata")["annotations"] = annotations_of(mutated)
    resources = {c.name: c.json.get("resources") for c in user_containers(mutated)}
    for container in user_containers(template):
        if (written := resources.get(container.name)) is not None:
            container.json["resources"] = written


def _keep_sizes(template: Pod, old: Pod) -> None:
    """A share's resources follow the smallest card, which may have changed since the creation."""
    limits = {c.name: c.resources("limits") for c in user_containers(old)}
    for container in user_containers(template):
        before = limits.get(container.name, {})
        if ours := {k: v for k, v in before.items() if k.startswith(f"{names.DOMAIN}/") and v}:
            write_resources(container, ours)
