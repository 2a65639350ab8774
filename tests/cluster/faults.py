"""Faults that a test can cause in its own sandbox. Each returns once the part can work again."""

import itertools
import os
import signal
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from random import Random

import urllib3

from gpushare.sandbox import chart
from gpushare.sandbox.node import SandboxNode
from tests.cluster.grants import grant_of
from tests.cluster.harness import Cluster, is_ready, wait_for

_CUT = """
table ip cut {
  set connections { type ipv4_addr . inet_service; flags timeout; }
  set hosts { type ipv4_addr; flags timeout; }
  chain input {
    type filter hook input priority -10;
    tcp dport 6443 ip saddr . tcp sport @connections drop
    tcp dport 6443 ip saddr @hosts drop
  }
  chain output {
    type filter hook output priority -10;
    tcp sport 6443 ip daddr . tcp dport @connections drop
    tcp sport 6443 ip daddr @hosts drop
  }
}
"""
_upgrades = itertools.count(257)
_INTERVAL = 0.4


def component(cluster, name):
    return cluster.system.pods(f"app.kubernetes.io/component={name}")


def metric(cluster, pod, sample):
    text = cluster.http(f"http://{pod['status']['podIP']}:8080/metrics", timeout=3).data.decode()
    return next(float(line.split()[-1]) for line in text.splitlines() if line.startswith(sample))


def leader(cluster, other_than=None):
    """The scheduler pod that may grant."""

    def find():
        holder = cluster.system.get("Lease", "gpushare-scheduler")["spec"].get("holderIdentity")
        name = (holder or "").partition("_")[0]
        if not name or (other_than and name == other_than["metadata"]["name"]):
            return None
        pod = cluster.system.pod(name)
        return pod if is_ready(pod) and metric(cluster, pod, "gpushare_leader ") else None

    return wait_for(find, "a leader", 180, _INTERVAL)


def agent(cluster, node=None):
    """The one on that node, or on the first."""
    name = (node or cluster.first_node).name

    def find():
        pods = [pod for pod in component(cluster, "agent") if pod["spec"].get("nodeName") == name]
        # The pod's status lags behind a kill, so the agent itself is asked.
        if len(pods) == 1 and is_ready(pods[0]):
            url = f"http://{pods[0]['status']['podIP']}:9400/readyz"
            return pods[0] if cluster.http(url, timeout=3).status == 200 else None
        return None

    return wait_for(find, f"one ready agent on {name}", 180, _INTERVAL)


def signal_pod(pod, number):
    """Signals the processes of a sandbox pod's containers, found by the containers' IDs."""
    ids = [c["containerID"].partition("://")[2] for c in pod["status"]["containerStatuses"]]
    assert all(ids), "an empty ID would match every process"
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            groups = (folder / "cgroup").read_text()
            if any(container in groups for container in ids):
                os.kill(int(folder.name), number)


@contextmanager
def paused(pod):
    signal_pod(pod, signal.SIGSTOP)
    try:
        yield
    finally:
        signal_pod(pod, signal.SIGCONT)


def drop_traffic(cluster, kind, elements, seconds):
    """Packets between them and the API server vanish, with no reset, until the time is up."""
    listed = ", ".join(f"{element} timeout {seconds}s" for element in elements)
    rules = f"{_CUT}flush table ip cut\n{_CUT}add element ip cut {kind} {{ {listed} }}\n"
    cluster.run("nft", "-f", "-", stdin=rules)


@dataclass(frozen=True)
class Scene:
    """What a fault is given."""

    cluster: Cluster
    rng: Random
    node: SandboxNode
    # The chart's, which an upgrade must keep.
    values: dict = field(default_factory=dict)


def _delete(cluster, pod, grace):
    """Another fault may have stopped the API server."""
    metadata = pod["metadata"]

    def sent():
        cluster.api.delete("Pod", metadata["name"], metadata["namespace"], gracePeriodSeconds=grace)
        return True

    wait_for(sent, f"the deletion of {metadata['name']}", 180, _INTERVAL)


def kill_leader(scene):
    signal_pod(leader(scene.cluster), signal.SIGKILL)
    leader(scene.cluster)


def restart_leader(scene):
    old = leader(scene.cluster)
    _delete(scene.cluster, old, grace=10)
    leader(scene.cluster, other_than=old)


def pause_leader(scene):
    with paused(leader(scene.cluster)):
        time.sleep(scene.rng.choice((1, 3, 16)))


def cut_off_leader(scene):
    seconds = scene.rng.choice((2, 4, 16))
    drop_traffic(scene.cluster, "hosts", [leader(scene.cluster)["status"]["podIP"]], seconds)
    time.sleep(seconds)


def cut_watches(scene):
    """Leaves the connections of one of gpushare's pods half open.

    Only on the first node can they be told from the kubelet's.
    """
    cluster, role = scene.cluster, scene.rng.choice((leader, agent))

    def connections():
        address = role(cluster)["status"]["podIP"]
        lines = cluster.run("ss", "-Htn", "state", "established", "sport = :6443").stdout
        ports = [line.rpartition(":")[2] for line in lines.splitlines() if f"{address}]:" in line]
        return [f"{address} . {port.strip()}" for port in ports]

    drop_traffic(cluster, "connections", wait_for(connections, "its connections"), 120)


def upgrade_chart(scene):
    """Changes every pod of the chart. The agents' rollout goes on under later faults."""
    cluster, values = scene.cluster, scene.values
    requests = {"resources": {"requests": {"memory": f"{next(_upgrades)}Mi"}}}
    old = {pod["metadata"]["uid"] for pod in component(cluster, "scheduler")}
    changed = {role: values.get(role, {}) | requests for role in ("scheduler", "agent")}
    cluster.upgrade(values | changed, wait=False)

    def replaced():
        return old.isdisjoint(pod["metadata"]["uid"] for pod in component(cluster, "scheduler"))

    wait_for(replaced, "the new schedulers", 240, _INTERVAL)


def kill_agent(scene):
    signal_pod(agent(scene.cluster, scene.node), signal.SIGKILL)
    agent(scene.cluster, scene.node)


def restart_agent(scene):
    _delete(scene.cluster, agent(scene.cluster, scene.node), grace=30)
    agent(scene.cluster, scene.node)


def pause_agent(scene):
    with paused(agent(scene.cluster, scene.node)):
        time.sleep(scene.rng.uniform(1, 5))


def kill_kubelet_without_agent(scene):
    """The kubelet admits its pods again, and no plugin answers."""
    with paused(agent(scene.cluster, scene.node)):
        _strike(scene.node.service("kubelet"), "kill", scene.rng)
        _await_kubelet(scene.node)
        time.sleep(3)
    agent(scene.cluster, scene.node)


def reboot(scene):
    """Pods are bound to the node while it is off, as nobody has noticed yet."""
    try:
        scene.node.power_off()
        time.sleep(scene.rng.uniform(0, 4))
    finally:
        scene.node.power_on()
    wait_for(scene.node.ready, f"{scene.node.name} to be ready", 180, _INTERVAL)
    agent(scene.cluster, scene.node)


def force_delete(scene):
    def starting():
        pods = scene.cluster.api.list(
            "Pod", labelSelector="churn=brief", fieldSelector="status.phase=Pending"
        )
        return [pod for pod in pods if grant_of(pod)]

    for pod in wait_for(starting, "a pod between bind and start", 240, _INTERVAL)[:4]:
        _delete(scene.cluster, pod, grace=0)


def end_back_offs(cluster):
    """The kubelet waits longer after each kill of a container, which would test only the wait."""
    for pod in cluster.api.list("Pod", chart.NAMESPACE):
        states = (c["state"] for c in pod["status"].get("containerStatuses", ()))
        waits = any(s.get("waiting", {}).get("reason") == "CrashLoopBackOff" for s in states)
        if waits and "deletionTimestamp" not in pod["metadata"]:
            cluster.system.delete_pod(pod, wait=False)


def refresh_endpoints(cluster):
    """After its watches were cut, Kubernetes' controller can leave an EndpointSlice stale.

    Any change to the Service has it look again.
    """
    ready = {p["status"].get("podIP") for p in component(cluster, "scheduler") if is_ready(p)}
    slices = cluster.api.list("EndpointSlice", chart.NAMESPACE)
    listed = {ip for s in slices for each in s.get("endpoints") or () for ip in each["addresses"]}
    if ready and ready.isdisjoint(listed):
        change = {"metadata": {"annotations": {"example.com/refreshed": str(time.time())}}}
        cluster.api.patch("Service", chart.RELEASE, change, chart.NAMESPACE)


def _strike(service, how, rng):
    try:
        {"kill": service.kill, "pause": service.pause, "restart": lambda: service.stop(2)}[how]()
        time.sleep(rng.uniform(1, 4) if how == "pause" else 0)
    finally:
        service.resume()
        service.start()


def _await_kubelet(node):
    def healthy():
        # It exits if it starts before the last one's ports are free.
        node.service("kubelet").start()
        with node.namespaces.network(), urllib3.PoolManager(retries=False, timeout=3) as pool:
            return pool.request("GET", "http://127.0.0.1:10248/healthz").status == 200

    wait_for(healthy, f"the kubelet of {node.name}", 180, _INTERVAL)


def _kubelet_fault(how):
    def fault(scene):
        _strike(scene.node.service("kubelet"), how, scene.rng)
        _await_kubelet(scene.node)
        agent(scene.cluster, scene.node)

    return fault


def _control_plane_fault(name, how):
    def fault(scene):
        _strike(scene.cluster.service(name), how, scene.rng)
        # Under load it may serve for a minute before it calls itself ready.
        answer = partial(scene.cluster.api.get, "Namespace", "default")
        wait_for(answer, "the API server", 180, _INTERVAL)

    return fault


def _by_name(*functions):
    return {function.__name__: function for function in functions}


_WAYS = ("kill", "pause", "restart")
OF_A_NODE = {
    **_by_name(kill_agent, pause_agent, restart_agent, kill_kubelet_without_agent, reboot),
    **{f"{how}_kubelet": _kubelet_fault(how) for how in _WAYS},
}
OF_THE_CLUSTER = {
    **_by_name(kill_leader, pause_leader, restart_leader, cut_off_leader),
    **_by_name(cut_watches, upgrade_chart, force_delete),
    **{f"{how}_apiserver": _control_plane_fault("kube-apiserver", how) for how in _WAYS},
    **{f"{how}_etcd": _control_plane_fault("etcd", how) for how in _WAYS},
}
