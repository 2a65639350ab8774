"""Publishes the node's tickets: like devices that stand for no hardware."""

import asyncio
import contextlib
import hashlib
import logging
from typing import NoReturn

from gpushare.kube.client import ApiError, Client, Json
from gpushare.kube.watch import Mirror, follow_with_long_watches
from gpushare.model import names

log = logging.getLogger(__name__)

_SLICES = f"{names.DRA_API}/resourceslices"
# The most that the API server takes in one slice.
_PER_SLICE = 128
# Over two containers for each of a default kubelet's 110 pods. Each slice slows kube-scheduler.
_SLICE_COUNT = 2
_PAUSE = 1.0


def slices_of(node: str) -> list[Json]:
    # A node's name may itself be as long as a name can be.
    stem = f"{node[:200]}-gpushare-{hashlib.sha256(node.encode()).hexdigest()[:5]}"
    pool = {"name": node, "generation": 1, "resourceSliceCount": _SLICE_COUNT}
    return [
        {
            "metadata": {"name": f"{stem}-{index}"},
            "spec": {
                "driver": names.DRA_DRIVER,
                "nodeName": node,
                "pool": pool,
                "devices": [{"name": f"ticket-{index}-{n}"} for n in range(_PER_SLICE)],
            },
        }
        for index in range(_SLICE_COUNT)
    ]


async def withdraw_slices(api: Client, node: str) -> None:
    """For another handover. They would do no harm, and go when the kubelet next starts."""
    for each in slices_of(node):
        with contextlib.suppress(ApiError):
            await api.delete(f"{_SLICES}/{each['metadata']['name']}")


class SlicePublisher:
    """A kubelet deletes the slices when it starts, and 30 seconds after it has lost the plugin."""

    def __init__(self, api: Client, node: str) -> None:
        self._api, self._node = api, node
        self._present = Mirror()

    async def follow(self) -> NoReturn:
        selector = f"spec.nodeName={self._node},spec.driver={names.DRA_DRIVER}"
        await follow_with_long_watches(self._api, _SLICES, self._present, fieldSelector=selector)

    async def publish(self, node: Mirror) -> NoReturn:
        while True:
            self._present.changed.clear()
            if not self._present.current or await self._create_missing(node):
                await self._present.changed.wait()
            else:
                await asyncio.sleep(_PAUSE)

    async def _create_missing(self, node: Mirror) -> bool:
        """Returns whether all are there now."""
        present = {each["metadata"]["name"] for each in self._present.objects.values()}
        # So that they go with a node that is deleted while it is off.
        owners = [
            {"apiVersion": "v1", "kind": "Node", "name": self._node, "uid": uid}
            for uid in node.objects
        ]
        missing = [
            each for each in slices_of(self._node) if each["metadata"]["name"] not in present
        ]
        for each in missing:
            each["metadata"]["ownerReferences"] = owners
            try:
                await self._api.create(_SLICES, each)
            except ApiError as error:
                if error.status != 409:
                    log.warning("cannot publish the node's tickets: %s", error)
        return not missing
