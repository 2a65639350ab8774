"""Three real nodes, each with its own kubelet, containerd, agent and two 16Gi GPUs."""

import json

import pytest

from gpushare.sandbox.images import WORKLOAD
from tests.cluster.cli_support import policy
from tests.cluster.grants import gpus_of
from tests.cluster.harness import wait_for
from tests.cluster.harness_pods import pod, python
from tests.cluster.tenants import TENANT, report

GI = 1 << 30
HOSTNAME = "kubernetes.io/hostname"
# The first worker's name may not resolve yet, and then it may not be listening yet.
MEET = """
import os, socket, time
master = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if os.environ["RANK"] == "0":
    peer = socket.create_server(("", master[1])).accept()[0]
else:
    while True:
        try:
            peer = socket.create_connection(master, 2)
            break
        except OSError:
            time.sleep(0.2)
peer.settimeout(60)
peer.sendall(os.environ["RANK"].encode())
print("met", peer.recv(1).decode())
"""


def on(node):
    return {"nodeSelector": {HOSTNAME: node.name}}


def node_of(placed):
    return placed["spec"]["nodeName"]


def whole_node(name, **spec):
    return pod(name, annotations={"gpushare.io/gpu-count": "2"}, command=TENANT, **spec)


def used_bytes(node):
    return sum(node.machine.used_bytes(index) for index in range(len(node.machine.gpus)))


@pytest.fixture
def urgent_class(cluster):
    head = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    cluster.api.create(head | {"metadata": {"name": "urgent"}, "value": 100})
    yield "urgent"
    cluster.api.delete("PriorityClass", "urgent")


def test_pods_fill_every_node_and_each_gets_the_cards_of_its_own(three_nodes, namespace):
    by_name = {node.name: node for node in three_nodes}
    for name in "abc":
        namespace.create(whole_node(name))
    homes = {name: by_name[node_of(namespace.wait_placed(name))] for name in "abc"}
    assert set(homes.values()) == set(three_nodes)
    for name, node in homes.items():
        assert sorted(report(namespace, name)["gpus"]) == sorted(g.uuid for g in node.machine.gpus)
        assert used_bytes(node) > 8 * GI

    namespace.create(pod("late", "4Gi", command=TENANT))
    assert "0/3 nodes" in namespace.wait_event("late", "FailedScheduling")["message"]
    namespace.delete_pod("b")
    assert report(namespace, "late")["totalMiB"] == 4096
    assert node_of(namespace.pod("late")) == homes["b"].name


def test_a_quota_counts_what_a_team_holds_on_all_nodes(cluster, three_nodes, namespace):
    with policy(cluster.api, "GPUQuota", "team", namespaces=[namespace.name], gpuMemory="20Gi"):
        wait_for(lambda: cluster.api.get("GPUQuota", "team").get("status"), "the quota")
        for name, node in zip("ab", three_nodes[:2], strict=True):
            namespace.create(pod(name, "8Gi", **on(node)))
        for name in "ab":
            namespace.wait_running(name)
        namespace.create(pod("over", "8Gi", command=TENANT, **on(three_nodes[2])))
        namespace.wait_event("over", "16Gi of 20Gi in use, this pod needs 8Gi")
        namespace.delete_pod("b")
        assert report(namespace, "over")["totalMiB"] == 8192


def test_a_pool_keeps_its_members_on_its_node_and_others_off(cluster, three_nodes, make_namespace):
    member, outsider, pooled = make_namespace(), make_namespace(), three_nodes[2]
    selector = {"matchLabels": {HOSTNAME: pooled.name}}
    with policy(cluster.api, "GPUPool", "own", namespaces=[member.name], nodeSelector=selector):
        # A pool has no status. That of a later quota shows that the scheduler has caught up.
        with policy(cluster.api, "GPUQuota", "later", namespaces=["nobody"], gpuMemory="1Gi"):
            wait_for(lambda: cluster.api.get("GPUQuota", "later").get("status"), "the quota")
        for name in "ab":
            outsider.create(whole_node(name))
        taken = {node_of(outsider.wait_running(name)) for name in "ab"}
        assert taken == {node.name for node in three_nodes[:2]}
        outsider.wait_event(outsider.create(pod("third", "1Gi")), "FailedScheduling")

        inside = member.wait_running(member.create(pod("inside", "4Gi")))
        assert node_of(inside) == pooled.name
        assert not outsider.pod("third")["spec"].get("nodeName")


def test_an_urgent_pod_takes_the_memory_of_the_one_pod_it_outranks(
    three_nodes, urgent_class, namespace
):
    first, second, third = three_nodes
    namespace.create(whole_node("low", **on(second)))
    for name, node in (("a", first), ("b", third)):
        namespace.create(whole_node(name, priorityClassName=urgent_class, **on(node)))
    for name in ("low", "a", "b"):
        report(namespace, name)

    namespace.create(pod("urgent", "12Gi", command=TENANT, priorityClassName=urgent_class))
    seen = report(namespace, "urgent")
    assert seen["heldMiB"] > 10 * 1024
    assert seen["gpus"] == gpus_of(namespace.pod("urgent"))
    assert node_of(namespace.pod("urgent")) == second.name
    namespace.wait_event("low", "Preempted")
    for name in "ab":
        namespace.wait_running(name)


def test_two_workers_on_two_nodes_meet_by_name(cluster, three_nodes, namespace):
    flags = [f"--namespace={namespace}", f"--image={WORKLOAD}", "--gpu-count=2", "--workers=2"]
    done = cluster.gpushare("submit", "-o", "json", *flags, "--", *python(MEET))
    name = json.loads(done.stdout)["name"]
    wait_for(lambda: len(namespace.pods(f"gpushare.io/job={name}")) == 2, "both workers")
    workers = [namespace.wait_succeeded(worker) for worker in namespace.pods()]
    assert [namespace.logs(worker) for worker in workers] == ["met 1\n", "met 0\n"]
    assert len({node_of(worker) for worker in workers}) == 2
