"""Builds pods, and sends them through the webhooks as the API server would."""

import base64
import json
from dataclasses import dataclass

import jsonpatch

from gpushare.admission.routes import ROUTES
from gpushare.admission.settings import AdmissionSettings
from gpushare.model import names
from gpushare.model.inventory import Gpu, Inventory, Nic
from gpushare.model.node import NamespaceFacts, NodeFacts
from gpushare.model.request import Request
from gpushare.placement.ledger import Ledger

TOLERATION = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}


def ask(target="", /, **values):
    """``ask("side", gpu_memory="1Gi")`` is ``side.gpushare.io/gpu-memory: 1Gi``."""
    domain = f"{target}.gpushare.io".removeprefix(".")
    return {f"{domain}/{key.replace('_', '-')}": value for key, value in values.items()}


def container(name="main", limits=None, **fields):
    resources = {"resources": {"limits": limits}} if limits else {}
    return {"name": name, "image": "app", **resources, **fields}


def pod(annotations=None, *containers, **spec):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "p", "annotations": annotations or {}},
        "spec": {"containers": list(containers) or [container()], **spec},
    }


def workload(kind, template, annotations=None):
    spec = {"template": {"metadata": template["metadata"], "spec": template["spec"]}}
    version = {"Job": "batch/v1", "CronJob": "batch/v1", "ReplicationController": "v1"}
    return {
        "apiVersion": version.get(kind, "apps/v1"),
        "kind": kind,
        "metadata": {"name": "w", "annotations": annotations or {}},
        "spec": {"jobTemplate": {"spec": spec}} if kind == "CronJob" else spec,
    }


def cluster(*cards):
    """A node for each (model, MiB), with two such GPUs and a 200 Gb/s NIC."""
    ledger = Ledger()
    ledger.set_namespace(NamespaceFacts("team"))
    for number, (model, mib) in enumerate(cards):
        gpus = tuple(Gpu(f"GPU-{number}-{index}", index, model, mib) for index in range(2))
        inventory = Inventory(gpus, (Nic("mlx5_0", 200),))
        ledger.set_node(NodeFacts(f"n{number}", inventory=inventory, labels={"card": model}))
    return ledger


MIXED = cluster(("Tesla T4", 15000), ("NVIDIA H100 80GB HBM3", 81559))


@dataclass
class Outcome:
    object: dict
    refusal: str | None
    warnings: list[str]
    changed: bool

    @property
    def request(self):
        assert self.refusal is None
        stored = self.object["metadata"]["annotations"].get(names.REQUEST)
        return stored and Request.from_json(stored)

    @property
    def spec(self):
        assert self.refusal is None
        return self.object["spec"]

    def container(self, name="main"):
        every = self.spec["containers"] + self.spec.get("initContainers", [])
        return next(each for each in every if each["name"] == name)

    def limits(self, name="main"):
        return self.container(name).get("resources", {}).get("limits", {})

    def variable(self, name="main", variable="NVIDIA_VISIBLE_DEVICES"):
        (entry,) = (e for e in self.container(name)["env"] if e["name"] == variable)
        return entry.get("value") or entry["valueFrom"]["fieldRef"]["fieldPath"]


def review(resource, route="/mutate/pods", *, ledger=MIXED, request=None, **settings):
    configured = AdmissionSettings.model_validate({"tolerations": [TOLERATION], **settings})
    sent = json.dumps(resource)
    fields = {"namespace": "team", "object": json.loads(sent), **(request or {})}
    response = ROUTES[route](fields, configured, ledger)
    patch = json.loads(base64.b64decode(response.get("patch", "")) or "[]")
    return Outcome(
        jsonpatch.apply_patch(json.loads(sent), patch),
        None if response["allowed"] else response["status"]["message"],
        response.get("warnings", []),
        changed=bool(patch),
    )
