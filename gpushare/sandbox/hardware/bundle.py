"""Add the GPUs that a container names to its OCI bundle, as NVIDIA's container toolkit does.

The `nvidia` runtime runs this file as `bundle.py CDI_SPEC RUNC_ARGUMENTS...` before it creates a
container. It starts without site-packages, so it imports nothing of gpushare.
"""

import json
import os
import sys
from typing import Any

_VARIABLE = "NVIDIA_VISIBLE_DEVICES="
_DEVICE_MOUNTS = "/var/run/nvidia-container-devices/"


def requested_devices(config: dict[str, Any]) -> list[str] | None:
    """The devices that a container names, or None if it is to get no driver either."""
    mounted = [
        mount["destination"].removeprefix(_DEVICE_MOUNTS)
        for mount in config.get("mounts") or ()
        # Only /dev/null counts, so that a pod cannot name devices with a volume of its own.
        if mount.get("source") == "/dev/null" and mount["destination"].startswith(_DEVICE_MOUNTS)
    ]
    if mounted:
        return mounted
    values = [entry for entry in config["process"].get("env") or () if entry.startswith(_VARIABLE)]
    value = values[-1].removeprefix(_VARIABLE) if values else ""
    names = [name.strip() for name in value.split(",") if name.strip()]
    if not names or "void" in names:
        return None
    return [] if "none" in names else names


def add_devices(config: dict[str, Any], spec: dict[str, Any], names: list[str]) -> None:
    known = {device["name"]: device["containerEdits"] for device in spec["devices"]}
    nodes = list(spec["containerEdits"]["deviceNodes"])
    for name in names:
        if (edits := known.get(name.removeprefix(spec["kind"] + "="))) is None:
            raise LookupError(f"device error: {name}: unknown device")
        nodes += edits["deviceNodes"]

    # They are null devices, which every container's cgroup already allows.
    devices = config["linux"].setdefault("devices", [])
    for node in nodes:
        if all(device["path"] != node["path"] for device in devices):
            devices.append(node)

    mounts = config.setdefault("mounts", [])
    for edit in spec["containerEdits"]["mounts"]:
        if all(mount["destination"] != edit["containerPath"] for mount in mounts):
            place = {"destination": edit["containerPath"], "source": edit["hostPath"]}
            mounts.append(place | {"type": "bind", "options": edit["options"]})


def _option(arguments: list[str], *flags: str) -> str | None:
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=True):
        flag, joined, value = argument.partition("=")
        if flag in flags:
            return value if joined else following
    return None


def main(spec_path: str, arguments: list[str]) -> int:
    path = os.path.join(_option(arguments, "--bundle", "-b") or ".", "config.json")
    if not os.path.exists(path):
        return 0  # `create` was some other command's argument, or runc will complain itself
    with open(path, "rb") as file:
        config = json.load(file)
    if (names := requested_devices(config)) is None:
        return 0
    with open(spec_path, "rb") as file:
        spec = json.load(file)
    try:
        add_devices(config, spec, names)
    except LookupError as error:
        message = f"nvidia runtime: {error}"
        print(message, file=sys.stderr)
        if log_path := _option(arguments, "--log"):  # where containerd looks for the reason
            with open(log_path, "a") as log:
                print(json.dumps({"level": "error", "msg": message}), file=log)
        return 1
    with open(path, "w") as output:
        json.dump(config, output)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
