"""Checks that this machine can run a sandbox, and installs the system packages that it lacks."""

import glob
import os
import platform
import shutil
import sys
from pathlib import Path

from gpushare.sandbox import cache
from gpushare.sandbox.commands import SandboxError, run, step

CNI_FOLDER = Path("/usr/lib/cni")
_APT = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-oDPkg::Lock::Timeout=300"]

PACKAGES = {
    "buildah": "buildah",
    "containerd": "containerd",
    "containernetworking-plugins": str(CNI_FOLDER / "bridge"),
    "debian-archive-keyring": "/usr/share/keyrings/debian-archive-keyring.gpg",
    "iproute2": "ip",
    "mmdebstrap": "mmdebstrap",
    "mount": "mount",
    "nftables": "nft",
    "runc": "runc",
    "util-linux": "nsenter",
}


def require_root() -> None:
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        raise SandboxError(
            "the sandbox needs Linux on x86-64 or aarch64, and this is "
            f"{platform.system()} on {platform.machine()}; use a Debian virtual machine"
        )
    if os.geteuid() != 0:
        raise SandboxError(
            "the sandbox needs root, to make namespaces and run containerd; run it with sudo"
        )


def prepare() -> None:
    require_root()
    ensure_packages(PACKAGES)
    try:
        run(["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "true"])
    except SandboxError as error:
        raise SandboxError(
            f"this system lets root make no namespaces; a container must be privileged: {error}"
        ) from None


def ensure_packages(packages: dict[str, str]) -> None:
    """Takes each Debian package with a program, or a file pattern, that shows it is there."""
    if not _missing(packages):
        return
    require_root()
    with cache.locked("packages"):
        if missing := _missing(packages):
            _install(missing)
    if missing := _missing(packages):
        raise SandboxError(f"installed but not found: {_listed(missing)}; is /usr/sbin on PATH?")


def update_package_lists() -> None:
    try:
        run([*_APT, "update"])
    except SandboxError as error:
        # One dead third-party source fails the update; the next step shows whether it mattered.
        print(error, file=sys.stderr)


def _missing(packages: dict[str, str]) -> dict[str, str]:
    return {
        package: proof
        for package, proof in packages.items()
        if not (glob.glob(proof) if os.path.isabs(proof) else shutil.which(proof))
    }


def _listed(packages: dict[str, str]) -> str:
    return ", ".join(f"{package} ({proof})" for package, proof in packages.items())


def _install(packages: dict[str, str]) -> None:
    if not shutil.which("apt-get"):
        raise SandboxError(f"there is no apt-get to install what is missing: {_listed(packages)}")
    with step(f"Installing {', '.join(packages)} with apt-get"):
        update_package_lists()
        run([*_APT, "install", "--yes", "--no-install-recommends", *packages])
