"""How the simulated GPUs reach containers: device nodes, a CDI spec and the `nvidia` runtime.

As with the real driver, a container can use the GPUs whose /dev/nvidiaN it has.
"""

import json
import os
import shlex
import shutil
import stat
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from gpushare.model.errors import GpushareError
from gpushare.sandbox.hardware.parts import SimGpu, SimNic, Toolkit

LIBRARIES = ("libcuda.so.1", "libnvidia-ml.so.1")

# Between them, searched by every distribution's loader without ldconfig or a variable.
_LIBRARY_FOLDERS = ("/usr/lib", "/usr/lib64")
_STATE_IN_CONTAINERS = "/.simgpu"  # also in native/simgpu/state.h
_CONTROL_NODES = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia-modeset")
_NULL_MAJOR, _NULL_MINOR = 1, 3
_CDI_SPEC = "nvidia.json"
_SETTINGS = "toolkit.json"
_AUTOMATIC_KIND = "runtime.nvidia.com/gpu"
_MANAGEMENT_KIND = "management.nvidia.com/gpu"
_INITIAL_MOUNT_NAMESPACE = 0xEFFFFFF8

# containerd calls the runtime for every operation. Only `create` and `run` start Python.
_RUNTIME = """\
#!/bin/sh
case " $* " in
*" create "* | *" run "*) {edit_bundle} "$@" </dev/null || exit 1 ;;
esac
exec {runc} "$@"
"""


def set_up_toolkit(
    toolkit: Toolkit, folder: Path, gpus: Sequence[SimGpu], runtime: Path, cdi_folder: Path
) -> None:
    state_mount = _mount(folder / "state", _STATE_IN_CONTAINERS, "rw")
    driver = _cdi_spec(folder, gpus, state_mount)
    on_disk, default_kind = driver, _AUTOMATIC_KIND
    if toolkit.mode == "operator":
        everything = [device for device in driver["devices"] if device["name"] == "all"]
        on_disk = driver | {"kind": _MANAGEMENT_KIND, "devices": everything}
        default_kind = _MANAGEMENT_KIND
    settings = asdict(toolkit) | {
        "default_kind": default_kind,
        "cdi_devices": [f"{on_disk['kind']}={device['name']}" for device in on_disk["devices"]],
        "driver": driver,
        "state_mount": state_mount,
        "machine": str(folder),
    }
    script = Path(__file__).with_name("bundle.py")
    edit_bundle = shlex.join([sys.executable, "-IS", str(script), str(folder / _SETTINGS)])
    runc = toolkit.runtime or shutil.which("runc") or "runc"
    cdi_folder.mkdir(exist_ok=True)
    _replace(cdi_folder / _CDI_SPEC, json.dumps(on_disk, indent=2))
    _replace(folder / _SETTINGS, json.dumps(settings, indent=2))
    _replace(runtime, _RUNTIME.format(edit_bundle=edit_bundle, runc=shlex.quote(runc)), 0o755)


def read_toolkit(folder: Path) -> Toolkit:
    settings = json.loads((folder / _SETTINGS).read_text())
    return Toolkit(**{field.name: settings[field.name] for field in fields(Toolkit)})


def _cdi_spec(folder: Path, gpus: Sequence[SimGpu], state_mount: object) -> dict[str, Any]:
    """The one list of what a container gets, as the toolkit's packages generate it."""
    libraries = [
        _mount(folder / "lib" / name, f"{target}/{name}", "ro")
        for name in LIBRARIES
        for target in _LIBRARY_FOLDERS
    ]
    devices = {"all": [f"nvidia{index}" for index in range(len(gpus))]}
    for index, gpu in enumerate(gpus):
        devices[str(index)] = devices[gpu.uuid] = [f"nvidia{index}"]
    return {
        "cdiVersion": "0.5.0",
        "kind": "nvidia.com/gpu",
        "containerEdits": {
            "env": ["NVIDIA_VISIBLE_DEVICES=void"],
            "mounts": [state_mount, *libraries],
            "deviceNodes": list(map(_node, _CONTROL_NODES)),
        },
        "devices": [
            {"name": name, "containerEdits": {"deviceNodes": list(map(_node, nodes))}}
            for name, nodes in devices.items()
        ],
    }


def _replace(path: Path, text: str, mode: int = 0o644) -> None:
    """In one step, as a running containerd may read the file at any time."""
    draft = path.with_suffix(".draft")
    draft.write_text(text)
    draft.chmod(mode)
    draft.replace(path)


def install(folder: Path, gpus: Sequence[SimGpu], nics: Sequence[SimNic]) -> None:
    if os.geteuid() != 0 or os.stat("/proc/self/ns/mnt").st_ino == _INITIAL_MOUNT_NAMESPACE:
        raise GpushareError("simulated devices need root and a mount namespace of their own")
    nodes = [*_CONTROL_NODES, *(f"nvidia{index}" for index in range(len(gpus)))]
    if nics:
        nodes += ["infiniband/rdma_cm", *(f"infiniband/{nic.uverbs}" for nic in nics)]
    _replace_dev(folder / "dev", nodes)
    # Through this, `self` tells a process in a container its ID on the node.
    _run_mount("-t", "proc", "-o", "ro,hidepid=2", "proc", folder / "state/proc")


def _replace_dev(draft: Path, nodes: Sequence[str]) -> None:
    """All mount namespaces share one /dev, so new nodes go in a copy that is mounted over it."""
    draft.mkdir(exist_ok=True)
    _run_mount("--make-rprivate", "/dev")
    _run_mount("-t", "tmpfs", "-o", "mode=755,nosuid", "simgpu-dev", draft)
    _run_mount("--make-private", draft)
    for entry in Path("/dev").iterdir():
        if not entry.name.startswith(("nvidia", "infiniband")):  # real cards stay out of reach
            _copy_dev_entry(entry, draft / entry.name)
    for name in nodes:
        (draft / name).parent.mkdir(exist_ok=True)
        os.mknod(draft / name, stat.S_IFCHR, os.makedev(_NULL_MAJOR, _NULL_MINOR))
        (draft / name).chmod(0o666)
    _run_mount("--rbind", draft, "/dev")


def _copy_dev_entry(source: Path, target: Path) -> None:
    status = source.lstat()
    if stat.S_ISLNK(status.st_mode):
        target.symlink_to(source.readlink())
    elif stat.S_ISDIR(status.st_mode):
        target.mkdir()
        _run_mount("--rbind", source, target)
    elif stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode):
        os.mknod(target, status.st_mode, status.st_rdev)
        os.chown(target, status.st_uid, status.st_gid)
        target.chmod(stat.S_IMODE(status.st_mode))


def _run_mount(*arguments: str | Path) -> None:
    command = ["mount", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise GpushareError(f"`{shlex.join(command)}` failed: {result.stderr.strip()}")


def _mount(source: Path, target: str, access: str) -> dict[str, object]:
    options = ["rbind", access, "nosuid", "nodev"]
    return {"hostPath": str(source), "containerPath": target, "options": options}


def _node(name: str) -> dict[str, object]:
    return {
        "path": f"/dev/{name}",
        "type": "c",
        "major": _NULL_MAJOR,
        "minor": _NULL_MINOR,
        "fileMode": 0o666,
    }
