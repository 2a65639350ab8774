"""Decides which GPUs a container sees, through the variable that NVIDIA's toolkit reads.

A container's ``env`` beats its image, its ``envFrom`` and the device plugin's answer.
"""

import re

from gpushare.admission.findings import Findings, Json
from gpushare.admission.pods import (
    Container,
    annotation_path,
    annotations_of,
    set_list,
    user_containers,
)
from gpushare.admission.settings import AdmissionSettings
from gpushare.model import names
from gpushare.model.objects import Pod
from gpushare.model.request import ContainerRequest

VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
CUDA_DEVICES = "CUDA_VISIBLE_DEVICES"
MEMORY_VARIABLE = "VOLCANO_GPU_ALLOCATED"
NO_GPUS = {"name": VISIBLE_DEVICES, "value": "void"}
# NVIDIA's toolkit can be set to read a mount under this folder as a request for that GPU.
DEVICE_REQUESTS = "/var/run/nvidia-container-devices"
# Other plugins' GPUs, and not NVIDIA's NICs. The policy gpushare-new-pods has the same pattern.
FOREIGN_GPU = re.compile("nvidia[.]com/(gpu|mig-).*|volcano[.]sh/v?gpu-.*|aliyun[.]com/gpu-mem")
# Annotations that runtimes and their NRI plugins read as devices to add: NVIDIA's own, and general
# ones where they name its devices. gpushare.cel.namesDevices in the chart has the same patterns.
NVIDIA_DEVICES_KEY = re.compile("^nvidia[.]cdi[.]k8s[.]io(/|$)")
ANY_DEVICES_KEY = re.compile(
    "^(cdi[.]k8s[.]io|(cdi-)?devices[.](nri[.]io|noderesource[.]dev|crio[.]io)"
    "|io[.]kubernetes[.]cri-o[.]Devices)([/.]|$)"
)

# Where the agent names the GPUs, the variable is what NVIDIA's own plugin would make it.
_WHEN_THE_AGENT_HANDS_OVER = {
    "cdi": NO_GPUS,
    "volume-mounts": {"name": VISIBLE_DEVICES, "value": DEVICE_REQUESTS},
}


def from_annotation(variable: str, key: str) -> Json:
    reference = {"apiVersion": "v1", "fieldPath": f"metadata.annotations['{key}']"}
    return {"name": variable, "valueFrom": {"fieldRef": reference}}


def show_granted_gpus(
    container: Container,
    request: ContainerRequest | None,
    settings: AdmissionSettings,
    findings: Findings,
) -> None:
    """For every container of a pod that asks, whether or not it does so itself."""
    foreign = foreign_gpu_resource(container)
    ours = [] if foreign else [NO_GPUS]
    if request and request.gpu_count:
        if foreign:
            findings.refuse(
                f"{container.path}.resources.limits[{foreign}]",
                "one container cannot have GPUs from both gpushare and another plugin: remove "
                f"this, and set {names.DOMAIN}/gpu-count for several GPUs",
            )
        memory = from_annotation(MEMORY_VARIABLE, names.MEMORY_PREFIX + container.name)
        ours = [_devices(container, settings.device_handover, findings), memory]
        if container.privileged:
            # It has every card's device file, so only CUDA can make the granted one device 0.
            ours.append(from_annotation(CUDA_DEVICES, names.UUIDS_PREFIX + container.name))
        else:
            _check_cuda_numbers(container, request.gpu_count, findings)
    _set_variables(container, ours, findings)


def refuse_named_devices(pod: Pod, findings: Findings) -> None:
    for key in _device_annotations(pod):
        findings.refuse(
            annotation_path(key),
            "this would add devices beyond the grant: remove it, and set "
            f"{names.DOMAIN}/gpu-count for several GPUs",
        )


def hide_gpus(pod: Pod, findings: Findings) -> None:
    """For a pod that asks for none. What another device plugin hands out is left alone."""
    for key in _device_annotations(pod):
        del annotations_of(pod)[key]
        findings.warn(annotation_path(key), "removed, as a pod has only the GPUs that it asks for")
    for container in user_containers(pod):
        if not foreign_gpu_resource(container):
            _set_variables(container, [NO_GPUS], findings)


def hide_gpus_from_debuggers(pod: Pod, before: Pod, findings: Findings) -> None:
    """Only from the new ephemeral containers, as the others cannot be changed."""
    known = {container["name"] for container in before["spec"].get("ephemeralContainers") or ()}
    for container in pod["spec"].get("ephemeralContainers") or ():
        if container["name"] not in known:
            debugger = Container(container["name"], "app", container, ephemeral=True)
            _set_variables(debugger, [NO_GPUS], findings)


def forget_grant_variables(container: Container) -> None:
    env = container.json.get("env") or []
    set_list(container.json, "env", [entry for entry in env if not _refers_to_grant(entry)])


def foreign_gpu_resource(container: Container) -> str | None:
    """The resource by which it holds GPUs of another device plugin."""
    limits = container.resources("limits")
    return next((n for n in limits if FOREIGN_GPU.fullmatch(n) and str(limits[n]) != "0"), None)


def _devices(container: Container, handover: str, findings: Findings) -> Json:
    if handover == "dra":
        # The ticket replaces it. So a container that misses its ticket, and its hook, has no GPU.
        return NO_GPUS
    if handover in _WHEN_THE_AGENT_HANDS_OVER:
        if container.kind != "init":
            return _WHEN_THE_AGENT_HANDS_OVER[handover]
        findings.warn(
            container.path,
            f"a plain init container gets its GPUs by {VISIBLE_DEVICES} alone, "
            f"which a runtime that is set up for {handover} may ignore",
        )
    return from_annotation(VISIBLE_DEVICES, names.DEVICES_PREFIX + container.name)


def _device_annotations(pod: Pod) -> list[str]:
    return [
        key
        for key, value in annotations_of(pod).items()
        if NVIDIA_DEVICES_KEY.match(key) or (ANY_DEVICES_KEY.match(key) and "nvidia" in str(value))
    ]


def _check_cuda_numbers(container: Container, count: int, findings: Findings) -> None:
    """CUDA numbers only the cards that the container has, whatever they are on the node."""
    for entry in container.json.get("env") or ():
        if entry["name"] != CUDA_DEVICES:
            continue
        numbers = re.findall(r"(?:^|,) *([0-9]{1,9}) *(?=,|$)", str(entry.get("value")))
        if any(int(number) >= count for number in numbers):
            has = "one GPU is number 0" if count == 1 else f"GPUs are numbers 0 to {count - 1}"
            findings.warn(
                f"{container.path}.env[{CUDA_DEVICES}]",
                f"this container's {has}, so CUDA will not find the one named here: remove this",
            )


def _set_variables(container: Container, ours: list[Json], findings: Findings) -> None:
    taken = {VISIBLE_DEVICES, *(entry["name"] for entry in ours)}
    kept = []
    for entry in container.json.get("env") or ():
        if entry["name"] not in taken:
            kept.append(entry)
        elif entry not in _WHEN_THE_AGENT_HANDS_OVER.values():
            findings.warn(
                f"{container.path}.env[{entry['name']}]",
                "your value is ignored, as a container has only the GPUs that it is granted",
            )
    # Ours come first, so that the container's own variables can refer to them.
    set_list(container.json, "env", ours + kept)


def _refers_to_grant(entry: Json) -> bool:
    reference = (entry.get("valueFrom") or {}).get("fieldRef") or {}
    return entry["name"] in (VISIBLE_DEVICES, CUDA_DEVICES, MEMORY_VARIABLE) and (
        f".{names.GRANT_DOMAIN}/" in (reference.get("fieldPath") or "")
    )
