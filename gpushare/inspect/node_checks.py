"""Checks of nodes, their agents and their devices. Nodes with the same fault share a finding."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from gpushare.inspect.control_checks import pod_trouble
from gpushare.inspect.diagnosis import Diagnoses, Diagnosis, fault, reinstall, warning
from gpushare.inspect.evidence import Evidence
from gpushare.kube.feed import is_serving
from gpushare.model import names
from gpushare.model.cards.compute import WHOLE_CARD
from gpushare.model.inventory import DRIVER_UPGRADE, IS_CORDONED, IS_RELEASED, NVML_CLOSED, WITHHELD
from gpushare.model.node import NodeFacts, read_node
from gpushare.model.objects import Node, Pod
from gpushare.model.quantity import parse_quantity
from gpushare.model.sizes import format_size
from gpushare.model.wording import counted, some

# What NVIDIA's feature discovery and GKE put on nodes that have GPUs.
_GPU_LABELS = (
    "nvidia.com/gpu.product",
    "nvidia.com/gpu.present",
    "cloud.google.com/gke-accelerator",
)
_NVIDIA_RESOURCE = "nvidia.com/gpu"


def opt_in(evidence: Evidence) -> Diagnoses:
    if not evidence.daemon_sets:
        yield fault("the DaemonSet gpushare-agent is missing", reinstall(evidence.installation))
        return
    label = " ".join(f"{key}={value}" for key, value in _selectors(evidence)[0].items())
    rule = f"gpushare serves only nodes labelled {label}" if label else "gpushare serves all nodes"
    chosen = {node.name for node, _ in _opted_in(evidence)}
    others = {
        n["metadata"]["name"]: n for n in evidence.nodes if n["metadata"]["name"] not in chosen
    }
    theirs = [name for name, node in others.items() if _allocatable(node, _NVIDIA_RESOURCE)]
    forgotten = [
        name
        for name, node in others.items()
        if name not in theirs and node["metadata"].get("labels", {}).keys() & set(_GPU_LABELS)
    ]
    fix = f"kubectl label node NODE {label}"
    if not chosen:
        found = f" (GPU nodes: {some(theirs + forgotten)})" if theirs or forgotten else ""
        yield fault(f"{rule}, and there are none{found}", f"for each node to share: {fix}")
        return
    yield Diagnosis("ok", f"{rule}: {len(chosen):,} of {len(evidence.nodes):,}")
    if theirs:
        yield Diagnosis("ok", f"not labelled, so left to another device plugin: {some(theirs)}")
    if forgotten:
        yield warning(f"nothing offers the GPUs of {some(forgotten)}", f"to share them: {fix}")


def agents(evidence: Evidence) -> Diagnoses:
    pods: dict[str, list[Pod]] = defaultdict(list)
    for pod in evidence.agents:
        pods[pod["spec"].get("nodeName", "")].append(pod)
    nodes = list(_opted_in(evidence))
    found = [
        (node.name, finding)
        for node, resource in nodes
        for finding in _agent_faults(evidence, node, resource, pods[node.name])
    ]
    yield from by_node(found)
    if nodes and not found:
        yield Diagnosis(
            "ok", f"{counted(len(nodes), 'agent')} ready and registered with the kubelet"
        )


def devices(evidence: Evidence) -> Diagnoses:
    nodes = [node for node, _ in _opted_in(evidence)]
    found = [(node.name, finding) for node in nodes for finding in _device_faults(node)]
    yield from by_node(found)
    inventories = [node.inventory for node in nodes if node.inventory]
    if inventories and not found:
        gpus = counted(sum(len(inventory.gpus) for inventory in inventories), "GPU")
        nics = counted(sum(len(inventory.nics) for inventory in inventories), "RDMA NIC")
        yield Diagnosis("ok", f"{gpus} and {nics}, all healthy")


def driver_limits(evidence: Evidence) -> Diagnoses:
    if not evidence.installation.driver_limits:
        return
    fix = "it takes only whole-GPU pods until you change that, or turn the chart's driverLimits off"
    found = [
        (node.name, fault(why, fix))
        for node, _ in _opted_in(evidence)
        if node.inventory and (why := node.inventory.why_no_driver_limits)
    ]
    yield from by_node(found)
    if not found:
        yield Diagnosis(
            "ok", "every node can, if its toolkit is that of GPU Operator 26.7.1 or later"
        )


def compute(evidence: Evidence) -> Diagnoses:
    served = [node for node, _ in _opted_in(evidence) if node.inventory and node.inventory.gpus]
    labelled = [node for node in served if node.labels.get(names.NODE_COMPUTE) == "true"]
    if not evidence.installation.compute:
        if labelled:
            text = f"{names.NODE_COMPUTE}=true has no effect on {some([n.name for n in labelled])}"
            yield warning(text, "set the chart's compute.enabled, or remove the label")
        return
    if not labelled:
        fix = f"kubectl label node NAME {names.NODE_COMPUTE}=true"
        yield warning("compute.enabled is set, but no GPU node divides compute", fix)
        return
    found = [(node.name, one) for node in labelled for one in _compute_faults(evidence, node)]
    yield from by_node(found)
    if not found:
        yield Diagnosis("ok", f"divided on {counted(len(labelled), 'node')}")


def _compute_faults(evidence: Evidence, node: NodeFacts) -> Diagnoses:
    assert node.inventory
    if not node.inventory.controls_compute:
        why = node.inventory.compute or "its agent has not said that it can"
        logs = f"kubectl -n {evidence.installation.namespace} logs -l {names.COMPONENT_LABEL}=agent"
        yield fault(f"the node cannot divide compute: {why}", f"see why: {logs} --prefix")
    for gpu in node.inventory.gpus:
        if gpu.uncontrolled:
            text = f"GPU {gpu.index} offers no compute guarantees: {gpu.uncontrolled}"
            yield warning(text, "find the uncontrolled pod in gpushare top, and create it again")


def grants(evidence: Evidence) -> Diagnoses:
    assert evidence.ledger
    for pod in evidence.ledger.pods.values():
        if pod.problem:
            effect = f", so {pod.node} takes no pods" if pod.node else ""
            fix = f"kubectl -n {pod.namespace} delete pod {pod.name}"
            yield fault(f"pod {pod.namespace}/{pod.name}: {pod.problem}{effect}", fix)
    for name, state in sorted(evidence.ledger.nodes.items()):
        fix = f"delete one of its pods, which you see in: gpushare status {name}"
        for gpu in state.gpus:
            if (excess := state.used_mib.get(gpu.uuid, 0) - gpu.memory_mib) > 0:
                yield fault(
                    f"GPU {gpu.index} of {name} is overbooked by {format_size(excess)}", fix
                )
            if (excess := state.used_compute.get(gpu.uuid, 0) - WHOLE_CARD) > 0:
                yield fault(f"GPU {gpu.index} of {name} is overbooked by {excess}% of compute", fix)


def _agent_faults(
    evidence: Evidence, node: NodeFacts, resource: Node, pods: list[Pod]
) -> Diagnoses:
    kubectl = f"kubectl -n {evidence.installation.namespace}"
    select = f"-l {names.COMPONENT_LABEL}=agent"
    if not pods:
        yield fault("no agent pod", f"see its events: {kubectl} describe daemonset {select}")
    elif not any(map(is_serving, pods)):
        yield fault(
            f"the agent is not ready: {pod_trouble(pods[0])}",
            f"see why, then check the chart's agent.kubeletRoot: {kubectl} logs {select} --prefix",
        )
    elif node.problem or node.inventory is None:
        text = node.problem or "the agent has published no inventory"
        yield fault(text, f"see why: {kubectl} logs {select} --prefix")
    elif _has_open_gpu(node) and not _allocatable(resource, names.GPU_MEMORY):
        text = f"the node's status lacks {names.GPU_MEMORY}, so no GPU pod is placed"
        yield fault(text, f"the agent writes it; see why not: {kubectl} logs {select} --prefix")


def _device_faults(node: NodeFacts) -> Diagnoses:
    if node.inventory is None:
        return
    for gpu in node.inventory.gpus:
        if gpu.cordon:
            fix = f"when it is ready: gpushare uncordon NODE --gpu {gpu.index}"
            yield warning(f"GPU {gpu.index} is {gpu.cordon}", fix)
        if gpu.unavailable not in (IS_CORDONED, IS_RELEASED):
            fix = (
                "look at it with nvidia-smi on the node; to reset it, first run: "
                f"gpushare cordon NODE --gpu {gpu.index} --release"
            )
            yield from _unavailable(f"GPU {gpu.index}", gpu.unavailable, fix)
    for nic in node.inventory.nics:
        yield from _unavailable(
            nic.name, nic.unavailable, "look at its link with ibstat on the node"
        )
    probe = "see what the node finds: gpushare probe gpu, and gpushare probe rdma"
    for problem in node.inventory.problems:
        yield warning(f"the agent reports: {problem}", f"unless that is intended, {probe}")
    if not node.inventory.gpus and not node.inventory.nics:
        fix = f"check NVIDIA's driver and the chart's runtimeClassName, and {probe}"
        yield fault("the agent finds no GPU or RDMA NIC", fix)


def _unavailable(device: str, reason: str | None, fix: str) -> Diagnoses:
    if reason == DRIVER_UPGRADE:
        yield warning(reason, "drain gpushare's pods, which the Operator does not evict")
    elif reason == NVML_CLOSED:
        yield warning(reason, "until that GPU is uncordoned, the node takes no GPU pods")
    elif reason and reason.startswith(WITHHELD):
        yield fault(
            f"devices are {reason}",
            "stop that plugin (GPU Operator: label nvidia.com/gpu.deploy.device-plugin=false; "
            "HAMi: remove the label gpu=on) and let its pods end, or opt the node out of gpushare. "
            "See docs/tasks/migrating.md",
        )
    elif reason:
        yield fault(f"{device} takes no pods: {reason}", fix)


def by_node(found: Iterable[tuple[str, Diagnosis]]) -> Diagnoses:
    nodes: dict[Diagnosis, list[str]] = defaultdict(list)
    for node, finding in dict.fromkeys(found):
        nodes[finding].append(node)
    for finding, affected in nodes.items():
        yield Diagnosis(finding.result, f"{some(affected)}: {finding.message}", finding.fix)


def _selectors(evidence: Evidence) -> list[Mapping[str, str]]:
    in_order = sorted(evidence.daemon_sets, key=lambda each: each["metadata"]["name"])
    return [each["spec"]["template"]["spec"].get("nodeSelector") or {} for each in in_order]


def _opted_in(evidence: Evidence) -> Iterator[tuple[NodeFacts, Node]]:
    selectors = _selectors(evidence)
    for resource in evidence.nodes:
        labels = resource["metadata"].get("labels") or {}
        if any(selector.items() <= labels.items() for selector in selectors):
            yield read_node(resource), resource


def _has_open_gpu(node: NodeFacts) -> bool:
    return bool(node.inventory and any(not gpu.unavailable for gpu in node.inventory.gpus))


def _allocatable(node: Node, resource: str) -> bool:
    return bool(parse_quantity((node.get("status") or {}).get("allocatable", {}).get(resource, 0)))
