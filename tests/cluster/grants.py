"""Checks grants from the API server's own record, sharing no code with the ledger."""

import json
from collections import Counter


def grant_of(pod):
    stored = pod["metadata"].get("annotations", {}).get("gpushare.io/grant")
    return json.loads(stored) if stored and pod["spec"].get("nodeName") else None


def gpus_of(pod, container="main"):
    (granted,) = (c for c in grant_of(pod)["containers"] if c["name"] == container)
    return [gpu["uuid"] for gpu in granted["gpus"]]


def offered(api):
    """MiB by node and GPU, and Gb/s by node and NIC."""
    sizes = {}
    for node in api.list("Node"):
        name, annotations = node["metadata"]["name"], node["metadata"].get("annotations", {})
        inventory = json.loads(annotations.get("gpushare.io/inventory", "{}"))
        sizes |= {(name, gpu["uuid"]): gpu["memoryMiB"] for gpu in inventory.get("gpus", ())}
        sizes |= {(name, nic["name"]): nic["gbps"] for nic in inventory.get("nics", ())}
    return sizes


def booked(pods):
    """What the pods' lasting containers hold, keyed like ``offered``."""
    use = Counter()
    for pod in pods:
        if pod["status"].get("phase") in ("Succeeded", "Failed") or not grant_of(pod):
            continue
        for container in grant_of(pod)["containers"]:
            if container["kind"] != "init":
                node = pod["spec"]["nodeName"]
                use.update({(node, g["uuid"]): g["memoryMiB"] for g in container["gpus"]})
                use.update({(node, n["name"]): n["gbps"] for n in container["nics"]})
    return use


def overbooked(pods, sizes):
    return {key: (used, sizes[key]) for key, used in booked(pods).items() if used > sizes[key]}


class History:
    """Every state that the cluster's pods pass through from now on."""

    def __init__(self, api):
        self._api = api
        self._list()

    def _list(self):
        listed = self._api.request("GET", "/api/v1/pods").checked().json()
        self._version = listed["metadata"]["resourceVersion"]
        self._pods = {pod["metadata"]["uid"]: pod for pod in listed["items"]}

    def states(self, across_restarts=False):
        """The pods after each change since the last call.

        A restarted API server has forgotten its changes, so then the record has a gap.
        """
        return (pods for _, pods in self.changes(across_restarts))

    def changes(self, across_restarts=False):
        """As ``states``, each after the pod that changed, which is None after a gap."""
        query = {"watch": "true", "resourceVersion": self._version, "timeoutSeconds": 1}
        for line in self._api.request("GET", "/api/v1/pods", **query).checked().text.splitlines():
            event = json.loads(line)
            if event["type"] == "ERROR":
                assert across_restarts, event
                self._list()
                yield None, list(self._pods.values())
                return
            metadata = event["object"]["metadata"]
            self._version = metadata["resourceVersion"]
            self._pods[metadata["uid"]] = event["object"]
            if event["type"] == "DELETED":
                del self._pods[metadata["uid"]]
            yield event["object"], list(self._pods.values())
