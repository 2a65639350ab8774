"""Pods a second through a real API server and kube-scheduler, with the extender and without.

    python -m benchmarks.throughput [--nodes 1000] [--pods 3000] [--rounds 3]

It needs root. Both sides use the chart's configuration, so both look at every node.
"""

import argparse
import itertools
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import time

from tests.cluster.grants import offered, overbooked
from tests.cluster.many_nodes import ManyNodes, node, pod

SIZES_GI = (4, 8, 10, 20, 40, 80)
NAMESPACE = "load"


def workload(count: int) -> list[dict]:
    rng = random.Random(0)
    return [
        pod(
            f"p{i}", rng.choice(SIZES_GI), count=rng.choice((1, 1, 1, 2)), cpu=rng.choice((1, 4, 8))
        )
        for i in range(count)
    ]


def watch_bindings(fleet: ManyNodes) -> subprocess.Popen:
    """Prints a line for each pod that is bound. Polling would load the API server."""
    path = f"/api/v1/namespaces/{NAMESPACE}/pods?watch=true&fieldSelector=spec.nodeName!%3D"
    command = fleet.plane.command(["timeout", "600", "kubectl", "get", "--raw", path])
    return subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)


def measure(fleet: ManyNodes, pods: int, with_extender: bool) -> float:
    """The pods wait before the clock starts, which runs from the first Binding to the last."""
    fleet.create_all(workload(pods), NAMESPACE)
    config = dict(fleet.kube_scheduler_config)
    if with_extender:
        fleet.start_gpushare()
    else:
        # With no extender it is the stock scheduler, scoring plugins included.
        del config["extenders"]
        config["profiles"] = [{"schedulerName": config["profiles"][0]["schedulerName"]}]
    with watch_bindings(fleet) as watch:
        scheduler = fleet.plane.start_scheduler(config)
        times = [time.monotonic() for _ in itertools.islice(watch.stdout, pods)]
        os.killpg(watch.pid, signal.SIGTERM)
    scheduler.stop()
    if len(times) < pods:
        sys.exit(f"only {len(times)} of {pods} pods were bound")
    return (pods - 1) / (times[-1] - times[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--pods", type=int, default=3000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    ratios = []
    with ManyNodes.running() as fleet:
        fleet.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
        fleet.create_all(node(f"n{i:04}", *[80] * 8, cpu=96) for i in range(args.nodes))
        for _ in range(args.rounds):
            stock = measure(fleet, args.pods, with_extender=False)
            fleet.finish(None, NAMESPACE)
            ours = measure(fleet, args.pods, with_extender=True)
            ratios.append(ours / stock)
            result = {
                "stockPodsPerSecond": round(stock),
                "gpusharePodsPerSecond": round(ours),
                "ratio": round(ratios[-1], 2),
                "refusedBinds": fleet.metric('gpushare_binds_total{result="refused"}'),
                "overbookedGpus": len(overbooked(fleet.api.list("Pod"), offered(fleet.api))),
                "decisionMs": 1000
                * fleet.metric("gpushare_decision_duration_seconds_sum")
                / args.pods,
                "gpushareCpuSeconds": fleet.metric("process_cpu_seconds_total"),
            }
            print(json.dumps(result), flush=True)
            fleet.plane.service("gpushare").kill()
            fleet.finish(None, NAMESPACE)
    print(f"median ratio: {statistics.median(ratios):.2f}")


if __name__ == "__main__":
    main()
