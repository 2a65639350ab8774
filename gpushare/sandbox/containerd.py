"""Starts containerd with all its files in one folder, and talks to it."""

from pathlib import Path

from gpushare.sandbox.commands import Command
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
    service.start(["containerd", f"--config={config}"])
    wait_on([service], namespaces.path(SOCKET).exists, "containerd to listen")
    return service


def ctr(namespaces: Namespaces, arguments: Command) -> str:
    return namespaces.run(["ctr", "--namespace=k8s.io", *arguments])
