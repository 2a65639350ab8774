"""Raises a running container's annotation, and waits until its program can use the new size."""

import asyncio
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from gpushare.admission.pods import annotations_of
from gpushare.admission.request.annotations import default_container
from gpushare.admission.request.resize import size_keys
from gpushare.kube.client import ApiError, Client, pod_path
from gpushare.kube.survey import find
from gpushare.model import names
from gpushare.model.errors import GpushareError
from gpushare.model.grant import ContainerGrant
from gpushare.model.objects import Pod
from gpushare.model.pod import PodFacts, controller_of, read_pod
from gpushare.model.resize.ask import RESIZED, describe_size

_WAIT_SECONDS = 30.0
_PAUSE_SECONDS = 0.25
# The API server keeps them for an hour, by default.
_EVENTS_LAST = timedelta(minutes=50)
_WEBHOOK_SAYS = "]: "


@dataclass(frozen=True, slots=True)
class ResizeOutcome:
    before: ContainerGrant
    after: ContainerGrant
    # False where the agent's event was not seen.
    confirmed: bool = True
    has_controller: bool = False


async def resize(
    api: Client, namespace: str, name: str, container: str | None, size: str
) -> ResizeOutcome:
    path = pod_path(namespace, name)
    if (pod := await find(api, path)) is None:
        raise GpushareError(
            f'there is no pod "{name}" in namespace "{namespace}": give its namespace with -n'
        )
    facts = read_pod(pod)
    before = _chosen(facts, container)
    raised = dict.fromkeys(_keys(pod, before.name), size)
    if raised.items() <= annotations_of(pod).items() and not facts.resize:
        return ResizeOutcome(before, before, await _may_be_applied(api, facts, before))
    try:
        await api.patch(path, {"metadata": {"uid": facts.uid, "annotations": raised}})
    except ApiError as error:
        raise _reworded(error) from None
    give_up = time.monotonic() + _WAIT_SECONDS
    while True:
        pod = await find(api, path)
        now = read_pod(pod) if pod else None
        after = now.grant.container(before.name) if now and now.grant else None
        if not (now and after) or now.uid != facts.uid or now.finished:
            raise GpushareError(f"pod {name} has ended meanwhile")
        if now.resize:
            late = "the resize is recorded, but the scheduler has not answered"
        elif refusal := annotations_of(pod).get(names.RESIZE_REFUSAL):
            raise GpushareError(f"not resized: {refusal}")
        elif after == before:
            return ResizeOutcome(before, after)
        elif (applied := await _is_applied(api, now, after)) is not False:
            return ResizeOutcome(before, after, bool(applied), controller_of(pod) is not None)
        else:
            late = f"the new size is granted, but the agent of {now.node} has not applied it"
        if time.monotonic() > give_up:
            raise GpushareError(
                f"{late} in {_WAIT_SECONDS:.0f} s: see the pod's events, and run gpushare doctor"
            )
        await asyncio.sleep(_PAUSE_SECONDS)


def _chosen(pod: PodFacts, container: str | None) -> ContainerGrant:
    parts = [part for part in pod.grant.containers if part.gpus] if pod.grant else []
    if not parts:
        waits = pod.request and not pod.node
        why = "still waits: delete it and create it with the new size" if waits else "has no GPU"
        raise GpushareError(f"pod {pod.name} {why}")
    lasting = [part for part in parts if part.kind != "init"] or parts
    found = [part for part in parts if part.name == container] if container else lasting
    if len(found) != 1:
        fault = (
            f'no container "{container}" with a GPU' if container else "GPUs in several containers"
        )
        choice = " or ".join(f"-c {part.name}" for part in lasting)
        raise GpushareError(f"pod {pod.name} has {fault}: give {choice}")
    return found[0]


def _keys(pod: Pod, container: str) -> list[str]:
    """All that give its size, since two that disagree are refused."""
    present = [key for key, name in size_keys(pod).items() if name == container]
    alone = len(pod["spec"]["containers"]) == 1 and default_container(pod) == container
    return present or [names.GPU_MEMORY if alone else f"{container}.{names.GPU_MEMORY}"]


def _reworded(error: ApiError) -> GpushareError:
    """The user named no annotation, so the reason goes without the webhook's preamble."""
    preamble, _, reason = str(error).partition(_WEBHOOK_SAYS)
    if "gpushare-frozen" in preamble:
        return GpushareError("this cluster's gpushare is too old to resize pods: upgrade it")
    if reason and "resizes.gpushare.io" in preamble:
        return GpushareError(f"not resized: {reason}")
    return error


async def _may_be_applied(api: Client, pod: PodFacts, part: ContainerGrant) -> bool:
    """False if the pod grew a short time ago, and no event says that this size is in force."""
    grew = pod.grant.resized if pod.grant else None
    if grew is None or datetime.now(UTC) - grew > _EVENTS_LAST:
        return True
    return await _is_applied(api, pod, part) is not False


async def _is_applied(api: Client, pod: PodFacts, part: ContainerGrant) -> bool | None:
    try:
        events = await api.list(
            f"/api/v1/namespaces/{pod.namespace}/events",
            fieldSelector=f"involvedObject.uid={pod.uid}",
        )
    except ApiError as error:
        if error.status != 403:
            raise
        return None
    return any(
        e.get("reason") == RESIZED and e.get("message") == describe_size(part) for e in events
    )
