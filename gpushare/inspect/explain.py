"""Why a pod waits, and what would let it run."""

import copy
import difflib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import quote

from gpushare.admission.affinity import outdated_affinity, remove_affinity
from gpushare.admission.pods import annotations_of
from gpushare.inspect.remedies import ROOM_CAUSES, remedies
from gpushare.inspect.tickets import ticket_holdup
from gpushare.kube.client import ApiError, Client, pod_path
from gpushare.kube.failures import with_gpu_refusal
from gpushare.kube.survey import Survey, find, read_survey
from gpushare.kube.volume_claims import being_made_for, claim_names
from gpushare.model import names
from gpushare.model.errors import GpushareError
from gpushare.model.grant import Grant
from gpushare.model.objects import Pod
from gpushare.model.pod import PodFacts, read_pod
from gpushare.model.request import ContainerRequest
from gpushare.model.sizes import format_bandwidth, format_size
from gpushare.model.wording import counted
from gpushare.placement.explain.endings import evictor_says, in_plain_words, why_failed
from gpushare.placement.explain.pending import why_unplaced, why_unstarted
from gpushare.placement.explain.what_if import DryRun, Reason
from gpushare.placement.fairness.reasons import ahead_of

_QUEUEING = (*ROOM_CAUSES, "gang", "order")
_MOST_AHEAD = 10


@dataclass(frozen=True, slots=True)
class Explanation:
    namespace: str
    pod: str
    state: str
    message: str
    asks: str | None = None
    # Only while it waits.
    cause: str | None = None
    reasons: Sequence[Reason] = ()
    remedies: Sequence[str] = ()
    # From 1, among the pods that wait for the same room, and the first few of those ahead.
    position: int | None = None
    ahead: Sequence[str] = ()


async def read_explanation(api: Client, namespace: str, name: str) -> Explanation:
    survey = await read_survey(api)
    if resource := await find(api, pod_path(namespace, name)):
        return await explain_in_full(api, survey, resource)
    if why := await why_evicted(api, survey, namespace, f"involvedObject.name={name}"):
        raise GpushareError(f'pod "{name}" in namespace "{namespace}" is gone: {why}')
    known = [f"{pod.namespace}/{pod.name}" for pod in survey.ledger.pods.values() if pod.asks]
    guesses = [other for other in known if other.partition("/")[2].startswith(name)]
    guesses = guesses or difflib.get_close_matches(f"{namespace}/{name}", known[:5000], 1, 0.8)
    hint = f"did you mean {guesses[0]}?" if guesses else "give its namespace with -n"
    raise GpushareError(f'there is no pod "{name}" in namespace "{namespace}": {hint}')


async def explain_in_full(api: Client, survey: Survey, resource: Pod) -> Explanation:
    """With what only its log, its events and its claims can tell."""
    told, metadata = explain(survey, resource), resource["metadata"]
    if metadata.get("deletionTimestamp"):
        own = f"involvedObject.uid={metadata['uid']}"
        if why := await why_evicted(api, survey, told.namespace, own):
            stopping = f"{told.message}. It is stopping: " if told.state == "running" else ""
            return replace(told, message=stopping + why)
    if told.state == "failed" or told.cause == "container":
        return replace(told, message=await with_gpu_refusal(api, resource, told.message))
    if told.cause in ("scheduler", "starting") and (holdup := await ticket_holdup(api, resource)):
        return replace(told, message=holdup, cause="ticket", reasons=())
    unplaced = told.state == "waiting" and not resource["spec"].get("nodeName")
    if unplaced and told.cause != "gate" and (volume := await volume_being_made(api, resource)):
        (claim, node), namespace = volume, told.namespace
        message = f'the volume of claim "{claim}" is being made for {node}'
        remedy = f"If this lasts, see its events: kubectl -n {namespace} describe pvc {claim}"
        # With no room there, the volume is not all that it waits for.
        if told.cause in ("scheduler", "other"):
            return replace(told, message=message, cause="volume", reasons=(), remedies=[remedy])
        return replace(told, message=f"{told.message}. Also, {message}")
    return told


async def why_evicted(api: Client, survey: Survey, namespace: str, selector: str) -> str | None:
    """While its events last, and as far as the user may read them."""
    said = None
    with suppress(ApiError):
        path = f"/api/v1/namespaces/{namespace}/events"
        said = evictor_says(await api.list(path, fieldSelector=selector))
    return in_plain_words(said, survey.ledger) if said else None


async def volume_being_made(api: Client, pod: Pod) -> tuple[str, str] | None:
    """Its claim and its node, as far as the user may read claims."""
    claims = f"/api/v1/namespaces/{pod['metadata']['namespace']}/persistentvolumeclaims"
    for name in claim_names(pod):
        try:
            if node := being_made_for(await api.get(f"{claims}/{quote(name, safe='')}")):
                return name, node
        except ApiError as error:
            if error.status not in (403, 404):
                raise
    return None


def explain(survey: Survey, resource: Pod) -> Explanation:
    pod, status = read_pod(resource), resource.get("status") or {}
    told = Explanation(pod.namespace, pod.name, "waiting", "", describe_request(pod))
    if pod.finished:
        message = why_failed(resource) or "it has ended, and holds nothing"
        return replace(told, state=status["phase"].lower(), message=message)
    if pod.node:
        reason = why_unstarted(resource)
        if status.get("phase") == "Running" and reason.cause == "starting":
            holds = _describe_grant(pod.grant) if pod.grant else pod.problem or "nothing"
            message = f"on {pod.node}, where it holds {holds}{_describe_resize(pod, resource)}"
            return replace(told, state="running", message=message)
        remedy = f"See its events: kubectl -n {pod.namespace} describe pod {pod.name}"
        return replace(told, message=reason.message, cause=reason.cause, remedies=[remedy])
    if outdated := outdated_affinity(survey.ledger, pod):
        remedy = "Delete the pod and create it again"
        return replace(told, message=outdated.partition(": ")[0], cause="pool", remedies=[remedy])
    # The affinity that admission adds would hide the model, size or pool that it stands for.
    resource = copy.deepcopy(resource)
    remove_affinity(resource)
    reason = why_unplaced(survey.ledger, resource)
    dry_run = DryRun(survey.ledger, pod, resource["spec"])
    if reason.cause in _QUEUEING and pod.uid in survey.ledger.lines.keys:
        ahead = [f"{other.namespace}/{other.name}" for other in ahead_of(survey.ledger, pod)]
        told = replace(told, position=len(ahead) + 1, ahead=ahead[:_MOST_AHEAD])
    return replace(
        told,
        message=reason.message,
        cause=reason.cause,
        reasons=dry_run.reasons() if reason.nodes else (),
        remedies=remedies(dry_run, reason),
    )


def describe_request(pod: PodFacts) -> str | None:
    return "; ".join(map(_describe, pod.request.containers)) if pod.request else None


def _describe(container: ContainerRequest) -> str:
    parts = []
    if container.gpu_count:
        kind = container.gpu_noun
        mib = container.gpu_memory_mib
        amount = format_size(mib) if mib else f"{container.gpu_percent:g}%"
        share = f"{amount} on {'each of ' * (container.gpu_count > 1)}" * container.hooked
        parts.append(share + counted(container.gpu_count, kind if share else f"whole {kind}"))
    if container.rdma_gbps:
        parts.append(f"{format_bandwidth(container.rdma_gbps)} of RDMA")
    if container.compute:
        parts.append(f"compute ({container.compute})")
    return " and ".join(parts)


def _describe_resize(pod: PodFacts, resource: Pod) -> str:
    grown = " since a resize" if pod.grant and pod.grant.resized else ""
    if pod.resize:
        return f"{grown}. A resize waits for the scheduler's answer"
    refusal = annotations_of(resource).get(names.RESIZE_REFUSAL)
    return f"{grown}. Its last resize was refused: {refusal}" if refusal else grown


def _describe_grant(grant: Grant) -> str:
    gpus = [f"{format_size(g.memory_mib)} of {g.model}" for c in grant.containers for g in c.gpus]
    nics = [f"{format_bandwidth(gbps)} of {name}" for name, gbps in grant.nic_use().items()]
    compute = [f"compute ({c.compute})" for c in grant.containers if c.compute]
    return ", ".join(gpus + compute + nics)
