"""Reboots, changes of handover and short runs of faults, on three nodes with two 16Gi GPUs each.

Each handover is installed once, in the order of the tests. test_dra.py has more of that one.
"""

import json

import pytest

from tests.cluster.churn import Churn, Strike, chart_values
from tests.cluster.grants import gpus_of
from tests.cluster.harness import is_ready, wait_for
from tests.cluster.harness_pods import pod
from tests.cluster.tenants import TENANT, grow, report

# benchmarks/faults.py runs every kind, many times.
OF_NODES = [Strike("reboot", 2), Strike("kill_kubelet_without_agent", 1), Strike("kill_agent", 0)]
OF_THE_CLUSTER = {
    "envvar": ["force_delete", "kill_apiserver"],
    "runtime": ["force_delete", "restart_leader"],
    "dra": ["force_delete", "kill_etcd"],
}


def on(node):
    return {"nodeSelector": {"kubernetes.io/hostname": node.name}}


def service(kind, name, size, node):
    made = pod(name, size, command=TENANT, labels={"app": name}, restartPolicy="Always", **on(node))
    del made["metadata"]["name"]
    template = {"metadata": made["metadata"], "spec": made["spec"]}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def running(namespace, count):
    def probe():
        ready = list(filter(is_ready, namespace.pods()))
        return ready if len(ready) == count else None

    return wait_for(probe, f"{count} running pods")


def runs_of(found):
    return [(c["containerID"], c["restartCount"]) for c in found["status"]["containerStatuses"]]


def short_run(cluster, make_namespace, folder, values):
    handover = values.get("deviceHandover", "envvar")
    churn = Churn(cluster, lambda _: make_namespace(), values, folder)

    def enough():
        """A fault may break the first gang."""
        gangs = churn.audit.befell.get("placed in a gang", ())
        return len(gangs) >= 3 and len(churn.audit.checked) >= 15

    churn.run(25, [*OF_NODES, *map(Strike, OF_THE_CLUSTER[handover])], 400, enough)
    result = churn.result()
    print(json.dumps(result, indent=2))
    assert result["findings"] == []
    assert result["faults"] == len(OF_NODES) + len(OF_THE_CLUSTER[handover])
    assert result["podsCheckedInside"] >= 15
    assert result["podsByWhatBefellThem"]["placed in a gang"] >= 3


def test_by_default_a_reboot_fails_services_and_their_room_waits_for_their_replacements(
    three_nodes, namespace
):
    node = three_nodes[1]
    namespace.create(service("Deployment", "web", "12Gi", node))
    namespace.create(service("StatefulSet", "store", "12Gi", node))
    before = {found["metadata"]["uid"] for found in running(namespace, 2)}
    namespace.wait_event(namespace.create(pod("queued", "12Gi", **on(node))), "FailedScheduling")

    node.reboot()
    wait_for(lambda: before.isdisjoint(p["metadata"]["uid"] for p in running(namespace, 2)), "both")
    started = {found["metadata"]["name"].partition("-")[0] for found in running(namespace, 2)}
    assert started == {"web", "store"}
    (failed,) = (
        p["metadata"]["name"] for p in namespace.pods() if p["status"]["phase"] == "Failed"
    )
    told = namespace.cluster.gpushare("explain", failed, f"-n{namespace}", check=False).stdout
    assert "deviceHandover" in told


@pytest.mark.timeout(900)
def test_a_short_run_of_faults_with_the_default(cluster, three_nodes, make_namespace, tmp_path):
    short_run(cluster, make_namespace, tmp_path, {})


@pytest.fixture(scope="module")
def values(cluster, three_nodes):
    """The chart's, which tests change. The default comes back after the last of them."""
    installed = {}
    yield installed
    if installed:
        cluster.upgrade()


@pytest.fixture
def runtime(cluster, values):
    install(cluster, values, "runtime")


def install(cluster, values, handover):
    if values != chart_values(handover):
        values.update(chart_values(handover))
        cluster.upgrade(values)


def test_pods_run_and_wait_through_a_change_to_runtime(cluster, three_nodes, values, namespace):
    for name in ("steady", "leaving", "waiting"):
        namespace.create(pod(name, "12Gi", command=TENANT, **on(three_nodes[1])))
    before = namespace.wait_running("steady")
    namespace.wait_running("leaving")
    install(cluster, values, "runtime")
    assert not namespace.pod("waiting")["spec"].get("nodeName")
    namespace.delete_pod("leaving", wait=False)
    seen = report(namespace, "waiting")
    assert (seen["gpus"], seen["totalMiB"]) == (gpus_of(namespace.pod("waiting")), 12 * 1024)
    assert runs_of(namespace.pod("steady")) == runs_of(before)


def test_with_runtime_pods_run_again_after_a_reboot_on_their_cards_and_within_their_limits(
    cluster, three_nodes, runtime, namespace
):
    _, node, spared = three_nodes
    always = {"command": TENANT, "restartPolicy": "Always"}
    namespace.create(pod("bare", "10Gi", **always, **on(node)))
    namespace.create(pod("elsewhere", "2Gi", **always, **on(spared)))
    namespace.create(service("Deployment", "web", "9Gi", node))
    namespace.create(service("StatefulSet", "store", "3Gi", node))
    before = running(namespace, 4)
    seen = {found["metadata"]["name"]: report(namespace, found) for found in before}
    grow(namespace, "store-0", 4096)
    seen["store-0"]["totalMiB"] = 4096
    node.namespaces.path("/run/note").touch()

    node.power_off()
    try:
        assert node.machine.used_bytes(0) == node.machine.used_bytes(1) == 0
        once = pod("once", "2Gi", command=[*TENANT, "--once"], **on(node))
        namespace.wait_placed(namespace.create(once))
    finally:
        node.power_on()

    assert not node.namespaces.path("/run/note").exists()
    assert report(namespace, namespace.wait_succeeded("once"))["totalMiB"] == 2048
    for old in before:
        name, restarts = old["metadata"]["name"], int(old["spec"]["nodeName"] == node.name)
        now = namespace.wait_pod(
            name, lambda p, n=restarts: is_ready(p) and runs_of(p)[0][1] == n, "run again"
        )
        assert now["metadata"]["uid"] == old["metadata"]["uid"]
        again = report(namespace, name)
        assert (again["gpus"], again["totalMiB"]) == (gpus_of(old), seen[name]["totalMiB"])
    cluster.wait_for_nodes(node)
    found = json.loads(cluster.gpushare("doctor", "-ojson", check=False).stdout)
    advice = [(each["result"], each["message"]) for each in found if each["check"] == "handover"]
    assert advice[0][0] == "ok"
    assert advice[0][1].startswith("runtime is in use")


@pytest.mark.timeout(900)
@pytest.mark.parametrize("handover", ["runtime", "dra"])
def test_a_short_run_of_faults(cluster, values, make_namespace, tmp_path, handover):
    install(cluster, values, handover)
    short_run(cluster, make_namespace, tmp_path, values)
