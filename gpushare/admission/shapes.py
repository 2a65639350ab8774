"""Checks the types of the fields that admission reads. In a cluster, the API server has."""

from typing import Any

from gpushare.admission.findings import Findings, Json
from gpushare.admission.request.annotations import OUR_KEY
from gpushare.model.quantity import parse_quantity

# A dict lists a mapping's fields, and a list gives the shape of its items. "!" marks required ones.
_RESOURCES = {"limits": "quantities", "requests": "quantities", "claims": [{"name!": str}]}
_CONTAINER = {
    "name!": str,
    "env": [{"name!": str, "valueFrom": {"fieldRef": {"fieldPath": str}}}],
    "resources": _RESOURCES,
    "securityContext": {},
    "terminationMessagePath": str,
    "volumeDevices": [{"name!": str, "devicePath!": str}],
    "volumeMounts": [{"name!": str, "mountPath!": str}],
}
_NODE_TERMS: Json = {"nodeSelectorTerms": [{"matchExpressions": [{}], "matchFields": [{}]}]}
METADATA: Json = {"metadata": {"annotations": {}, "labels": {}}}
POD = {
    **METADATA,
    "spec!": {
        "affinity": {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": _NODE_TERMS}
        },
        "containers!": [_CONTAINER],
        "imagePullSecrets": [{}],
        "initContainers": [_CONTAINER],
        "nodeName": str,
        "resourceClaims": [{"name!": str}],
        "runtimeClassName": str,
        "schedulerName": str,
        "securityContext": {},
        "tolerations": [{}],
        "volumes": [{"name!": str}],
    },
}


def check_shape(value: Any, shape: Any, path: str, findings: Findings) -> None:
    if value is None:
        findings.refuse(path, "this is missing")
    elif shape is str:
        if not isinstance(value, str):
            findings.refuse(path, "this must be a string: put it in quotes")
    elif isinstance(shape, list):
        _check_items(value, shape[0], path, findings)
    elif not isinstance(value, dict):
        findings.refuse(path, "this must be a mapping, with lines of the form `key: value`")
    elif shape == "quantities":
        # Our own resources get better messages where they are read.
        for name in (name for name in value if not OUR_KEY.search(name)):
            with findings.reading(f"{path}[{name}]"):
                parse_quantity(str(value[name]))
    else:
        for marked, inner in shape.items():
            key = marked.removesuffix("!")
            if key != marked or value.get(key) is not None:
                check_shape(value.get(key), inner, f"{path}.{key}".removeprefix("."), findings)


def _check_items(value: Any, shape: Any, path: str, findings: Findings) -> None:
    if not isinstance(value, list):
        findings.refuse(path, "this must be a list")
        return
    for index, item in enumerate(value):
        check_shape(item, shape, f"{path}[{index}]", findings)
