"""The output of a job's workers."""

import asyncio
from collections.abc import Callable

from gpushare.fleet.jobs import Workload, describe, read_workload
from gpushare.fleet.manifests import CONTAINER
from gpushare.fleet.states import run_number, workers
from gpushare.kube.client import Client, Json, pod_path
from gpushare.model.errors import GpushareError

_POLL_SECONDS = 1
_INDEX = "batch.kubernetes.io/job-completion-index"

Write = Callable[[bytes], None]


async def print_logs(api: Client, namespace: str, name: str, write: Write) -> None:
    workload = await read_workload(api, namespace, name)
    started = [pod for pod in workload.pods if run_number(pod) is not None]
    if not started:
        hint = ", and its logs went with its pods" if workload.standing.ended else ". Wait with -f"
        raise GpushareError(f"no logs: {await _state(api, workload)}{hint}")
    for pod in sorted(started, key=lambda pod: _worker(pod).rjust(8)):
        await _copy(api, workload, pod, write, follow=False)


async def follow_logs(
    api: Client, namespace: str, name: str, write: Write, note: Callable[[str], None]
) -> None:
    """Waits for workers to start, and returns when the job has ended."""
    streams: dict[tuple[str, int], asyncio.Task[None]] = {}
    workload = await read_workload(api, namespace, name)
    if workload.standing.state == "waiting":
        note(await _state(api, workload))
    try:
        while True:
            for pod in workload.pods:
                run = run_number(pod)
                if run is not None and (key := (pod["metadata"]["uid"], run)) not in streams:
                    streams[key] = asyncio.create_task(
                        _copy(api, workload, pod, write, follow=True)
                    )
            if workload.standing.ended:
                break
            await asyncio.sleep(_POLL_SECONDS)
            await asyncio.gather(*(stream for stream in streams.values() if stream.done()))
            workload = await read_workload(api, namespace, name)
        await asyncio.gather(*streams.values())
    finally:
        for stream in streams.values():
            stream.cancel()
    note(await _state(api, workload))


async def _copy(api: Client, workload: Workload, pod: Json, write: Write, *, follow: bool) -> None:
    prefix = f"[{_worker(pod)}] ".encode() if workers(workload.resource) > 1 else b""
    path = f"{pod_path(pod['metadata']['namespace'], pod['metadata']['name'])}/log"
    silence = None if follow else 30
    async for line in api.lines(path, silence, container=CONTAINER, follow=str(follow).lower()):
        write(prefix + line + b"\n")


def _worker(pod: Json) -> str:
    metadata = pod["metadata"]
    return str((metadata.get("annotations") or {}).get(_INDEX, metadata["name"][-5:]))


async def _state(api: Client, workload: Workload) -> str:
    (row,) = await describe(api, [workload])
    verb = "has" if row.state in ("succeeded", "failed") else "is"
    return f"{row.name} {verb} {row.state}" + f" ({row.reason})" * bool(row.reason)
