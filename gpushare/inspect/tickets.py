"""Why a pod's DRA tickets hold it up, which only Kubernetes' events tell."""

from gpushare.kube.client import ApiError, Client, Json
from gpushare.model import names
from gpushare.model.objects import Pod


async def ticket_holdup(api: Client, pod: Pod) -> str | None:
    """Of a pod that waits, as far as the user may read events."""
    metadata, status = pod["metadata"], pod.get("status") or {}
    claims = pod["spec"].get("resourceClaims") or ()
    if all(claim.get("resourceClaimTemplateName") != names.TICKET_TEMPLATE for claim in claims):
        return None
    conditions = {each["type"]: each["status"] for each in status.get("conditions") or ()}
    if len(status.get("resourceClaimStatuses") or ()) < len(claims):
        reason, step = "FailedResourceClaimCreation", "its ticket has not been made"
    elif conditions.get("PodReadyToStartContainers") == "False":
        reason, step = "FailedPrepareDynamicResources", "its node has not prepared its ticket"
    else:
        return None
    try:
        events: list[Json] = await api.list(
            f"/api/v1/namespaces/{metadata['namespace']}/events",
            fieldSelector=f"involvedObject.uid={metadata['uid']},reason={reason}",
        )
    except ApiError as error:
        if error.status != 403:
            raise
        return None
    last = max(events, key=lambda event: event.get("lastTimestamp") or "", default=None)
    return f"{step}: {last['message']}" if last else None
