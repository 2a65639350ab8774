"""Failover, upgrades and uninstalling, in the sandbox."""

import json
import socket
import ssl
from base64 import b64decode

import pytest
import urllib3

from gpushare.sandbox import chart
from tests.cluster import faults
from tests.cluster.agent_support import inventory
from tests.cluster.grants import gpus_of
from tests.cluster.harness import is_ready, wait_for
from tests.cluster.harness_pods import container, pod
from tests.cluster.tenants import TENANT


def containers_of(found):
    return [(c["containerID"], c["restartCount"]) for c in found["status"]["containerStatuses"]]


def test_only_the_leaders_own_pod_reaches_the_bind_route(cluster):
    schedulers = faults.component(cluster, "scheduler")
    faults.leader(cluster)
    assert sorted(faults.metric(cluster, p, "gpushare_leader ") for p in schedulers) == [0, 1]
    for found in schedulers:
        address = found["status"]["podIP"]
        with pytest.raises(urllib3.exceptions.NewConnectionError):
            cluster.http(f"http://{address}:8888/bind", "POST", json={})
        for base in (f"http://{address}:8080", f"https://{address}:8443"):
            assert cluster.http(f"{base}/bind", "POST", json={}).status == 404


def test_a_leader_that_is_cut_off_stops_granting_and_the_other_takes_over(cluster, namespace):
    first = namespace.wait_placed(namespace.create(pod("first", "10Gi")))
    old = faults.leader(cluster)
    faults.drop_traffic(cluster, "hosts", [old["status"]["podIP"]], 120)
    try:
        namespace.create(pod("second", "10Gi"))
        wait_for(lambda: not faults.metric(cluster, old, "gpushare_leader "), "it to stop")
        faults.leader(cluster, other_than=old)
        assert gpus_of(namespace.wait_placed("second")) != gpus_of(first)
        ready = f"http://{old['status']['podIP']}:8080/readyz"
        wait_for(lambda: b"not in step" in cluster.http(ready).data, "it to say that it is behind")
    finally:
        cluster.run("nft", "delete", "table", "ip", "cut")
        cluster.system.delete_pod(old, wait=False)
        cluster.wait_until_serving()


def test_nothing_is_placed_on_a_node_whose_agent_is_down(cluster, namespace):
    def opt_in(value):
        change = {"metadata": {"labels": {"gpushare.io/enabled": value}}}
        cluster.api.patch("Node", cluster.node, change)

    opt_in(None)
    try:
        wait_for(lambda: not faults.component(cluster, "agent"), "the agent to leave")
        namespace.wait_event(namespace.create(pod("early", "1Gi")), "FailedScheduling")
        assert not namespace.pod("early")["spec"].get("nodeName")
    finally:
        opt_in("true")
    namespace.wait_running("early")


def test_a_kubelet_that_restarts_with_no_agent_fails_only_pods_that_are_not_running(
    cluster, namespace
):
    steady = namespace.create(pod("steady", "1Gi", restartPolicy="Always"))
    namespace.create(pod("starting", "1Gi", initContainers=[container("slow")]))
    before = namespace.wait_running(steady)
    namespace.wait_pod(
        "starting",
        lambda now: any(
            "running" in c["state"]
            for c in now["status"].get("initContainerStatuses", ())
            if c["name"] == "slow"
        ),
        "run its own init container",
    )
    with faults.paused(faults.agent(cluster)):
        cluster.service("kubelet").kill()
        cluster.service("kubelet").start()
        namespace.wait_event("starting", "UnexpectedAdmissionError")
    namespace.wait_running(namespace.create(pod("later", "1Gi")))
    assert containers_of(namespace.wait_running("steady")) == containers_of(before)


def test_a_pod_waits_for_a_kubelet_that_is_down_and_then_gets_an_ended_pods_room(
    cluster, namespace
):
    both = {"gpushare.io/gpu-count": "2"}
    namespace.run_pod(pod("ended", annotations=both, command=["true"]))
    kubelet = cluster.service("kubelet")
    kubelet.kill()
    try:
        wait_for(lambda: inventory(cluster).paused, "the agent to notice")
        waiting = namespace.create(pod("next", annotations=both))
        assert "kubelet is down" in namespace.wait_event(waiting, "FailedScheduling")["message"]
    finally:
        kubelet.start()
    namespace.wait_running(waiting)


def served_certificate(cluster, scheduler):
    """Fails unless it is one that the API server would accept now."""
    hooks = cluster.api.get("MutatingWebhookConfiguration", "gpushare")["webhooks"]
    trust = ssl.create_default_context(
        cadata=b64decode(hooks[0]["clientConfig"]["caBundle"]).decode()
    )
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    with cluster.namespaces.network():
        connection = socket.create_connection((scheduler["status"]["podIP"], 8443), 30)
    with trust.wrap_socket(connection, server_hostname="gpushare.gpushare.svc") as secured:
        return secured.getpeercert()["serialNumber"]


def test_an_upgrade_with_helm_3_and_new_certificates_fail_no_request_or_pod(cluster, namespace):
    before = namespace.wait_running(namespace.create(pod("steady", "1Gi", restartPolicy="Always")))
    old_agent = faults.agent(cluster)["metadata"]["uid"]
    values = {"scheduler": {"certificateSeconds": 20}, "agent": {"overuse": {"graceSeconds": 61}}}
    cluster.upgrade(values, wait=False, helm=3)
    serials, made = set(), []

    def keep_asking():
        # Unlike the errors that wait_for rides out, these end the test.
        try:
            assert chart.admits_gpu_pods(cluster.api)
            assert any(map(is_ready, faults.component(cluster, "agent")))
            if not chart.rolled_out(cluster.api):
                if len(made) < 10:
                    made.append(namespace.create(pod(f"during-{len(made)}", "600Mi")))
                return False
            serials.update(
                served_certificate(cluster, p) for p in faults.component(cluster, "scheduler")
            )
        except Exception as error:
            raise AssertionError("a request failed") from error
        return len(serials) >= 3

    try:
        wait_for(keep_asking, "two rotations", 240, interval=0.7)
        assert faults.agent(cluster)["metadata"]["uid"] != old_agent
        for found in made:
            namespace.wait_running(found)
        assert containers_of(namespace.pod("steady")) == containers_of(before)
    finally:
        cluster.upgrade(helm=3)


def test_after_uninstall_pods_can_be_made_and_running_ones_keep_their_limit(cluster, namespace):
    namespace.wait_running(namespace.create(pod("steady", "2Gi")))
    kind = {"apiVersion": "gpushare.io/v1alpha1", "kind": "GPUQuota", "metadata": {"name": "kept"}}
    cluster.api.create(kind | {"spec": {"namespaces": ["nobody"], "gpuMemory": "1Gi"}})
    cluster.run("helm", "uninstall", "gpushare", "--namespace=gpushare")
    try:
        wait_for(lambda: not cluster.system.pods(), "gpushare's pods to go")
        assert not namespace.create(pod("asking", "1Gi"))["spec"].get("initContainers")
        seen = json.loads(namespace.exec("steady", [*TENANT, "--once"]).stdout)
        assert (seen["totalMiB"], seen["heldMiB"]) == (2048, 1024)
    finally:
        cluster.upgrade()
    assert cluster.api.get("GPUQuota", "kept")["spec"]["gpuMemory"] == "1Gi"
    cluster.api.delete("GPUQuota", "kept")

    # The new installation counts the grant that the old one made.
    whole = namespace.create(pod("whole", annotations={"gpushare.io/gpu-count": "1"}))
    assert gpus_of(namespace.wait_running(whole)) != gpus_of(namespace.pod("steady"))
