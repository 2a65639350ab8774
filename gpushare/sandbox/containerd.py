"""Starts containerd with all its files in one folder, and talks to it."""

import os
from pathlib import Path

from gpushare.sandbox import tools
from gpushare.sandbox.commands import Command, run
from gpushare.sandbox.namespaces import Namespaces
from gpushare.sandbox.services import Service, wait_on

SOCKET = "/run/containerd/containerd.sock"
CRI_PLUGIN = "io.containerd.grpc.v1.cri"


def start(namespaces: Namespaces, folder: Path, root: Path, cri_settings: str = "") -> Service:
    """Needs a private /run. Without ``cri_settings`` it only stores images."""
    disabled = ["io.containerd.internal.v1.opt"]  # It would make /opt/containerd on the host.
    if not cri_settings:
        disabled.append(CRI_PLUGIN)
    config = folder / "containerd.toml"
    config.write_text(
        f'version = 2\nroot = "{root}"\ndisabled_plugins = {disabled}\n{cri_settings}'
    )
    service = Service(namespaces, folder, "containerd")
    boots = _boots(service)
    service.start(_on_path(["containerd", f"--config={config}"]))
    # It listens while it still recovers its containers, and a kubelet that asks then exits.
    wait_on([service], lambda: _boots(service) > boots, "containerd to be ready")
    return service


def _boots(service: Service) -> int:
    log = service.log.read_bytes() if service.log.exists() else b""
    return log.count(b"containerd successfully booted")


def ctr(namespaces: Namespaces, arguments: Command) -> str:
    return namespaces.run(_on_path(["ctr", "--namespace=k8s.io", *arguments]))


def version() -> str:
    return run(_on_path(["containerd", "--version"]))


def container_ids(root: Path) -> list[str]:
    """Of the pods and containers that a containerd knows, whether or not it runs."""
    folders = [root / CRI_PLUGIN / kind for kind in ("sandboxes", "containers")]
    return [entry.name for folder in folders for entry in folder.glob("*")]


def _on_path(command: Command) -> Command:
    """containerd looks for its shim there too."""
    return ["env", f"PATH={tools.containerd()}:{os.environ.get('PATH', os.defpath)}", *command]
