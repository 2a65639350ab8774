"""What containers use of their grants, from the agents' metrics."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from prometheus_client.parser import text_string_to_metric_families

from gpushare.kube.client import ApiError, Client, agent_path
from gpushare.kube.feed import is_serving
from gpushare.kube.survey import advice, own_pods
from gpushare.model.installation import Installation
from gpushare.model.objects import Pod
from gpushare.model.sizes import MIB

# A shorter pause is part of most programs' work, and is not worth showing.
IDLE_SHOWN_SECONDS = 300

_AT_ONCE = 32
_SECONDS_EACH = 5
_PREFIX = "gpushare_container_"


@dataclass(frozen=True, slots=True)
class TopRow:
    """One container on one GPU. What the driver does not report is None."""

    namespace: str
    pod: str
    container: str
    node: str
    gpu: str
    gpu_index: int | None
    granted_mib: int
    used_mib: int | None
    refused_allocations: int | None
    # Even a CUDA context would count, so nothing in the container has the GPU open.
    idle: bool
    over_grant: bool
    # Of the card's time in the last ten seconds or so.
    time_percent: int | None = None
    # How long the container has run nothing on any of its GPUs, whatever it holds.
    idle_seconds: int | None = None
    # Only where the node divides time: the part of it spent waiting for a turn, the container's
    # weight, and whether it fails to wait for its turns.
    waiting_percent: int | None = None
    compute_percent: int | None = None
    uncontrolled: bool = False

    @property
    def long_idle(self) -> bool:
        return (self.idle_seconds or 0) >= IDLE_SHOWN_SECONDS


@dataclass(frozen=True, slots=True)
class Silence:
    node: str
    reason: str


@dataclass(frozen=True, slots=True)
class Top:
    containers: Sequence[TopRow]
    unreachable: Sequence[Silence]


async def read_top(api: Client, installation: Installation, namespace: str | None) -> Top:
    return await ask_agents(
        api, installation, await own_pods(api, installation, "agent"), namespace
    )


async def ask_agents(
    api: Client, installation: Installation, pods: Sequence[Pod], namespace: str | None = None
) -> Top:
    agents: dict[str, Pod] = {}
    for pod in pods:
        node = pod["spec"].get("nodeName")
        # A rolling update leaves two on a node.
        if node and (node not in agents or is_serving(pod)):
            agents[node] = pod
    turn = asyncio.Semaphore(_AT_ONCE)
    uses: list[TopRow] = []
    silent: list[Silence] = []

    async def scrape(node: str, pod: Pod) -> None:
        path = agent_path(installation.namespace, pod["metadata"]["name"], "metrics")
        try:
            async with turn, asyncio.timeout(_SECONDS_EACH):
                uses.extend(read_uses(await api.text(path)))
        except ApiError as error:
            silent.append(Silence(node, advice(error)))
        except (TimeoutError, ValueError, KeyError):
            silent.append(Silence(node, f"no readable metrics within {_SECONDS_EACH} s"))

    await asyncio.gather(*(scrape(node, pod) for node, pod in agents.items()))
    wanted = (use for use in uses if namespace in (None, use.namespace))
    return Top(
        sorted(wanted, key=lambda use: (use.namespace, use.pod, use.container, use.gpu_index or 0)),
        sorted(silent, key=lambda silence: silence.node),
    )


def read_uses(metrics: str) -> Iterator[TopRow]:
    indexes: dict[str, int] = {}
    values: dict[tuple[str, str, str, str, str], dict[str, float]] = defaultdict(dict)
    idle_seconds: dict[tuple[str, ...], int] = {}
    for family in text_string_to_metric_families(metrics):
        for sample in family.samples:
            at = sample.labels
            if sample.name == "gpushare_gpu_memory_capacity_bytes":
                indexes[at["gpu"]] = int(at["index"])
            elif sample.name == f"{_PREFIX}gpu_idle_seconds":
                idle_seconds[at["namespace"], at["pod"], at["container"]] = int(sample.value)
            elif sample.name.startswith(_PREFIX) and "gpu" in at:
                key = at["namespace"], at["pod"], at["container"], at["node"], at["gpu"]
                values[key][sample.name.removeprefix(_PREFIX)] = sample.value
    for key, found in values.items():
        used, refused = found.get("gpu_memory_used_bytes"), found.get("refused_allocations_total")
        yield TopRow(
            *key,
            gpu_index=indexes.get(key[-1]),
            granted_mib=int(found["gpu_memory_granted_bytes"]) // MIB,
            used_mib=None if used is None else int(used) // MIB,
            refused_allocations=None if refused is None else int(refused),
            idle=used == 0,
            over_grant=bool(found.get("over_grant")),
            time_percent=_percent(found.get("gpu_time_ratio")),
            idle_seconds=idle_seconds.get(key[:3]),
            waiting_percent=_percent(found.get("gpu_waiting_ratio")),
            compute_percent=_percent(found.get("compute_granted_ratio")),
            uncontrolled=bool(found.get("compute_uncontrolled")),
        )


def _percent(ratio: float | None) -> int | None:
    return None if ratio is None else round(ratio * 100)
