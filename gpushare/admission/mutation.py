"""Turns a pod that asks into one that can be granted, and held to its grant."""

from dataclasses import dataclass, replace
from typing import TypeVar

import orjson

from gpushare.admission.capacity import Capacity, counted_size, warn_if_it_never_fits
from gpushare.admission.driver_limits import set_driver_limit
from gpushare.admission.findings import Findings
from gpushare.admission.injection import (
    add_hook,
    check_mounts_above_hook,
    refuse_tampering,
    remove_hook,
)
from gpushare.admission.injector.preload import move_preloads
from gpushare.admission.injector.tickets import add_tickets, remove_tickets
from gpushare.admission.pods import (
    DEFAULT_CONTAINER,
    Container,
    annotations_of,
    branch,
    injector_of,
    user_containers,
)
from gpushare.admission.rdma import warn_of_rdma, warn_of_reboots
from gpushare.admission.request.annotations import default_container, is_written_by_us, typed_keys
from gpushare.admission.request.read import asks_for_zero, read_request, refuse_misdirected_keys
from gpushare.admission.request.translate import Scope, blame_sources, translate
from gpushare.admission.resources import resources_for, warn_of_replaced_limits, write_resources
from gpushare.admission.scheduling import steer
from gpushare.admission.settings import AdmissionSettings
from gpushare.admission.traps.cards import warn_if_over_quota, warn_of_choice
from gpushare.admission.traps.compute import warn_if_undivided
from gpushare.admission.traps.pods import warn_of_defaults, warn_of_leftovers
from gpushare.admission.visible_devices import (
    forget_grant_variables,
    hide_gpus,
    refuse_named_devices,
    show_granted_gpus,
)
from gpushare.model import names
from gpushare.model.installation import uses_blocks
from gpushare.model.objects import Pod
from gpushare.model.request import ContainerRequest, Request
from gpushare.model.resize.ask import is_kueues

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Mutation:
    """With faults among the findings, the pod and the request are of no use."""

    pod: Pod
    request: Request | None
    findings: Findings


def copy_of(resource: T) -> T:
    copy: T = orjson.loads(orjson.dumps(resource))
    return copy


def mutate(
    original: Pod, settings: AdmissionSettings, capacity: Capacity | None, *, gang: bool = False
) -> Mutation:
    """Takes a pod or a pod template. ``capacity`` is None where there is no cluster.

    ``gang`` is for a template whose workload makes its pods a gang of Volcano's.
    """
    findings = Findings()
    pod = copy_of(original)
    if not pod["spec"].get("containers"):
        findings.refuse("spec.containers", "a pod needs at least one container")
        return Mutation(pod, None, findings)

    # 1. Read what was typed, for gpushare or for another tool.
    refuse_misdirected_keys(pod, findings)
    bare_gpu = capacity.bare_gpu if capacity else settings.namespace_default
    gang |= bool(capacity and capacity.is_gang(annotations_of(pod).get(names.VOLCANO_GROUP)))
    sources = translate(pod, Scope(settings.translate, bare_gpu, settings.compute, gang), findings)
    warn_of_defaults(pod, findings)
    request = read_request(pod, settings.context_overhead_mib, findings, volcano_gang=gang)
    if findings.faults:
        blame_sources(findings, sources)
        return Mutation(pod, None, findings)

    # 2. Drop what an earlier admission or grant left, or what imitates it.
    _forget(pod)
    asking = {c.name: c for c in request.containers} if request else {}
    for container in user_containers(pod):
        _count(container, asking.get(container.name), settings, capacity, findings)
    warn_of_replaced_limits(original, pod, asking, findings)
    if request is None:
        if asks_for_zero(original):
            hide_gpus(pod, findings)
        return Mutation(pod, None, findings)

    # 3. Hold each container to what it will be granted.
    hooked = {c.name: c for c in user_containers(pod) if c.name in asking and asking[c.name].hooked}
    refuse_named_devices(pod, findings)
    move_preloads(pod, list(hooked.values()), findings)
    for container in user_containers(pod):
        refuse_tampering(container, container.name in hooked, findings)
        show_granted_gpus(container, asking.get(container.name), settings, findings)
        set_driver_limit(container, settings.driver_limits and container.name in hooked, findings)
        _warn_if_privileged(container, findings)
    warn_of_rdma(pod, request, capacity, findings)
    warn_of_reboots(pod, request, settings.device_handover, findings)
    for container in hooked.values():
        check_mounts_above_hook(pod, container, findings)
    if hooked:
        bounded = capacity.bounded_resources if capacity else None
        add_hook(pod, list(hooked.values()), injector_of(original) or {}, settings, bounded)
        resizable = not is_kueues((pod.get("metadata") or {}).get("labels") or ())
        request = replace(request, driver_limits=settings.driver_limits, resizable=resizable)
    if settings.device_handover == "dra":
        add_tickets(pod, request, keep_rdma_handles=capacity is not None and capacity.counts_rdma)

    # 4. Send it to a scheduler, with the request.
    warn_of_leftovers(pod, request, bool(sources), findings)
    if capacity:
        warn_if_over_quota(request, capacity, findings)
    steer(pod, request, settings, findings)
    _store(pod, request)
    return Mutation(pod, request, findings)


def _forget(pod: Pod) -> None:
    annotations = annotations_of(pod)
    for key in list(filter(is_written_by_us, annotations)):
        del annotations[key]
    remove_hook(pod)
    remove_tickets(pod)
    for container in user_containers(pod):
        forget_grant_variables(container)


def _count(
    container: Container,
    request: ContainerRequest | None,
    settings: AdmissionSettings,
    capacity: Capacity | None,
    findings: Findings,
) -> None:
    overhead = settings.context_overhead_mib
    resources = {}
    if request:
        size = counted_size(request, capacity, overhead)
        resources = resources_for(request, size, uses_blocks(settings.device_handover))
    write_resources(container, resources)
    if request and capacity:
        warn_if_it_never_fits(request, container.path, capacity, overhead, findings)
        warn_of_choice(request, container.path, capacity, findings)
        if request.compute:
            warn_if_undivided(container.path, capacity, settings.compute, findings)


def _warn_if_privileged(container: Container, findings: Findings) -> None:
    if container.privileged:
        findings.warn(
            f"{container.path}.securityContext.privileged",
            "a privileged container sees every GPU and NIC of its node, whatever it is granted",
        )


def _store(pod: Pod, request: Request) -> None:
    annotations = branch(pod, "metadata", "annotations")
    if any(key.startswith(f"{names.DOMAIN}/") for key in typed_keys(pod)):
        # The request must stay with this container if another webhook puts one before it.
        annotations[DEFAULT_CONTAINER] = default_container(pod)
    annotations[names.REQUEST] = request.to_json()
