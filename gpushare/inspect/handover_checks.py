"""Which values of the chart's deviceHandover a cluster can use, and which it should."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from gpushare.inspect.diagnosis import Diagnoses, Diagnosis, fault, warning
from gpushare.inspect.evidence import Evidence
from gpushare.model import names
from gpushare.model.installation import uses_blocks
from gpushare.model.inventory import Inventory
from gpushare.model.node import read_node
from gpushare.model.objects import Node
from gpushare.model.wording import some

_DRA_SINCE = (1, 34)
_CDI_SINCE, _CDI_BY_DEFAULT_SINCE = (1, 7), (2, 0)
_CLAIM_COUNTS = ("count/resourceclaims.", "count/resourceclaimtemplates.")
# For each handover that is chosen because a way to a GPU is closed, those that need that way.
_IN_DOUBT = {"volume-mounts": ("runtime",), "cdi": ("runtime", "dra")}
_TOOLKIT_NEEDS = {
    "runtime": "NVIDIA's runtime starts pods and reads NVIDIA_VISIBLE_DEVICES",
    "dra": "NVIDIA's runtime starts pods and reads NVIDIA_VISIBLE_DEVICES or mounts",
}

_Served = Sequence[tuple[Node, Inventory]]


def handover(evidence: Evidence) -> Diagnoses:
    present = evidence.installation.device_handover
    served = [(node, has) for node in evidence.nodes if (has := read_node(node).inventory)]
    # An earlier release has neither of the handovers that this could advise.
    if present is None or not served:
        return
    obstacles = {
        "runtime": list(_by_reason(served, _runtime_obstacle)),
        "dra": list(_by_reason(served, _dra_obstacle))
        if evidence.dra_api
        else ["the API server has no resource.k8s.io/v1, which came with Kubernetes 1.34"],
    }
    has_nics = any(inventory.nics for _, inventory in served)
    # runtime costs less, but leaves NICs to the device plugin.
    in_order = ("dra", "runtime") if has_nics else ("runtime", "dra")
    in_doubt = _IN_DOUBT.get(present, ())
    best = next((name for name in in_order if not obstacles[name] and name not in in_doubt), None)
    for obstacle in obstacles.get(present, ()):
        fix = f"change that, or set the chart's deviceHandover to {best or 'envvar'}"
        yield fault(f"{present} cannot be used: {obstacle}", fix)
    if not obstacles.get(present):
        yield Diagnosis("ok", f"{present} is in use: {_after_a_reboot(present, has_nics)}")
    for name in in_order:
        if name != present and obstacles[name]:
            yield Diagnosis("ok", f"{name} cannot be used: {'; '.join(obstacles[name])}")
        elif name != present:
            advice = "is the best choice here" if name == best else "can be used"
            proviso = _cdi_proviso(served) if name == "dra" else ""
            if name in in_doubt:
                proviso += f"{' and' if proviso else ','} if {_TOOLKIT_NEEDS[name]}"
            yield Diagnosis("ok", f"{name} {advice}{proviso}: {_after_a_reboot(name, has_nics)}")
    if not uses_blocks(present):
        yield from _quotas_on_blocks(evidence)


def _quotas_on_blocks(evidence: Evidence) -> Diagnoses:
    for quota in evidence.resource_quotas:
        namespace, name = quota["metadata"]["namespace"], quota["metadata"]["name"]
        if f"requests.{names.GPU_MEMORY_BLOCKS}" in ((quota.get("spec") or {}).get("hard") or ()):
            yield warning(
                f"ResourceQuota {namespace}/{name} limits {names.GPU_MEMORY_BLOCKS}, which pods "
                "do not have with this handover, so it holds none back",
                f"limit requests.{names.GPU_MEMORY}: kubectl -n {namespace} edit quota {name}",
            )


def tickets(evidence: Evidence) -> Diagnoses:
    """What the handover dra needs while it runs."""
    if evidence.installation.device_handover != "dra":
        return
    published = {each["spec"].get("nodeName") for each in evidence.resource_slices}
    served = (node.name for node in map(read_node, evidence.nodes) if node.inventory)
    if lacking := [name for name in served if name not in published]:
        kubectl = f"kubectl -n {evidence.installation.namespace}"
        yield fault(
            f"{some(lacking)}: the agent has published no ResourceSlice, so no pod is placed",
            f"see why: {kubectl} logs -l app.kubernetes.io/component=agent --prefix",
        )
    for quota in evidence.resource_quotas:
        namespace, name = quota["metadata"]["namespace"], quota["metadata"]["name"]
        for key in (quota.get("spec") or {}).get("hard") or ():
            if key.startswith(_CLAIM_COUNTS):
                yield warning(
                    f"ResourceQuota {namespace}/{name} limits {key}, which gpushare's pods need",
                    f"allow one for each container: kubectl -n {namespace} edit quota {name}",
                )


def _after_a_reboot(name: str, has_nics: bool) -> str:
    if uses_blocks(name):
        return "a node's reboot fails its GPU pods, and only controllers replace them"
    if name == "runtime" and has_nics:
        return "GPU pods outlive a reboot, but not those with RDMA"
    return f"GPU{' and RDMA' if has_nics else ''} pods outlive a reboot"


def _by_reason(served: _Served, obstacle: Callable[[Node, Inventory], str | None]) -> Iterator[str]:
    nodes = defaultdict(list)
    for node, inventory in served:
        if reason := obstacle(node, inventory):
            nodes[reason].append(node["metadata"]["name"])
    return (f"on {some(there)}, {reason}" for reason, there in nodes.items())


def _runtime_obstacle(_: Node, inventory: Inventory) -> str | None:
    if inventory.gpus and inventory.cdi_kind is None:
        return "NVIDIA's toolkit is in legacy mode, where a reload of systemd takes GPUs from pods"
    return None


def _dra_obstacle(node: Node, _: Inventory) -> str | None:
    kubelet, containerd = _version(node, "kubeletVersion", "v"), _containerd(node)
    if kubelet and kubelet < _DRA_SINCE:
        return "the kubelet is older than 1.34"
    if containerd and containerd < _CDI_SINCE:
        return "containerd is older than 1.7, and has no CDI"
    return None


def _cdi_proviso(served: _Served) -> str:
    """No object says how a runtime is set up."""
    versions = filter(None, (_containerd(node) for node, _ in served))
    if any(version < _CDI_BY_DEFAULT_SINCE for version in versions):
        return ", if containerd 1.7 has enable_cdi set"
    return ""


def _containerd(node: Node) -> tuple[int, int] | None:
    return _version(node, "containerRuntimeVersion", "containerd://v?")


def _version(node: Node, field: str, prefix: str) -> tuple[int, int] | None:
    text = ((node.get("status") or {}).get("nodeInfo") or {}).get(field, "")
    found = re.match(rf"{prefix}(\d+)\.(\d+)", text)
    return (int(found[1]), int(found[2])) if found else None
