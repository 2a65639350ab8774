"""Runs a small GPU pod on each node, to see what only a real container can show."""

import asyncio
import json
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import cast

from gpushare.inspect.diagnosis import Diagnosis, fault, warning
from gpushare.inspect.evidence import CONFINED, Evidence
from gpushare.inspect.node_checks import by_node
from gpushare.kube.client import ApiError, Client, Json, pod_path
from gpushare.kube.survey import find
from gpushare.model import names
from gpushare.model.objects import Pod
from gpushare.model.pod import read_pod
from gpushare.model.sizes import format_size
from gpushare.placement.explain.pending import scheduler_says, why_unstarted
from gpushare.placement.node_state import NodeState

# A context on the largest cards takes under half of it.
GRANT_MIB = 1536
_PODS_AT_ONCE = 16
_PLACING_SECONDS = 15
_RUNNING_SECONDS = 120
_LEAVING_SECONDS = 20
_POLL_SECONDS = 0.25
_OUT_OF_MEMORY = 2

# The cluster's image may be of another release than this command, so the program travels with it.
_PROGRAM = f"""
import ctypes as c, json, uuid
cuda = c.CDLL("libcuda.so.1")
def call(name, *arguments):
    if code := getattr(cuda, name)(*arguments):
        raise SystemExit(f"{{name}} failed with CUDA error {{code}}")
def allocate(mib):
    return cuda.cuMemAlloc_v2(c.byref(c.c_uint64()), c.c_size_t(mib << 20))
count, context, card = c.c_int(), c.c_void_p(), c.create_string_buffer(16)
free, total = c.c_size_t(), c.c_size_t()
call("cuInit", 0)
call("cuDeviceGetCount", c.byref(count))
call("cuDeviceGetUuid", card, 0)
call("cuDevicePrimaryCtxRetain", c.byref(context), 0)
call("cuCtxSetCurrent", context)
call("cuMemGetInfo_v2", c.byref(free), c.byref(total))
with open("/dev/termination-log", "w") as report:
    json.dump(dict(count=count.value, gpu=f"GPU-{{uuid.UUID(bytes=card.raw)}}",
        totalMiB=total.value >> 20, within=allocate(16), beyond=allocate({GRANT_MIB})), report)
"""

_TELL_MODE = (
    "set the chart's toolkitMode to auto, or if it is, restart this node's agent, which tells the "
    "mode as it starts"
)
_NO_OTHER_FIX = "see docs/reference/device-handover.md, and the container runtime's log on the node"
# By words of the runtime's error. The first that matches counts.
_FIXES = {
    "/var/run/nvidia-container-devices": (
        "the toolkit does not read mounts: set the chart's deviceHandover to envvar, or the "
        "toolkit's accept-nvidia-visible-devices-as-volume-mounts to true"
    ),
    "unresolvable CDI devices management.nvidia.com/gpu=": (
        "the toolkit is in the GPU Operator's CDI mode, which takes no bare UUID: " + _TELL_MODE
    ),
    "unresolvable CDI devices": (
        "the node has no CDI spec of that kind: write one with nvidia-ctk cdi generate, or set "
        'the chart\'s deviceHandover to envvar and its cdiKind to ""'
    ),
    "unknown device": "the toolkit is in legacy mode, which takes only bare UUIDs: " + _TELL_MODE,
    "automatic CDI modifier": (
        "NVIDIA's runtime cannot describe the card: check the driver's root in its config.toml, "
        "or set the chart's cdiKind to that of a spec on the node"
    ),
    "libcuda.so.1": (
        "the toolkit added no driver: check the chart's runtimeClassName. If the toolkit ignores "
        "the variable, set its accept-nvidia-visible-devices-as-volume-mounts to true, and do "
        "not use the deviceHandover runtime, which has only the variable"
    ),
    "ImagePull": "give the namespace a Secret that the chart's admission.imagePullSecrets names",
    "failed with CUDA error": "check the card and its driver: run gpushare verify on the node",
}


async def check_pods(
    api: Client, evidence: Evidence, namespace: str, named: Sequence[str]
) -> list[Diagnosis]:
    """On the nodes named, or else on all that offer a GPU."""
    nodes = evidence.ledger.nodes if evidence.ledger else {}
    chosen = list(dict.fromkeys(named)) or sorted(name for name in nodes if nodes[name].gpus)
    if not (evidence.ledger and evidence.daemon_sets and chosen):
        found = warning("not checked: no node is known to offer a GPU", "mend any fault above")
        return [replace(found, check="pod")]
    agent = evidence.daemon_sets[0]["spec"]["template"]["spec"]["containers"][0]
    slots = asyncio.Semaphore(_PODS_AT_ONCE)

    async def check(node: str) -> tuple[str, Diagnosis]:
        async with slots:
            return node, _obstacle(nodes.get(node)) or await _try(api, namespace, node, agent)

    # Unlike gather, a group waits for each task to remove its pod after a Ctrl-C.
    async with asyncio.TaskGroup() as group:
        checks = [group.create_task(check(node)) for node in chosen]
    return [replace(found, check="pod") for found in by_node(task.result() for task in checks)]


def judge(pod: Pod) -> Diagnosis | None:
    """None while the pod may yet run."""
    status = pod.get("status") or {}
    for container in (
        *status.get("initContainerStatuses", ()),
        *status.get("containerStatuses", ()),
    ):
        ended = (container.get("state") or {}).get("terminated")
        if ended and ended["exitCode"]:
            last_words = (ended.get("message") or "").strip().rpartition("\n")[2]
            return _failure(last_words or f"{ended.get('reason')}, exit code {ended['exitCode']}")
        if ended and container["name"] != names.INJECT_CONTAINER:
            return _judge_report(pod, ended.get("message") or "")
    if status.get("phase") == "Failed":
        return _failure(status.get("message") or status.get("reason", ""))
    if pod["spec"].get("nodeName") and (reason := why_unstarted(pod)).cause != "starting":
        return _failure(reason.message)
    return None


def _judge_report(pod: Pod, text: str) -> Diagnosis:
    grant, size = read_pod(pod).grant, format_size(GRANT_MIB)
    if grant is None:
        return fault("a pod that asks ran with no grant", "mend the webhook: see the checks above")
    try:
        report = json.loads(text)
    except ValueError:
        return _failure("it ended without its report")
    if report["count"] != 1 or report["gpu"] not in grant.gpu_use():
        return fault(
            "a pod has other GPUs than the one granted",
            "look for a webhook, NRI plugin or runtime setting that adds devices to containers",
        )
    if report["totalMiB"] != GRANT_MIB or report["beyond"] != _OUT_OF_MEMORY:
        return fault(
            f"a pod is not held to its {size}",
            f"the hook is not at work: check that nothing hides {names.PRELOAD_FILE} in "
            "containers, and run gpushare verify on the node",
        )
    if report["within"]:
        return fault(
            f"a pod cannot allocate within its {size}: CUDA error {report['within']}",
            "check the chart's contextOverhead, and what else fills the card: gpushare top",
        )
    return Diagnosis("ok", f"a pod ran on its granted GPU, and was held to its {size}")


def _failure(error: str) -> Diagnosis:
    fix = next((fix for words, fix in _FIXES.items() if words in error), _NO_OTHER_FIX)
    return fault(f"a GPU pod does not run: {error}", fix)


def _obstacle(state: NodeState | None) -> Diagnosis | None:
    if state is None or not state.gpus:
        return fault("no such node offers a GPU", "gpushare status lists those that do")
    if state.facts.cordoned:
        return warning("not checked: the node is cordoned", "try again once it is not")
    # A pod that found no room could preempt another.
    if not any(card.free_mib >= GRANT_MIB for card in state.open_cards(0)):
        text = f"not checked: no GPU there can take {format_size(GRANT_MIB)}"
        return warning(text, "try again when one can")
    return None


async def _try(api: Client, namespace: str, node: str, agent: Json) -> Diagnosis:
    name = f"gpushare-doctor-{secrets.token_hex(4)}"
    path = pod_path(namespace, name)
    try:
        await api.create(f"/api/v1/namespaces/{namespace}/pods", _manifest(name, node, agent))
        return await _follow(api, namespace, name)
    except ApiError as error:
        text = f"not checked: {str(error).replace(name, 'gpushare-doctor')}"
        return warning(text, "mend any fault above, or name with -n a namespace for your pods")
    finally:
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_LEAVING_SECONDS):
                await api.delete(path)
                while await find(api, path):
                    await asyncio.sleep(_POLL_SECONDS)


async def _follow(api: Client, namespace: str, name: str) -> Diagnosis:
    started = time.monotonic()
    while True:
        pod = cast(Pod, await api.get(pod_path(namespace, name)))
        waited = time.monotonic() - started
        if found := judge(pod):
            return found
        if waited > _PLACING_SECONDS and (why := scheduler_says(pod)):
            fix = "try again later, or name with -n a namespace that may use this node"
            return warning(f"not checked: the pod is not placed: {why}", fix)
        if waited > _RUNNING_SECONDS:
            events = await api.list(
                f"/api/v1/namespaces/{namespace}/events",
                fieldSelector=f"involvedObject.name={name},type=Warning",
            )
            return _failure(events[-1]["message"] if events else f"waited {_RUNNING_SECONDS} s")
        await asyncio.sleep(_POLL_SECONDS)


def _manifest(name: str, node: str, agent: Json) -> Json:
    container = {
        "name": "main",
        # The node has the agent's image already.
        "image": agent["image"],
        "imagePullPolicy": agent.get("imagePullPolicy"),
        "command": ["python3", "-c", _PROGRAM],
        "env": [{"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "compute,utility"}],
        "resources": {
            "limits": {"cpu": "1", "memory": "1Gi"},
            "requests": {"cpu": "10m", "memory": "64Mi"},
        },
        "securityContext": CONFINED,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    return {
        "metadata": {"name": name, "annotations": {names.GPU_MEMORY: f"{GRANT_MIB}Mi"}},
        "spec": {
            "nodeName": node,
            "containers": [container],
            "tolerations": [{"operator": "Exists", "effect": "NoSchedule"}],
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": 1,
            # It holds its grant no longer, should this command be killed.
            "activeDeadlineSeconds": 2 * _RUNNING_SECONDS,
        },
    }
