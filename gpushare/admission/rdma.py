"""Warns of what would let a pod start with its NICs, and then fail to use them."""

from gpushare.admission.capacity import Capacity
from gpushare.admission.findings import Findings
from gpushare.admission.pods import Container, annotations_of, user_containers
from gpushare.model import names
from gpushare.model.inventory import ETHERNET, Inventory
from gpushare.model.objects import Pod
from gpushare.model.request import Request
from gpushare.model.sizes import format_size
from gpushare.placement.fit.link_layer import has_rate_for, link_layer_for, named_link_layer
from gpushare.placement.pools import PoolAccess

# Multus's and GKE's.
_NETWORK_KEYS = (
    "k8s.v1.cni.cncf.io/networks",
    "v1.multus-cni.io/default-network",
    "networking.gke.io/interfaces",
)
# The kernel's default is 8 MiB. Whoever raises it for RDMA goes well beyond this.
_LEAST_MEMLOCK_MIB = 1024


def warn_of_rdma(pod: Pod, request: Request, capacity: Capacity | None, findings: Findings) -> None:
    asking = {c.name for c in request.containers if c.rdma_gbps}
    containers = [container for container in user_containers(pod) if container.name in asking]
    if not containers:
        return
    nodes = _nodes_for(request, capacity) if capacity else []
    layers = {layer for layer, _ in nodes} or {named_link_layer(request.containers)}
    if len(layers) > 1:
        findings.warn(
            containers[0].path,
            f"nodes would give it {' or '.join(sorted(map(str, layers)))} NICs, which cannot "
            f"reach each other: choose with {names.DOMAIN}/rdma-link-layer",
        )
    if ETHERNET in layers and not _has_network(pod):
        findings.warn(
            containers[0].path,
            "RoCE needs the NIC's network in the pod: set hostNetwork, or add a secondary "
            f"network, as with {_NETWORK_KEYS[0]}",
        )
    limits = (has.memlock_mib for _, has in nodes if has.memlock_mib is not None)
    if (least := min(limits, default=_LEAST_MEMLOCK_MIB)) < _LEAST_MEMLOCK_MIB:
        for container in containers:
            if not _may_lock_memory(pod, container):
                findings.warn(
                    container.path,
                    f"a node's memlock limit lets it register only {format_size(least)} for "
                    "RDMA: run as root with the capability IPC_LOCK, or have "
                    "LimitMEMLOCK=infinity set for the node's container runtime",
                )


def warn_of_reboots(pod: Pod, request: Request, handover: str, findings: Findings) -> None:
    """Where the pod's neighbours outlive one. A pod that runs once ends with the power anyway."""
    asking = {c.name for c in request.containers if c.rdma_gbps}
    if asking and handover == "runtime" and pod["spec"].get("restartPolicy") != "Never":
        findings.warn(
            next(container.path for container in user_containers(pod) if container.name in asking),
            "with this cluster's deviceHandover, runtime, a node's reboot fails pods that have "
            "RDMA: give it a controller that replaces it, or have the handover changed to dra",
        )


def _nodes_for(request: Request, capacity: Capacity) -> list[tuple[str | None, Inventory]]:
    """Those with enough NICs for it, each with the link layer that it would get there."""
    access = PoolAccess(capacity.ledger, capacity.namespace)
    # Nodes are many, and their kinds of NICs few.
    kinds = {
        (state.hardware, has.memlock_mib): has
        for state in capacity.ledger.nodes.values()
        if (has := state.facts.inventory) and has.nics and access.allows(state.pools)
    }
    return [
        (link_layer_for(request.containers, has.nics), has)
        for has in kinds.values()
        if has_rate_for(request.containers, has.nics)
    ]


def _has_network(pod: Pod) -> bool:
    """A resource claim may be for one."""
    spec = pod["spec"]
    attached = any(annotations_of(pod).get(key) for key in _NETWORK_KEYS)
    return attached or bool(spec.get("hostNetwork") or spec.get("resourceClaims"))


def _may_lock_memory(pod: Pod, container: Container) -> bool:
    """The capability lifts the limit only for root. An image's user cannot be seen from here."""
    own = container.json.get("securityContext") or {}
    security = {**(pod["spec"].get("securityContext") or {}), **own}
    added = (own.get("capabilities") or {}).get("add") or ()
    capable = container.privileged or any(n in ("IPC_LOCK", "CAP_IPC_LOCK", "ALL") for n in added)
    return capable and not (security.get("runAsUser") or security.get("runAsNonRoot"))
