"""Where a pod's hook and accounts lie on its node, in every handover.

``pods`` is the kubelet's folder of that name.
"""

from pathlib import Path

from gpushare.model import names


def hook_volume(pods: Path, uid: str) -> Path:
    return _empty_dir(pods, uid, names.HOOK_VOLUME)


def account_volume(pods: Path, uid: str) -> Path:
    return _empty_dir(pods, uid, names.ACCOUNT_VOLUME)


def hook_folder(pods: Path, uid: str, container: str) -> Path:
    """The container mounts it read-only."""
    return hook_volume(pods, uid) / names.hook_subpath(container)


def account_folder(pods: Path, uid: str, container: str) -> Path:
    """The container may write anything in it."""
    return account_volume(pods, uid) / container


def _empty_dir(pods: Path, uid: str, volume: str) -> Path:
    return pods / uid / "volumes/kubernetes.io~empty-dir" / volume
