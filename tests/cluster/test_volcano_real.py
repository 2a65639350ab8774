"""The binaries of Volcano 1.7, with the scheduler configuration of docs/tasks/volcano.md.

Volcano is installed before the chart's support for it is turned on.
"""

import base64
import os
import re
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from gpushare.sandbox.api import SandboxApiError
from tests.cluster import many_nodes
from tests.cluster import volcano_objects as objects
from tests.cluster.grants import History, grant_of, offered, overbooked
from tests.cluster.harness import wait_for
from tests.cluster.harness_pods import IDLE, pod, python
from tests.cluster.volcano_objects import JOB, MEMORY

BINARIES = os.environ.get("GPUSHARE_VOLCANO_BIN", "")
pytestmark = pytest.mark.skipif(not BINARIES, reason="GPUSHARE_VOLCANO_BIN is not set")

DOCS = Path(__file__).parents[2] / "docs/tasks/volcano.md"
JOB_WEBHOOK = "volcano-admission-service-jobs-validate"
PROBE = python("""
from cuda.bindings import driver as cu
cu.cuInit(0)
cu.cuCtxSetCurrent(cu.cuDevicePrimaryCtxRetain(cu.cuDeviceGet(0)[1])[1])
gi = 0
while cu.cuMemAlloc(1 << 30)[0] == cu.CUresult.CUDA_SUCCESS:
    gi += 1
print("sees", cu.cuMemGetInfo()[2] >> 30, "got", gi)
""")
# One pipe, since a pod's log keeps no order between stdout and the hook's line on stderr.
THEN_IDLE = ["sh", "-c", f'"$@" 2>&1; {IDLE[2]}', "sh", *PROBE]


@pytest.fixture(scope="module")
def volcano(cluster):
    api = cluster.api
    with ExitStack() as stack:

        def start(name, *flags):
            service = cluster.service(name)
            service.start([Path(BINARIES, name), f"--kubeconfig={cluster.kubeconfig}", *flags])
            stack.callback(service.kill)

        stack.enter_context(objects.kinds_installed(api))
        stack.enter_context(cluster.values({"volcano": {"enabled": True}}))
        for name, value in (("low", 1), ("high", 100)):
            metadata = {"name": name}
            api.create(
                {
                    "apiVersion": "scheduling.k8s.io/v1",
                    "kind": "PriorityClass",
                    "metadata": metadata,
                    "value": value,
                }
            )
            stack.callback(api.delete, "PriorityClass", name)

        configuration = cluster.folder / "volcano" / "scheduler.conf"
        configuration.parent.mkdir(exist_ok=True)
        configuration.write_text(documented_configuration(objects.extender_url(cluster)))
        start("vc-scheduler", f"--scheduler-conf={configuration}", "--leader-elect=false", "-v=3")
        start("vc-controller-manager", "--leader-elect=false")
        api.create(job_webhook(cluster))
        stack.callback(api.delete, "ValidatingWebhookConfiguration", JOB_WEBHOOK)
        start(
            "vc-webhook-manager",
            *("--enabled-admission=/jobs/validate", "--listen-address=127.0.0.1", "--port=9443"),
            "--webhook-url=https://127.0.0.1:9443",
            f"--tls-cert-file={cluster.pki}/apiserver.crt",
            f"--tls-private-key-file={cluster.pki}/apiserver.key",
            f"--ca-cert-file={cluster.pki}/ca.crt",
        )
        wait_for(lambda: api.get("Queue", "default").get("status"), "Volcano's default queue")
        trial = objects.job("trial", "default", [None])
        wait_for(lambda: api.create(trial, "default", dryRun="All"), "Volcano's webhook", 30)
        yield


def documented_configuration(url):
    (text,) = re.findall(r"```yaml\n(actions:.*?)```", DOCS.read_text(), re.DOTALL)
    configuration = yaml.safe_load(text.replace("http://gpushare-volcano.gpushare.svc", url))
    configuration["actions"] = "enqueue, allocate, preempt, reclaim, backfill"
    return yaml.safe_dump(configuration)


def job_webhook(cluster):
    authority = base64.b64encode((cluster.pki / "ca.crt").read_bytes()).decode()
    rule = {"apiGroups": ["batch.volcano.sh"], "apiVersions": ["*"], "resources": ["jobs"]}
    hook = {
        "name": "validatejob.volcano.sh",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": "https://127.0.0.1:9443/jobs/validate", "caBundle": authority},
        "rules": [rule | {"operations": ["CREATE", "UPDATE"]}],
    }
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": JOB_WEBHOOK},
        "webhooks": [hook],
    }


@pytest.fixture
def team(volcano, namespace):
    yield namespace
    for kind in (JOB, "PodGroup"):
        namespace.api.delete(kind, None, namespace.name)


def open_queue(namespace, name, gpu_memory=None):
    # 1.7 reads a resource that the capability does not name as zero.
    caps = gpu_memory and {MEMORY: gpu_memory, "gpushare.io/gpu-memory-blocks": "1M"}
    namespace.api.create(objects.queue(name, caps))
    wait_for(lambda: namespace.api.get("Queue", name).get("status", {}).get("state"), "it to open")


def plain(name, size, queue="default", **fields):
    annotations = {"scheduling.volcano.sh/queue-name": queue}
    return pod(name, size, annotations=annotations, schedulerName="volcano", **fields)


def bound(namespace):
    return sorted(p["metadata"]["name"] for p in namespace.pods() if p["spec"].get("nodeName"))


def let_cycles_pass(namespace, **fields):
    """Returns once Volcano has placed, one after the other, pods that were created after now."""
    for name in ("marker-1", "marker-2"):
        marker = pod(name, schedulerName="volcano", **fields)
        marker["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "1m"}}
        namespace.wait_placed(namespace.create(marker), 60)
        namespace.delete_pod(name, grace=0)


def test_the_third_4gi_pod_in_a_10gi_queue_waits(team):
    open_queue(team, "ten", "10Gi")
    for name in "ab":
        team.wait_placed(team.create(plain(name, "4Gi", "ten")), 60)
    team.create(plain("c", "4Gi", "ten"))
    let_cycles_pass(team)
    assert bound(team) == ["a", "b"]
    team.delete_pod("a")
    team.wait_running("c", 60)


def test_a_job_that_exceeds_its_queue_is_not_enqueued_and_can_be_scaled_down(team):
    open_queue(team, "small", "10Gi")
    typed = objects.job("train", "small", ["25%"])
    typed["spec"]["minAvailable"] = typed["spec"]["tasks"][0]["replicas"] = 3
    team.create(typed)
    (group,) = wait_for(lambda: team.api.list("PodGroup", team.name), "the Job's PodGroup")
    assert MEMORY in group["spec"]["minResources"]
    team.wait_event(group, "queue resource quota insufficient", 60)
    assert not team.pods()

    typed["spec"]["minAvailable"] = typed["spec"]["tasks"][0]["replicas"] = 2
    team.api.patch(JOB, "train", {"spec": typed["spec"]}, team.name)
    wait_for(lambda: len(bound(team)) == 2, "the smaller gang", 60)
    typed["spec"]["tasks"][0]["template"]["metadata"]["annotations"][MEMORY] = "1Gi"
    with pytest.raises(SandboxApiError, match="job updates may not change"):
        team.api.patch(JOB, "train", {"spec": typed["spec"]}, team.name)


def test_three_10gi_pods_on_two_16gi_gpus_bind_none(team):
    team.create(objects.job("wide", "default", ["10Gi"] * 3))
    wait_for(lambda: "no GPU has 10Gi free" in str(team.pods()), "the refusal", 60)
    let_cycles_pass(team)
    assert (len(team.pods()), bound(team)) == (3, [])


def test_a_gang_of_10_10_5_and_5gi_runs_with_its_limits(team):
    sizes = (5, 5, 10, 10)
    team.create(objects.job("tight", "default", [f"{gi}Gi" for gi in sizes], command=THEN_IDLE))
    for index, gi in enumerate(sizes):
        log = team.wait_log(f"tight-t{index}-0", " got ", timeout=90)
        # The CUDA context takes part of the last Gi.
        assert log.splitlines()[-1] == f"sees {gi} got {gi - 1}"
    assert not overbooked(team.pods(), offered(team.api))


def test_a_gang_gets_its_tickets_though_this_volcano_knows_no_claims(cluster, team):
    with_volcano = {"volcano": {"enabled": True}}
    cluster.upgrade(with_volcano | {"deviceHandover": "dra"})
    try:
        team.create(objects.job("pair", "default", ["5Gi"] * 2, command=THEN_IDLE))
        for index in range(2):
            log = team.wait_log(f"pair-t{index}-0", " got ", timeout=50)
            assert log.splitlines()[-1] == "sees 5 got 4"
        assert all(each["spec"]["resourceClaims"] for each in team.pods())
    finally:
        cluster.upgrade(with_volcano)


@pytest.fixture
def second_node(cluster):
    """It has no kubelet, so its pods are bound and never run."""
    node = many_nodes.node("second", 16)
    node["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
    cluster.api.create(node)
    wait_for(lambda: not cluster.api.get("Node", "second")["spec"].get("taints"), "no taints")
    yield "second"
    cluster.api.delete("Node", "second")
    cluster.api.delete("GPUQuota", "q")
    for stuck in cluster.api.list("Pod", fieldSelector="spec.nodeName=second"):
        metadata = stuck["metadata"]
        cluster.api.delete(JOB, None, metadata["namespace"])
        cluster.api.delete("Pod", metadata["name"], metadata["namespace"], gracePeriodSeconds=0)


def test_a_gang_on_two_nodes_that_exceeds_its_quota_binds_none(team, second_node):
    spec = {"namespaces": [team.name], "gpuMemory": "15Gi"}
    quota = {"apiVersion": "gpushare.io/v1alpha1", "kind": "GPUQuota", "metadata": {"name": "q"}}
    team.api.create(quota | {"spec": spec})
    job = objects.job("over", "default", ["10Gi"] * 2)
    for task, node in zip(job["spec"]["tasks"], (team.cluster.node, second_node), strict=True):
        task["template"]["spec"]["nodeSelector"] = {"kubernetes.io/hostname": node}
    team.create(job)
    wait_for(lambda: 'quota "q": 10Gi of 15Gi' in str(team.pods()), "the refusal", 60)
    assert bound(team) == []
    team.api.patch("GPUQuota", "q", {"spec": {"gpuMemory": "20Gi"}})
    wait_for(lambda: len(bound(team)) == 2, "the gang, once the quota is raised", 60)


def test_both_schedulers_fill_one_node_at_once_without_overbooking(cluster, team):
    history, sizes = History(team.api), offered(team.api)
    for index in range(6):
        team.create(plain(f"volcano-{index}", "5Gi"))
    # Volcano's cycles are a second apart, and gpushare-scheduler would win every race before one.
    for index in range(6):
        team.create(pod(f"ours-{index}", "5Gi"))
        if index == 1:
            wait_for(lambda: "volcano" in str(bound(team)), "Volcano's first bind", 60, 0.01)
    wait_for(lambda: len(bound(team)) == 6, "a full node", 60)
    # Both ways in which 1.7 stalls after a lost race: see "Beside gpushare-scheduler" in the docs.
    cluster.api.patch("Node", cluster.node, {"metadata": {"annotations": {"touched": team.name}}})
    team.create(objects.pod_group("without-min-resources", "default", 1))
    let_cycles_pass(team, annotations={"scheduling.k8s.io/group-name": "without-min-resources"})
    assert {name.split("-")[0] for name in bound(team)} == {"ours", "volcano"}
    assert len(bound(team)) == 6
    for pods in history.states():
        assert not overbooked(pods, sizes)
    assert all(grant_of(team.wait_running(name)) for name in bound(team))


def fill(team, sizes, **fields):
    for name, size in sizes.items():
        team.wait_placed(team.create(plain(name, size, **fields)), 60)
    for name in sizes:
        team.wait_running(name)


def create_urgent(team, name):
    """With minResources, Volcano would not enqueue it in a full cluster."""
    group = objects.pod_group(name, "default", 1)
    group["spec"]["priorityClassName"] = "high"
    team.create(group)
    return team.create(objects.member(name, "12Gi", name, priorityClassName="high"))


def test_preemption_evicts_the_pod_that_frees_a_gpu_and_nobody_where_none_would(team):
    fill(team, {"large": "11Gi", "a": "5Gi", "b": "5Gi", "c": "5Gi"}, priorityClassName="low")
    team.wait_placed(create_urgent(team, "urgent"), 30)
    assert bound(team) == ["a", "b", "c", "urgent"]

    # Volcano would stop after evicting two, when the total fits and no GPU has 12Gi. Evicting
    # the first urgent pod would make room, but its priority is no lower.
    create_urgent(team, "hopeless")
    let_cycles_pass(team)
    assert bound(team) == ["a", "b", "c", "urgent"]
    assert not any(p["metadata"].get("deletionTimestamp") for p in team.pods())


def test_a_queue_reclaims_its_part_from_another(team):
    for name in ("early", "late"):
        open_queue(team, name)
    fill(team, {"first": "12Gi", "second": "12Gi"}, queue="early")
    team.wait_placed(team.create(plain("claimant", "12Gi", "late")), 60)
    let_cycles_pass(team)
    assert bound(team) in (["claimant", "first"], ["claimant", "second"])


def test_while_gpushare_is_down_only_pods_that_ask_need_its_webhook(team):
    cluster, asking = team.cluster, team.create(plain("asking", "4Gi", "absent"))
    team.api.patch("Deployment", "gpushare-scheduler", {"spec": {"replicas": 0}}, "gpushare")
    try:
        wait_for(
            lambda: not cluster.system.pods("app.kubernetes.io/component=scheduler"), "no replica"
        )
        other = team.create(plain("other", None))
        wait_for(lambda: "PodScheduled" in str(team.pod("other")["status"]), "Volcano's verdict")
        assert "failed calling webhook" in objects.bind(team, asking)
        # Before 1.13, Volcano asks the extender about every pod, so this one waits too.
        assert bound(team) == []
        assert objects.bind(team, other) is None
    finally:
        team.api.patch("Deployment", "gpushare-scheduler", {"spec": {"replicas": 2}}, "gpushare")
        cluster.wait_until_serving()
