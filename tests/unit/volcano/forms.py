"""Volcano's extender bodies as each release writes them, and answers as each release reads them."""

from collections import Counter

from gpushare.model.quantity import parse_quantity

RELEASES = ("1.7", "1.9", "1.15")
PENDING, ALLOCATED, PIPELINED, BINDING, RUNNING, RELEASING = 1, 2, 4, 8, 32, 64


def requests_of(pod):
    total = Counter()
    for container in pod["spec"]["containers"]:
        for name, quantity in container.get("resources", {}).get("requests", {}).items():
            total[name] += parse_quantity(quantity)
    return total


def resource(amounts, release):
    scalars = {name: int(amount * 1000) for name, amount in amounts.items() if "/" in name}
    return {
        "MilliCPU": int(amounts["cpu"] * 1000),
        "Memory": int(amounts["memory"]),
        "ScalarResources": (scalars if release == "1.7" else scalars | {"pods": 1}) or None,
        "MaxTaskNum": 0,
    }


def task(pod, release, status=PENDING, node=""):
    metadata = pod["metadata"]
    group = metadata.get("annotations", {}).get("scheduling.k8s.io/group-name")
    if status in (ALLOCATED, BINDING):
        pod = pod | {"spec": pod["spec"] | {"nodeName": node}}
    own = {
        "1.7": {"PodVolumes": None},
        "1.9": {"PodVolumes": None, "CustomBindErrHandlerSucceeded": False},
        "1.15": {"TaskRole": "", "SchGated": False, "EvictionOccurred": False, "DRAResreq": None},
    }
    return {
        "UID": metadata["uid"],
        "Job": f"{metadata['namespace']}/{group}" if group else "",
        "Name": metadata["name"],
        "Namespace": metadata["namespace"],
        "Resreq": resource(requests_of(pod), release),
        "InitResreq": resource(requests_of(pod), release),
        "NodeName": node,
        "Status": status,
        "Priority": pod["spec"].get("priority", 0),
        "Preemptable": True,
        "BestEffort": False,
        "Pod": pod,
        **own[release],
    }


def node_info(node, pods, release):
    """``pods`` are pairs of a pod and its status on that node."""
    name = node["metadata"]["name"]
    total = Counter({k: parse_quantity(v) for k, v in node["status"]["allocatable"].items()})

    def sum_of(holds):
        return sum((requests_of(pod) for pod, status in pods if holds(status)), Counter())

    used = sum_of(lambda status: status != PIPELINED)
    tasks = (task(pod, release, status, name) for pod, status in pods)
    return {
        "Name": name,
        "Node": node,
        "Releasing": resource(sum_of(lambda status: status == RELEASING), release),
        "Pipelined": resource(sum_of(lambda status: status == PIPELINED), release),
        "Idle": resource(total - used, release),
        "Used": resource(used, release),
        "Allocatable": resource(total, release),
        "Capability" if release == "1.7" else "Capacity": resource(total, release),
        "Tasks": {f"{t['Namespace']}/{t['Name']}": t for t in tasks},
    }


def job_info(placed, release, least=None):
    """``placed`` are pairs of a pod and the name of the node that it was allocated."""
    tasks = {pod["metadata"]["uid"]: task(pod, release, ALLOCATED, node) for pod, node in placed}
    return {
        "UID": next(iter(tasks.values()))["Job"],
        "MinAvailable": least or len(tasks),
        "Tasks": tasks,
        "TaskStatusIndex": {str(ALLOCATED): tasks},
        "PodGroup": {"spec" if release == "1.15" else "Spec": {}},
    }


def refusal_in(answer, release):
    """The message that the release would show, or None if it would pass the node."""
    if release == "1.7":
        return answer.get("errorMessage") or None
    if release == "1.9":
        statuses = answer.get("status", [])
        assert isinstance(statuses, list), "1.9 cannot decode this"
        return next((status["Reason"] for status in statuses if status["Code"]), None)
    assert isinstance(answer.get("status", ""), str), "1.15 cannot decode this"
    return answer.get("status") or None
