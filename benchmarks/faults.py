"""Churns pods in a sandbox while faults strike, and times failover.

    python -m benchmarks.faults [--pods 1000] [--faults 100] [--seed 1] [--failovers 3]

It needs root. It fails at the first overbooking, wrong grant or restarted container.
"""

import argparse
import json
import random
import re
import signal
import time
from collections import Counter

from gpushare.sandbox import chart
from gpushare.sandbox import cluster as sandbox
from gpushare.sandbox.hardware import parse_gpus, parse_nics
from tests.cluster import faults
from tests.cluster.churn import Churn
from tests.cluster.harness import Cluster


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


def every_kind_in_turn(count: int, rng: random.Random) -> list[str]:
    kinds = sorted(faults.FAULTS)
    rounds = -(-count // len(kinds))
    return [name for _ in range(rounds) for name in rng.sample(kinds, len(kinds))][:count]


def measure(cluster: Cluster, args: argparse.Namespace) -> None:
    for name, clean in (("cleanStopSeconds", True), ("frozenLeaderSeconds", False)):
        times = [failover_seconds(cluster, clean) for _ in range(args.failovers)]
        print(json.dumps({name: times}), flush=True)
    cluster.wait_until_serving()
    started = time.monotonic()
    churn = Churn(cluster, cluster.create_namespace("churn"), args.seed)
    churn.run(
        args.pods,
        every_kind_in_turn(args.faults, random.Random(args.seed)),
        lambda line: print(f"{time.monotonic() - started:5.0f} s  {line}", flush=True),
    )
    reasons = Counter(
        f"after {fault}: " + re.sub(r"\d+|GPU-\S+|churn/\S+", "_", why)
        for fault, why in churn.failed.values()
    )
    result = {
        "minutes": round((time.monotonic() - started) / 60, 1),
        "faults": churn.faults.total(),
        "podsGranted": len(churn.granted),
        "podsCheckedInside": len(churn.checked),
        "statesChecked": churn.states,
        "violations": len(churn.violations),
        "startsCutShortByTheKubelet": list(churn.false_starts.values()),
        "refusedByTheKubeletAndReplaced": reasons,
    }
    print(json.dumps(result, indent=2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in (("--pods", 1000), ("--faults", 100), ("--seed", 1), ("--failovers", 3)):
        parser.add_argument(flag, type=int, default=default)
    args = parser.parse_args()
    cluster = Cluster(sandbox.up(parse_gpus("2x16Gi"), parse_nics("2x200")).namespaces)
    try:
        measure(cluster, args)
    except AssertionError:
        print(chart.describe(cluster.api), chart.describe(cluster.api, "churn", 2), sep="\n")
        raise
    finally:
        sandbox.down()


if __name__ == "__main__":
    main()
