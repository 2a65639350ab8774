"""Pods that run the demo's CUDA program, and what it reports."""

import json
from pathlib import Path

from tests.cluster.harness_pods import container, pod, python

TENANT = python((Path(__file__).parents[2] / "demo" / "tenant.py").read_text())


def report(namespace, name, container=""):
    log = namespace.wait_log(name, "refusedWith", container)
    return json.loads(next(line for line in log.splitlines() if line.startswith("{")))


def crowd(count=30):
    """Pods of mostly equal size, every fifth with two GPU containers, as (manifest, sizes).

    All but the last few fit two 16Gi GPUs together.
    """
    for number in range(count):
        sizes = {"main": 1024} if number % 3 else {"main": 768}
        if number % 5 == 0:
            sizes["second"] = 640
        annotations = {f"{name}.gpushare.io/gpu-memory": f"{mib}Mi" for name, mib in sizes.items()}
        containers = [container(name, TENANT) for name in sizes]
        yield pod(f"crowd-{number}", annotations=annotations, containers=containers), sizes
