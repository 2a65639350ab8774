"""Reads whose a ticket is, and which of the node's pods have any. No I/O."""

from dataclasses import dataclass

from gpushare.agent.container_edits import AllocationError
from gpushare.kube.client import Json
from gpushare.model import names
from gpushare.model.objects import ContainerSpec, Pod
from gpushare.model.pod import containers_in_order

_NOT_A_TICKET = f"only gpushare claims its tickets: remove the claim, and set {names.GPU_MEMORY}"


@dataclass(frozen=True, slots=True)
class Ticket:
    pod_name: str
    pod_uid: str
    claim_name: str
    pool: str
    device: str


def read_ticket(claim: Json, uid: str) -> Ticket:
    metadata, status = claim["metadata"], claim.get("status") or {}
    if metadata["uid"] != uid:
        raise AllocationError("the claim was replaced")
    results = ((status.get("allocation") or {}).get("devices") or {}).get("results") or []
    holders = status.get("reservedFor") or []
    if len(results) != 1 or len(holders) != 1:
        raise AllocationError(_NOT_A_TICKET)
    pod, result = holders[0], results[0]
    return Ticket(pod["name"], pod["uid"], metadata["name"], result["pool"], result["device"])


def holder_of(ticket: Ticket, pod: Pod, node: str) -> ContainerSpec:
    if pod["metadata"]["uid"] != ticket.pod_uid or pod["spec"].get("nodeName") != node:
        raise AllocationError(f"pod {ticket.pod_name} was replaced")
    name_in_pod = _name_in_pod(ticket, pod)
    holders = [
        container
        for _, container in containers_in_order(pod["spec"])
        for claim in (container.get("resources") or {}).get("claims") or ()
        if claim["name"] == name_in_pod
    ]
    if len(holders) != 1:
        raise AllocationError(f"a ticket is for one container, and {len(holders)} name this one")
    return holders[0]


def _name_in_pod(ticket: Ticket, pod: Pod) -> str:
    """Found as the kubelet finds it. The claim's own word is worthless, as users can write that."""
    statuses = (pod.get("status") or {}).get("resourceClaimStatuses") or ()
    made = {status["name"]: status.get("resourceClaimName") for status in statuses}
    entries = [
        entry
        for entry in pod["spec"].get("resourceClaims") or ()
        if (entry.get("resourceClaimName") or made.get(entry["name"])) == ticket.claim_name
    ]
    if [entry.get("resourceClaimTemplateName") for entry in entries] != [names.TICKET_TEMPLATE]:
        raise AllocationError(_NOT_A_TICKET)
    return entries[0]["name"]


class TicketedPods:
    """A sink for the watch of pods."""

    def __init__(self) -> None:
        self.uids: set[str] = set()

    def put(self, resource: Pod) -> None:
        claims = resource["spec"].get("resourceClaims") or ()
        if any(c.get("resourceClaimTemplateName") == names.TICKET_TEMPLATE for c in claims):
            self.uids.add(resource["metadata"]["uid"])

    def drop(self, uid: str, name: str) -> None:
        self.uids.discard(uid)

    def synced(self, current: bool) -> None:
        """While the watch is down, what was last seen stands."""
