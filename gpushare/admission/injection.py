"""Adds the init container that installs the hook, and the mounts that load it."""

from collections.abc import Collection

from gpushare.admission.findings import Findings, Json
from gpushare.admission.injector.preload import (
    injector_mounts,
    injector_position,
    other_preload,
    restore_preload,
)
from gpushare.admission.injector.resources import injector_resources
from gpushare.admission.pods import (
    Container,
    absolute,
    add_missing,
    annotations_of,
    branch,
    set_list,
    user_containers,
)
from gpushare.admission.settings import AdmissionSettings
from gpushare.admission.visible_devices import DEVICE_REQUESTS, NO_GPUS, from_annotation
from gpushare.model import names
from gpushare.model.objects import ContainerSpec, Pod, PodSpec
from gpushare.model.pod import FILLED_BY_THE_KUBELET, read_only_mounts
from gpushare.model.sizes import AUTO, format_size

_VOLUME_NAMES = (names.HOOK_VOLUME, names.ACCOUNT_VOLUME)
_HOOK_PATHS = (names.HOOK_DIR, names.ACCOUNT_DIR, names.PRELOAD_FILE)
# Cluster Autoscaler keeps a node whose pods have local volumes that this does not list.
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"


def remove_hook(pod: Pod) -> None:
    """Whatever bears our names is rebuilt, never trusted."""
    spec = pod["spec"]
    first, volumes = spec.get("initContainers") or (), spec.get("volumes") or ()
    set_list(spec, "initContainers", [c for c in first if c["name"] != names.INJECT_CONTAINER])
    set_list(spec, "volumes", [v for v in volumes if v["name"] not in _VOLUME_NAMES])
    for container in user_containers(pod):
        mounts = container.json.get("volumeMounts") or ()
        kept = [
            m for m in mounts if not (m["name"] in _VOLUME_NAMES and m["mountPath"] in _HOOK_PATHS)
        ]
        set_list(container.json, "volumeMounts", kept)
        restore_preload(container)
    listed = _safe_to_evict(pod)
    if theirs := [name for name in listed if name not in _VOLUME_NAMES]:
        annotations_of(pod)[_SAFE_TO_EVICT] = ",".join(theirs)
    elif listed:
        del annotations_of(pod)[_SAFE_TO_EVICT]


def refuse_tampering(container: Container, hooked: bool, findings: Findings) -> None:
    """Call once the hook is removed, when every mount left is the user's own."""
    if container.name == names.INJECT_CONTAINER:
        findings.refuse(container.path, "gpushare needs this name: choose another")
    # The kubelet mounts a file at the termination message's path, too.
    targets = [("terminationMessagePath", container.json.get("terminationMessagePath") or "")]
    for key, target, mounts in (
        ("volumeMounts", "mountPath", container.json.get("volumeMounts")),
        ("volumeDevices", "devicePath", container.json.get("volumeDevices")),
    ):
        for mount in mounts or ():
            targets.append((f"{key}[{mount['name']}]", mount[target]))
            if mount["name"] in _VOLUME_NAMES:
                findings.refuse(
                    f"{container.path}.{key}[{mount['name']}]",
                    "this volume holds the GPU memory limit, and only gpushare mounts it",
                )
    for field, target in targets:
        path = absolute(target)
        for reserved in (DEVICE_REQUESTS, *(_HOOK_PATHS if hooked else ())):
            # The toolkit reads whatever follows its folder's name, even with no slash between.
            if f"{path}/".startswith(reserved if reserved == DEVICE_REQUESTS else f"{reserved}/"):
                findings.refuse(
                    f"{container.path}.{field}",
                    f"gpushare needs {reserved} to hold the container to its grant: "
                    "choose another path",
                )


def check_mounts_above_hook(pod: Pod, container: Container, findings: Findings) -> None:
    """The runtime cannot make our mount points inside a read-only volume."""
    for mount, volume in read_only_mounts(pod["spec"], container.json):
        path = absolute(mount["mountPath"])
        below = next((ours for ours in _HOOK_PATHS if ours.startswith(f"{path}/")), None)
        if below is None:
            continue
        field = f"{container.path}.volumeMounts[{mount['name']}]"
        cause = f"gpushare mounts {below} inside this read-only volume, so the container"
        in_part = mount.get("subPath") or mount.get("subPathExpr")
        if below == names.PRELOAD_FILE:
            # A whole /etc may well have this file.
            findings.warn(field, f"{cause} starts only if the volume has that file")
        elif in_part or FILLED_BY_THE_KUBELET.isdisjoint(volume):
            findings.refuse(
                field, f"{cause} could not start: mount it further down, such as at {path}/app"
            )


def add_hook(
    pod: Pod,
    hooked: list[Container],
    earlier: ContainerSpec,
    settings: AdmissionSettings,
    bounded: Collection[str] | None,
) -> None:
    """``earlier`` is the init container that the pod came with, or empty."""
    spec = pod["spec"]
    # With tickets the agent fills the volumes, but it cannot wait for another preload file.
    if settings.device_handover != "dra" or any(map(other_preload, hooked)):
        injector = _injector(spec, hooked, earlier, settings)
        before = Container(names.INJECT_CONTAINER, "init", earlier)
        injector["resources"] = injector_resources(hooked, before, bounded)
        starting = list(spec.get("initContainers") or ())
        starting.insert(injector_position(pod, hooked), injector)
        spec["initContainers"] = starting
        add_missing(spec, "imagePullSecrets", settings.image_pull_secrets)
    add_missing(spec, "volumes", _volumes(settings))
    evictable = ",".join((*_safe_to_evict(pod), *_VOLUME_NAMES))
    branch(pod, "metadata", "annotations")[_SAFE_TO_EVICT] = evictable
    for container in hooked:
        add_missing(container.json, "volumeMounts", _mounts(container))


def _volumes(settings: AdmissionSettings) -> tuple[Json, ...]:
    # The arbiter writes the gate many times a second, and must never wait for a disk.
    hook = {"medium": "Memory"} if settings.compute else {}
    return (
        {"name": names.HOOK_VOLUME, "emptyDir": hook},
        {"name": names.ACCOUNT_VOLUME, "emptyDir": {"medium": "Memory"}},
    )


def _safe_to_evict(pod: Pod) -> list[str]:
    listed = annotations_of(pod).get(_SAFE_TO_EVICT)
    return str(listed).split(",") if listed else []


def _mounts(container: Container) -> tuple[Json, ...]:
    hook = {"name": names.HOOK_VOLUME, "readOnly": True}
    folder = names.hook_subpath(container.name)
    preload = names.PRELOAD_SUBPATH
    if other_preload(container):
        preload = f"{folder}/{preload}"
    return (
        {**hook, "mountPath": names.HOOK_DIR, "subPath": folder},
        {**hook, "mountPath": names.PRELOAD_FILE, "subPath": preload},
        {"name": names.ACCOUNT_VOLUME, "mountPath": names.ACCOUNT_DIR, "subPath": container.name},
    )


def _injector(
    spec: PodSpec, hooked: list[Container], earlier: ContainerSpec, settings: AdmissionSettings
) -> ContainerSpec:
    """Admission plugins run again after us, and then refuse a pod that has lost their changes.

    So a few harmless ones are kept: AlwaysPullImages', a LimitRange's, and an assigned user.
    """
    chosen = settings.context_overhead
    overhead = AUTO if chosen is None else format_size(chosen) if chosen else "0"
    always_pull = earlier.get("imagePullPolicy") == "Always"
    security = _security(spec, earlier.get("securityContext") or {})
    profiled = any("seccompProfile" in (c.json.get("securityContext") or {}) for c in hooked)
    if settings.openshift and not profiled:
        # The SCC anyuid forbids a profile. One that needs it gives the whole pod its own.
        del security["seccompProfile"]
    return {
        "name": names.INJECT_CONTAINER,
        "image": settings.image,
        "imagePullPolicy": "Always" if always_pull else settings.image_pull_policy,
        "command": ["gpushare", "inject", "--context-overhead", overhead],
        "env": [NO_GPUS, from_annotation(names.GRANT_VARIABLE, names.GRANT)],
        "securityContext": security,
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": names.HOOK_VOLUME, "mountPath": names.INJECT_HOOK_DIR},
            {"name": names.ACCOUNT_VOLUME, "mountPath": names.INJECT_ACCOUNT_DIR},
            *injector_mounts(hooked),
        ],
    }


def _security(spec: PodSpec, earlier: Json) -> Json:
    """Passes the ``restricted`` level, as whichever user the pod or the platform chooses."""
    kept: Json = {
        k: earlier[k] for k in ("runAsUser", "runAsGroup", "seLinuxOptions") if k in earlier
    }
    user = kept.get("runAsUser", (spec.get("securityContext") or {}).get("runAsUser"))
    return {
        **kept,
        "runAsNonRoot": user != 0,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": True,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
