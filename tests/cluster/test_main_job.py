"""Install, annotate a pod, and its limit holds: the whole way of a pod, on two 16Gi GPUs."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpushare.sandbox.api import SandboxApiError
from gpushare.sandbox.hardware import TOOLKIT_MODES, Toolkit
from tests.cluster.grants import History, booked, gpus_of, offered, overbooked
from tests.cluster.harness import wait_for
from tests.cluster.harness_pods import pod
from tests.cluster.tenants import TENANT, crowd, crowd_reports, gpushare_stopped, report
from tests.cluster.toolkits import switch_toolkit
from tests.nvidia_toolkit import needs_binaries, real_toolkit

OUT_OF_MEMORY = "CUDA_ERROR_OUT_OF_MEMORY"
REAL = pytest.param("nvidia", marks=needs_binaries)


@pytest.fixture(scope="module")
def restored(cluster):
    yield
    switch_toolkit(cluster, Toolkit("operator"))


@pytest.fixture(scope="module", params=[*TOOLKIT_MODES, REAL])
def toolkit(cluster, restored, request):
    """For the tests that start a GPU container. The last is NVIDIA's own runtime."""
    usual = Toolkit("operator")
    real = request.param == "nvidia"
    switch_toolkit(
        cluster, real_toolkit(cluster.machine, usual) if real else Toolkit(request.param)
    )


def test_two_pods_share_a_gpu_and_each_is_held_to_its_grant(toolkit, make_namespace):
    namespace = make_namespace({"pod-security.kubernetes.io/enforce": "restricted"})
    bare = ["env", "-i", *TENANT]
    namespace.create(pod("large", "8Gi", command=TENANT, restricted=True))
    large = report(namespace, "large")
    namespace.create(pod("small", "4Gi", command=bare, restricted=True))
    small = report(namespace, "small")

    card = gpus_of(namespace.pod("large"))
    common = {"gpus": card, "refusedWith": OUT_OF_MEMORY, "user": 1000}
    # The CUDA context takes a part of the last GiB.
    assert large == common | {"totalMiB": 8192, "heldMiB": 7168}
    assert small == common | {"totalMiB": 4096, "heldMiB": 3072}

    beats = namespace.logs("large").count("working")
    wait_for(lambda: namespace.logs("large").count("working") > beats, "the neighbour to carry on")

    # A second process in the container draws on the same account, which is nearly spent.
    second = namespace.exec("small", [*TENANT, "--once"])
    assert json.loads(second.stdout)["heldMiB"] == 0


def test_a_pod_over_quota_waits_with_the_numbers_and_runs_when_another_ends(
    toolkit, cluster, namespace
):
    quota = {
        "apiVersion": "gpushare.io/v1alpha1",
        "kind": "GPUQuota",
        "metadata": {"name": "research"},
        "spec": {"namespaces": [namespace.name], "gpuMemory": "10Gi"},
    }
    cluster.api.create(quota)
    try:
        wait_for(lambda: cluster.api.get("GPUQuota", "research").get("status"), "its status")
        namespace.wait_running(namespace.create(pod("first", "8Gi")))
        namespace.create(pod("second", "4Gi"))
        namespace.wait_event("second", 'quota "research": 8Gi of 10Gi in use, this pod needs 4Gi')
        assert not namespace.pod("second")["spec"].get("nodeName")
        wait_for(lambda: "8Gi" in cluster.kubectl("get", "gpuquota").stdout, "the use column")

        namespace.delete_pod("first")
        # Far sooner than kube-scheduler's own retry. The demo shows the seconds.
        namespace.wait_running("second", timeout=60)
    finally:
        cluster.api.delete("GPUQuota", "research")


def test_a_pod_larger_than_any_gpu_is_not_placed_and_is_told_why(cluster, namespace):
    allocatable = cluster.api.get("Node", cluster.node)["status"]["allocatable"]
    assert "gpushare.io/gpu-memory" in allocatable
    assert sum(gpu for (_, name), gpu in offered(cluster.api).items() if "GPU" in name) > 20 * 1024

    namespace.create(pod("huge", "20Gi"))
    message = namespace.wait_event("huge", "FailedScheduling")["message"]
    assert "20Gi" in message
    assert "the largest offers 15.61Gi" in message
    assert not namespace.pod("huge")["spec"].get("nodeName")


def test_a_pod_larger_than_the_node_is_told_the_shortfall_too(namespace):
    namespace.create(pod("vast", "40Gi"))
    assert "40Gi" in namespace.wait_event("vast", "NoRoom")["message"]


def test_a_size_that_is_no_size_is_refused_at_apply_with_the_accepted_forms(namespace):
    refused = namespace.kubectl("apply", "-f-", stdin=json.dumps(pod("odd", "lots")), check=False)
    assert refused.returncode == 1
    assert all(part in refused.stderr for part in ('"lots"', "4Gi", "8GB", "50%"))
    assert namespace.pods() == []


# `plain` names a card as `operator` does.
@pytest.mark.parametrize("toolkit", ["operator", "legacy", REAL], indirect=True, scope="module")
def test_each_of_thirty_pods_made_at_once_gets_its_own_grant(toolkit, cluster, namespace):
    history, sizes = History(cluster.api), offered(cluster.api)
    wanted = {manifest["metadata"]["name"]: (manifest, mib) for manifest, mib in crowd()}
    with ThreadPoolExecutor(len(wanted)) as pool:
        list(pool.map(namespace.create, (manifest for manifest, _ in wanted.values())))

    reports = list(crowd_reports(namespace, {name: mib for name, (_, mib) in wanted.items()}))
    assert len(reports) == 36
    assert [seen for seen, _ in reports] == [granted for _, granted in reports]

    fullest = 0
    for pods in history.states():
        assert overbooked(pods, sizes) == {}
        fullest = max(fullest, booked(pods).total())
    assert fullest > 28 * 1024


def test_pods_that_ask_for_no_gpu_are_untouched(namespace):
    made = namespace.create(pod("plain"))
    assert not made["metadata"].get("annotations")
    assert made["spec"]["schedulerName"] == "default-scheduler"
    assert not made["spec"].keys() & {"initContainers", "volumes", "runtimeClassName", "affinity"}
    assert not made["spec"]["containers"][0].keys() & {"env", "volumeMounts"}


def test_while_gpushare_is_down_plain_pods_start_and_gpu_pods_are_refused(cluster, namespace):
    with gpushare_stopped(cluster):
        namespace.wait_running(namespace.create(pod("plain")))
        with pytest.raises(SandboxApiError, match="failed calling webhook"):
            namespace.create(pod("gpu", "1Gi"))
