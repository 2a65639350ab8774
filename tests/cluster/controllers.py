"""The GPU pods that operators would make of the examples, following each one's source."""

from gpushare.sandbox.images import WORKLOAD
from tests.cluster.harness_pods import container
from tests.cluster.tenants import TENANT


def runnable(template):
    """Only the image and its command are replaced, by a program that reports its limit."""
    for each in template["spec"]["containers"]:
        each.pop("args", None)
        each |= {"image": WORKLOAD, "command": TENANT}
    template["spec"]["terminationGracePeriodSeconds"] = 1
    return template


def pod_made_of(resource):
    metadata, spec = resource["metadata"], resource["spec"]
    match resource["kind"]:
        case "PyTorchJob":
            template = spec["pytorchReplicaSpecs"]["Master"]["template"]
        case "RayCluster":
            template = spec["workerGroupSpecs"][0]["template"]
            template["spec"]["initContainers"] = [container("wait-gcs-ready", ["true"])]
        case "Notebook":
            copied = metadata["annotations"].items()
            kept = {k: v for k, v in copied if "kubectl" not in k and "notebook" not in k}
            template = {"metadata": {"annotations": kept}, "spec": spec["template"]["spec"]}
        case "InferenceService":
            predictor = spec["predictor"]
            server = {"name": "kserve-container", "resources": predictor["model"]["resources"]}
            download = container("storage-initializer", ["true"])
            template = {
                "metadata": {"annotations": predictor["annotations"]},
                "spec": {"initContainers": [download], "containers": [server]},
            }
    template["metadata"]["name"] = metadata["name"]
    return {"apiVersion": "v1", "kind": "Pod", **runnable(template)}
