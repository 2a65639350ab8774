"""Volcano's kinds, as schemaless stand-ins for its CRDs, and builders for their objects."""

from contextlib import contextmanager

from tests.cluster.harness import wait_for
from tests.cluster.harness_pods import pod

SCHEDULING = "scheduling.volcano.sh/v1beta1"
BATCH = "batch.volcano.sh/v1alpha1"
JOB = "Job.batch.volcano.sh"
MEMORY, RDMA = "gpushare.io/gpu-memory", "gpushare.io/rdma-gbps"

# The API version, kind, plural and scope, and whether status is a subresource.
_KINDS = (
    (SCHEDULING, "Queue", "queues", "Cluster", True),
    (SCHEDULING, "PodGroup", "podgroups", "Namespaced", False),
    (BATCH, "Job", "jobs", "Namespaced", True),
    ("bus.volcano.sh/v1alpha1", "Command", "commands", "Namespaced", False),
    ("nodeinfo.volcano.sh/v1alpha1", "Numatopology", "numatopologies", "Cluster", False),
)


@contextmanager
def kinds_installed(api):
    definitions = [_definition(*kind) for kind in _KINDS]
    try:
        for definition in definitions:
            api.create(definition)
        for version, _, plural, _, _ in _KINDS:
            path = f"/apis/{version}/{plural}"
            wait_for(lambda path=path: api.request("GET", path).status == 200, plural)
        yield
    finally:
        for definition in definitions:
            api.delete("CustomResourceDefinition", definition["metadata"]["name"])
        wait_for(
            lambda: (
                not any(
                    "volcano" in d["spec"]["group"] for d in api.list("CustomResourceDefinition")
                )
            ),
            "Volcano's kinds to go",
        )


def extender_url(cluster):
    return f"http://{cluster.system.get('Service', 'gpushare-volcano')['spec']['clusterIP']}"


def queue(name, capability=None):
    spec = {"weight": 1, "reclaimable": True, "capability": capability or {}}
    return {"apiVersion": SCHEDULING, "kind": "Queue", "metadata": {"name": name}, "spec": spec}


def pod_group(name, queue, members):
    spec = {"queue": queue, "minMember": members}
    return {"apiVersion": SCHEDULING, "kind": "PodGroup", "metadata": {"name": name}, "spec": spec}


def member(name, gpu_memory, group, annotations=None, **fields):
    annotations = {"scheduling.k8s.io/group-name": group, **(annotations or {})}
    return pod(name, gpu_memory, annotations=annotations, schedulerName="volcano", **fields)


def job(name, queue, sizes, **fields):
    """A gang with one task for each size."""
    tasks = []
    for index, size in enumerate(sizes):
        made = pod("", size, **fields)
        template = {
            "metadata": {"annotations": made["metadata"]["annotations"]},
            "spec": made["spec"],
        }
        tasks.append({"name": f"t{index}", "replicas": 1, "minAvailable": 1, "template": template})
    spec = {"schedulerName": "volcano", "queue": queue, "minAvailable": len(sizes), "maxRetry": 3}
    return {
        "apiVersion": BATCH,
        "kind": "Job",
        "metadata": {"name": name},
        "spec": spec | {"tasks": tasks},
    }


def bind(namespace, member, forged=None, **query):
    """Sends a Binding as Volcano does. Gives the API server's refusal, or None."""
    metadata = member["metadata"]
    binding = {
        "metadata": {
            "name": metadata["name"],
            "uid": metadata["uid"],
            "annotations": metadata["annotations"] | (forged or {}),
        },
        "target": {"kind": "Node", "name": namespace.cluster.node},
    }
    path = namespace.api.path("Pod", f"{metadata['name']}/binding", namespace.name)
    answer = namespace.api.request("POST", path, binding, **query)
    return None if answer.status == 201 else answer.json()["message"]


def _definition(api_version, kind, plural, scope, has_status):
    group, name = api_version.split("/")
    version = {
        "name": name,
        "served": True,
        "storage": True,
        "schema": {
            "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        },
        "subresources": {"status": {}} if has_status else {},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [version],
        },
    }
