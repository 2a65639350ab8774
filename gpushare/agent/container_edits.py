"""What a container needs for its grant, as plain data that each front end encodes."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from gpushare.agent.devices.rdma import NIC_VARIABLE, UsableNic
from gpushare.agent.settings import AgentSettings
from gpushare.model.errors import GpushareError
from gpushare.model.grant import ContainerGrant
from gpushare.model.installation import Handover
from gpushare.model.objects import ContainerSpec

_VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
# NVIDIA's toolkit can read each mount of /dev/null below this folder as a request for a card.
_MOUNTS_FOLDER = "/var/run/nvidia-container-devices"
# In most images, /var/run is a link to /run.
_ABOVE_MOUNTS = ("var", "var/run", "run")
# NVIDIA's runtime describes such a device when it is asked for one. Only it knows the kind.
_AUTOMATIC_KIND = "runtime.nvidia.com/gpu"
# What `nvidia-ctk cdi generate` writes.
_GENERATED_KIND = "nvidia.com/gpu"
_CONTROL_FILES = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia-modeset")


class AllocationError(GpushareError):
    """The kubelet fails the pod with this message."""


@dataclass(frozen=True, slots=True)
class ContainerEdits:
    env: Mapping[str, str] = field(default_factory=dict)
    # Both give the node's path for each path in the container.
    mounts: Mapping[str, str] = field(default_factory=dict)
    device_files: Mapping[str, str] = field(default_factory=dict)
    cdi_devices: tuple[str, ...] = ()


def toolkit_cdi_kind(settings: AgentSettings, own_environment: Mapping[str, str]) -> str | None:
    """None where the node's toolkit takes bare UUIDs.

    The agent's container asks for "all". In a CDI mode the toolkit then changes that to "void".
    """
    mode = settings.toolkit_mode
    if mode == "cdi" or (mode == "auto" and own_environment.get(_VISIBLE_DEVICES) == "void"):
        return settings.cdi_kind or _AUTOMATIC_KIND
    return None


def admitted_for(container: ContainerSpec) -> Handover | None:
    """Of one that has blocks. Its variable cannot change, though the chart's handover may have."""
    for entry in container.get("env") or ():
        if entry["name"] == _VISIBLE_DEVICES:
            if "valueFrom" in entry:
                return "envvar"
            return "volume-mounts" if entry.get("value") == _MOUNTS_FOLDER else "cdi"
    return None


def gpu_edits(
    grant: ContainerGrant,
    minors: Mapping[str, int | None],
    cdi_kind: str | None,
    settings: AgentSettings,
    read_only_paths: Iterable[str] = (),
) -> ContainerEdits:
    if settings.device_handover == "cdi":
        devices = grant.gpu_names(settings.cdi_kind or _GENERATED_KIND)
        return ContainerEdits({_VISIBLE_DEVICES: "void"}, cdi_devices=tuple(devices))
    by_variable = settings.device_handover != "volume-mounts"
    variable = ",".join(grant.gpu_names(cdi_kind)) if by_variable else _MOUNTS_FOLDER
    # With the variable too: a toolkit that ignores it reads these, and others pass them over.
    folder = f"{_MOUNTS_FOLDER}/cdi/{cdi_kind}" if cdi_kind else _MOUNTS_FOLDER
    mounts = {f"{folder}/{gpu.uuid}": "/dev/null" for gpu in grant.gpus}
    if by_variable and any(
        os.path.normpath(p).strip("/") in _ABOVE_MOUNTS for p in read_only_paths
    ):
        # The runtime could not make the mount points, and the container would not start.
        mounts = {}
    # The toolkit adds these files too, but unknown to systemd, whose next reload takes them away.
    cards = [f"nvidia{minor}" for g in grant.gpus if (minor := minors.get(g.uuid)) is not None]
    files = _device_files([*cards, *_CONTROL_FILES], settings)
    return ContainerEdits({_VISIBLE_DEVICES: variable}, mounts, files)


def nic_edits(
    grant: ContainerGrant, usable: Iterable[UsableNic], settings: AgentSettings
) -> ContainerEdits:
    by_name = {nic.adapter.name: nic for nic in usable}
    if gone := [nic.name for nic in grant.nics if nic.name not in by_name]:
        raise AllocationError(f"NIC {gone[0]} is no longer active")
    nics = [by_name[nic.name] for nic in grant.nics]
    files = [f"infiniband/{nic.adapter.uverbs}" for nic in nics]
    return ContainerEdits(
        env={
            # Without the "=", NCCL matches prefixes, and mlx5_1 would take in mlx5_10.
            "NCCL_IB_HCA": "=" + ",".join(nic.adapter.name for nic in nics),
            "UCX_NET_DEVICES": ",".join(f"{nic.adapter.name}:{nic.port.number}" for nic in nics),
            NIC_VARIABLE: nics[0].adapter.name,
            "GPUSHARE_RDMA_GBPS": str(sum(nic.gbps for nic in grant.nics)),
        },
        device_files=_device_files([*files, "infiniband/rdma_cm"], settings),
    )


def _device_files(names: Iterable[str], settings: AgentSettings) -> dict[str, str]:
    """Only those that the node has: a missing one would keep the container from starting."""
    # A driver in a container has its own /dev. One that is merely unpacked elsewhere has none.
    folders = (
        (settings.mounts.driver / "dev", settings.driver_root / "dev"),
        (settings.mounts.dev, "/dev"),
    )
    files = {}
    for name in names:
        if host := next((host for seen, host in folders if os.path.exists(seen / name)), None):
            files[f"/dev/{name}"] = f"{host}/{name}"
    return files
