"""Raises a pod's annotation as a user would, through the real webhook."""

from base64 import b64decode
from dataclasses import replace

import orjson

from gpushare.model import names
from gpushare.model.inventory import Inventory
from tests.cluster.many_nodes import node
from tests.fakes.api_server import json_patched


def resizing_node(name, *cards, change=lambda gpu: gpu, **fields):
    made = node(name, *cards)
    annotations = made["metadata"]["annotations"]
    inventory = Inventory.from_json(annotations[names.INVENTORY])
    gpus = tuple(map(change, inventory.gpus))
    annotations[names.INVENTORY] = replace(inventory, gpus=gpus, resizes=True, **fields).to_json()
    return made


async def review(replica, path, annotations):
    """The pod as the webhook leaves it, or else the webhook's refusal. None removes a key."""
    before, pod = replica.cluster.api.get(path), replica.cluster.api.get(path)
    changed = pod["metadata"]["annotations"] | annotations
    pod["metadata"]["annotations"] = {key: text for key, text in changed.items() if text}
    request = {"uid": "1", "object": pod, "oldObject": before}
    response = (await replica.post("/mutate/resizes", {"request": request}))["response"]
    if not response["allowed"]:
        return response["status"]["message"]
    return json_patched(pod, orjson.loads(b64decode(response.get("patch", "W10="))))


async def annotate(replica, path, annotations):
    """Returns the webhook's refusal, if any."""
    pod = await review(replica, path, annotations)
    if isinstance(pod, str):
        return pod
    replica.cluster.api.replace(path, pod)
    return None
