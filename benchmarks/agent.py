"""The agent at rest on a large node, and how soon it reacts. Needs root; starts a sandbox.

python -m benchmarks.agent [--containers 100] [--seconds 60]
"""

import argparse
import os
import re
import statistics
import time
from datetime import datetime
from pathlib import Path

from gpushare.sandbox import cluster as sandbox
from gpushare.sandbox.hardware import parse_gpus, parse_nics
from tests.cluster.agent_support import agents, gpu_program, inventory, metric, scrape
from tests.cluster.harness import Cluster, wait_for
from tests.cluster.harness_pods import container, pod

CONTAINERS_PER_POD = 10
SCRAPE_INTERVAL = 15
RESTARTS = 5


def fill(cluster: Cluster, count: int) -> None:
    namespace = cluster.create_namespace("load")
    for first in range(0, count, CONTAINERS_PER_POD):
        names = [f"c{n}" for n in range(first, min(first + CONTAINERS_PER_POD, count))]
        asks = {f"{name}.gpushare.io/gpu-memory": "22Gi" for name in names}
        containers = [container(name, gpu_program(1024)) for name in names]
        namespace.create(pod(f"p{first}", annotations=asks, containers=containers))
    wait_for(
        lambda: metric(cluster, "container_gpu_memory_used_bytes") >= count * (1024 + 470) << 20,
        "every container to hold memory",
        timeout=600,
        interval=2,
    )


def agent_process(cluster: Cluster) -> Path:
    for folder in cluster.namespaces.path("/proc").glob("[0-9]*"):
        try:
            if b"\0agent\0--node=" in (folder / "cmdline").read_bytes():
                return folder
        except OSError:
            continue
    raise SystemExit("the agent is not running")


def measure_idle(cluster: Cluster, seconds: int) -> None:
    process, (agent,) = agent_process(cluster), agents(cluster)

    def cpu_seconds() -> float:
        fields = (process / "stat").read_text().rpartition(")")[2].split()
        return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")

    began, before = time.monotonic(), cpu_seconds()
    for _ in range(max(seconds // SCRAPE_INTERVAL, 1)):
        scrape(cluster, agent)
        time.sleep(SCRAPE_INTERVAL)
    share = (cpu_seconds() - before) / (time.monotonic() - began)
    now, peak = (
        int(re.search(rf"{key}:\s+(\d+)", (process / "status").read_text())[1]) / 1024
        for key in ("VmRSS", "VmHWM")
    )
    print(f"idle, scraped every {SCRAPE_INTERVAL} s: {share:.2%} of a core (target 2%)")
    print(f"resident memory: {now:.0f} MiB, at most {peak:.0f} MiB (target 150)")


def measure_registration(cluster: Cluster) -> None:
    """From the birth of the kubelet's socket until it has been sent both device lists."""
    kubelet, (agent,) = cluster.service("kubelet"), agents(cluster)
    socket = cluster.namespaces.path("/var/lib/kubelet/device-plugins/kubelet.sock")

    def delay(since: float) -> float | None:
        born = socket.stat().st_mtime
        lines = re.findall(r"^(.{23}) INFO registered", cluster.system.logs(agent), re.MULTILINE)
        times = [datetime.fromisoformat(f"{stamp}Z").timestamp() for stamp in lines]
        later = [moment for moment in times if moment > born]
        return later[1] - born if born > since and len(later) >= 2 else None

    delays = []
    for _ in range(RESTARTS):
        kubelet.kill()
        killed = time.time()
        kubelet.start()
        delays.append(wait_for(lambda since=killed: delay(since), "registration") * 1000)
    print(
        f"registered after a kubelet restart: median {statistics.median(delays):.0f} ms, "
        f"worst {max(delays):.0f} ms of {RESTARTS} (target 200)"
    )


def measure_health(cluster: Cluster) -> None:
    machine = cluster.machine
    for index, (fault, cause) in enumerate(
        {
            "a critical XID": lambda: machine.inject_xid(0, 48),
            "a lost card": lambda: machine.lose(1),
            "a broken NVML": machine.break_nvml,
        }.items()
    ):
        began = time.monotonic()
        cause()
        wait_for(lambda i=index: inventory(cluster).gpus[i].unavailable, fault, interval=0.05)
        print(f"{fault} in the node's inventory: {time.monotonic() - began:.1f} s (target 5)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--containers", type=int, default=100)
    parser.add_argument("--seconds", type=int, default=60)
    args = parser.parse_args()
    started = sandbox.up(parse_gpus("8x288Gi"), parse_nics("8x400"))
    try:
        cluster = Cluster(started.namespaces)
        fill(cluster, args.containers)
        print(f"8 simulated GPUs of 288Gi, 8 NICs, {args.containers} containers")
        measure_idle(cluster, args.seconds)
        measure_registration(cluster)
        measure_health(cluster)
    finally:
        sandbox.down()
        started.namespaces.destroy()


if __name__ == "__main__":
    main()
