"""The CDI specs of prepared tickets, which are also all that the plugin keeps on its node.

A reboot empties their folder. The kubelet then has every ticket prepared again.
"""

import re
from pathlib import Path

import orjson

from gpushare.agent.container_edits import AllocationError, ContainerEdits
from gpushare.kube.client import Json
from gpushare.model import names

_KIND = f"{names.DOMAIN}/ticket"
_PREFIX = f"{names.DOMAIN}_"
# The oldest that has a device's path on the node, and so the one that most runtimes read.
_VERSION = "0.5.0"
_UID = re.compile("[-0-9a-z]+")


class CdiSpecs:
    """Files are named ``gpushare.io_CLAIM_POD.json``, by UID. Runtimes read no other ending."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def note(self, claim: str) -> None:
        """The kubelet must be able to unprepare every claim that it asked for, even in vain."""
        self._path(claim, "asked").touch()

    def write(self, claim: str, pod: str, edits: ContainerEdits) -> list[str]:
        """Returns the CDI devices that make these edits."""
        draft = self._path(claim, "draft")
        draft.write_bytes(orjson.dumps(_spec(claim, edits)))
        draft.replace(self._path(claim, f"{pod}.json"))
        return [f"{_KIND}={claim}", *edits.cdi_devices]

    def remove(self, claim: str) -> None:
        for path in self._folder.glob(self._path(claim, "*").name):
            path.unlink(missing_ok=True)

    def prepared_pods(self) -> set[str]:
        return {path.stem.rpartition("_")[2] for path in self._folder.glob(f"{_PREFIX}*.json")}

    def in_use(self) -> bool:
        return any(self._folder.glob(f"{_PREFIX}*"))

    def _path(self, claim: str, ending: str) -> Path:
        if not _UID.fullmatch(claim):
            raise AllocationError(f"{claim!r} is not the UID of a claim")
        return self._folder / f"{_PREFIX}{claim}_{ending}"


def _spec(device: str, edits: ContainerEdits) -> Json:
    encoded = {
        "env": [f"{name}={value}" for name, value in edits.env.items()],
        "mounts": [
            {"containerPath": to, "hostPath": of, "type": "bind", "options": ["bind"]}
            for to, of in edits.mounts.items()
        ],
        "deviceNodes": [
            {"path": to, "hostPath": of, "permissions": "rw"}
            for to, of in edits.device_files.items()
        ],
    }
    return {
        "cdiVersion": _VERSION,
        "kind": _KIND,
        "devices": [{"name": device, "containerEdits": encoded}],
    }
