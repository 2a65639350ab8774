"""Pods that run the demo's CUDA program, and the scenes that the demo shares with the tests."""

import json
from contextlib import contextmanager
from pathlib import Path

from tests.cluster.grants import gpus_of, grant_of
from tests.cluster.harness import wait_for
from tests.cluster.harness_pods import container, pod

# By its full path, since Python cannot find its packages without that or PATH.
TENANT = ["/usr/bin/python3", "-c", (Path(__file__).parents[2] / "demo/tenant.py").read_text()]


def report(namespace, name, container=""):
    log = namespace.wait_log(name, "refusedWith", container)
    return json.loads(next(line for line in log.splitlines() if line.startswith("{")))


def total_mib(namespace, name):
    """As a new process in the container sees it."""
    return json.loads(namespace.exec(name, [*TENANT, "--once"]).stdout)["totalMiB"]


def grow(namespace, name, mib):
    change = {"metadata": {"annotations": {"gpushare.io/gpu-memory": f"{mib}Mi"}}}
    namespace.api.patch("Pod", name, change, namespace.name)
    wait_for(lambda: total_mib(namespace, name) == mib, f"{name} to grow")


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


def crowd_reports(namespace, sizes):
    """For each container, the GPUs and limit that it saw, and those that it should have.

    The pods do not all fit, so each is removed once it has reported, to let the last ones in.
    """
    unchecked = set(sizes)

    def newly_placed():
        return [p for p in namespace.pods() if grant_of(p) and p["metadata"]["name"] in unchecked]

    wait_for(lambda: len(newly_placed()) >= len(sizes) - 3, "most pods to be placed")
    while unchecked:
        placed = wait_for(newly_placed, "another pod to be placed")
        for found in placed:
            for name, mib in sizes[found["metadata"]["name"]].items():
                seen = report(namespace, found, name)
                yield (seen["gpus"], seen["totalMiB"]), (gpus_of(found, name), mib)
        for found in placed:
            unchecked.remove(found["metadata"]["name"])
            namespace.delete_pod(found, wait=False)


@contextmanager
def gpushare_stopped(cluster):
    def scale(replicas):
        change = {"spec": {"replicas": replicas}}
        cluster.api.patch("Deployment", "gpushare-scheduler/scale", change, cluster.system.name)

    scale(0)
    try:
        selector = "app.kubernetes.io/component=scheduler"
        wait_for(lambda: not cluster.system.pods(selector), "the scheduler to stop")
        yield
    finally:
        scale(2)
        cluster.wait_until_serving()
