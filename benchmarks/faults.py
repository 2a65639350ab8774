"""Churns pods on three nodes of a sandbox while faults strike, and can time failover.

    python -m benchmarks.faults [--handover runtime] [--pods 2000] [--faults 200] [--minutes 22]

It needs root. It goes on after a finding, lists all at the end, and then exits with 1.
"""

import argparse
import json
import math
import os
import random
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, get_args

from gpushare.model.installation import Handover
from gpushare.sandbox import cluster as sandbox
from gpushare.sandbox.hardware import parse_gpus, parse_nics
from tests.cluster import faults
from tests.cluster.churn import Churn, chart_values, every_kind_in_turn
from tests.cluster.harness import Cluster

NODES = 3


def failover_seconds(cluster: Cluster, clean: bool) -> float:
    """From stopping the leader until the other replica may grant."""
    cluster.wait_until_serving()
    old = faults.leader(cluster)
    started = time.monotonic()
    if clean:
        cluster.system.delete_pod(old, wait=False, grace=10)
    else:
        faults.signal_pod(old, signal.SIGSTOP)
    faults.leader(cluster, other_than=old)
    seconds = time.monotonic() - started
    cluster.system.delete_pod(old)
    return round(seconds, 1)


def cpu_seconds() -> float:
    """Of the whole machine, as most of a pod's cost is in processes that are soon gone."""
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK")


def as_settings(values: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """For Helm's ``--set``."""
    for key, value in values.items():
        path = prefix + key.replace(".", r"\.")
        yield from (
            as_settings(value, f"{path}.") if isinstance(value, dict) else [f"{path}={value}"]
        )


def measure(cluster: Cluster, args: argparse.Namespace, evidence: Path) -> bool:
    """Whether nothing was found."""
    values = chart_values(args.handover)
    for name, clean in (("cleanStopSeconds", True), ("frozenLeaderSeconds", False)):
        if times := [failover_seconds(cluster, clean) for _ in range(args.failovers)]:
            print(json.dumps({name: times}), flush=True)
    cluster.wait_until_serving()
    tell = partial(print, flush=True)
    churn = Churn(cluster, cluster.create_namespace, values, evidence, args.seed, tell)
    strikes = every_kind_in_turn(args.faults, NODES, random.Random(args.seed))
    cpu_before = cpu_seconds()
    try:
        churn.run(args.pods, strikes, args.minutes * 60)
    finally:
        result = {"handover": args.handover, "seed": args.seed}
        result |= {"cpuSeconds": round(cpu_seconds() - cpu_before)} | churn.result()
        print(json.dumps(result, indent=2), flush=True)
    return not churn.findings()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--handover", choices=get_args(Handover), default="envvar")
    for flag, default in (("--pods", 2000), ("--faults", 200), ("--seed", 1), ("--failovers", 0)):
        parser.add_argument(flag, type=int, default=default)
    parser.add_argument(
        "--gpus",
        type=int,
        choices=range(2, 9),
        default=8,
        help="of a node: with 2, most share",
    )
    parser.add_argument(
        "--minutes", type=float, default=math.inf, help="then go to the final checks, and fail"
    )
    parser.add_argument("--evidence", type=Path, help="a folder for the journal and the logs")
    args = parser.parse_args()
    evidence = args.evidence or Path(tempfile.mkdtemp(prefix="gpushare-faults-"))
    print(f"The journal, and the evidence of each finding, go to {evidence}", flush=True)
    # Kubernetes' programs inherit this, and spend less of the machine on collecting garbage.
    os.environ["GOGC"] = "400"
    hardware = parse_gpus(f"{args.gpus}x16Gi"), parse_nics("2x200")
    settings = list(as_settings(chart_values(args.handover)))
    cluster = Cluster(sandbox.up(*hardware, nodes=NODES, chart_settings=settings).namespaces)
    try:
        return int(not measure(cluster, args, evidence))
    finally:
        sandbox.down()


if __name__ == "__main__":
    sys.exit(main())
