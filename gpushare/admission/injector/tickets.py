"""Gives each asking container a DRA claim, for which the node's agent delivers its grant."""

from gpushare.admission.findings import Findings
from gpushare.admission.pods import branch, set_list, user_containers
from gpushare.admission.request.annotations import BANDWIDTH, read_annotations
from gpushare.model import names
from gpushare.model.objects import Pod
from gpushare.model.request import Request
from gpushare.model.sizes import format_bandwidth


def remove_tickets(pod: Pod) -> None:
    claims = pod["spec"].get("resourceClaims") or []
    ours = [
        c["name"] for c in claims if c.get("resourceClaimTemplateName") == names.TICKET_TEMPLATE
    ]
    set_list(pod["spec"], "resourceClaims", [c for c in claims if c["name"] not in ours])
    for container in user_containers(pod) if ours else ():
        resources = container.json.get("resources") or {}
        kept = [c for c in resources.get("claims") or () if c["name"] not in ours]
        set_list(resources, "claims", kept)


def add_tickets(pod: Pod, request: Request, keep_rdma_handles: bool) -> None:
    """With handles, a pod fails if the kubelet admits it while the agent is away."""
    containers = {container.name: container for container in user_containers(pod)}
    typed = read_annotations(pod, Findings())
    for number, asking in enumerate(request.containers):
        # Numbered, as a container's name may be as long as a claim's can be.
        name = f"{names.TICKET_TEMPLATE}-{number}"
        claim = {"name": name, "resourceClaimTemplateName": names.TICKET_TEMPLATE}
        pod["spec"]["resourceClaims"] = [*(pod["spec"].get("resourceClaims") or ()), claim]
        resources = branch(containers[asking.name].json, "resources")
        resources["claims"] = [*(resources.get("claims") or ()), {"name": name}]
        if keep_rdma_handles:
            continue
        for section in ("limits", "requests"):
            (resources.get(section) or {}).pop(names.RDMA_GBPS, None)
        if asking.rdma_gbps and BANDWIDTH not in typed.get(asking.name, {}):
            # The limit was the only record, and the webhook may read the pod again.
            key = f"{asking.name}.{names.DOMAIN}/{BANDWIDTH}"
            branch(pod, "metadata", "annotations")[key] = format_bandwidth(asking.rdma_gbps)
