"""From the last release to this tree, as an operator would: `helm upgrade --reuse-values`."""

import json

import pytest

from gpushare.sandbox import chart, images, sources
from gpushare.sandbox import cluster as sandbox
from gpushare.sandbox.hardware import Toolkit, parse_gpus
from tests import released
from tests.cluster import faults
from tests.cluster.grants import gpus_of
from tests.cluster.harness import Cluster, wait_for
from tests.cluster.harness_pods import pod
from tests.cluster.tenants import TENANT, report

POLICY = """
apiVersion: gpushare.io/v1alpha1
kind: GPUQuota
metadata: {name: research}
spec: {namespaces: [team], gpuMemory: 24Gi}
---
apiVersion: gpushare.io/v1alpha1
kind: GPUPool
metadata: {name: lab}
spec: {namespaces: [team], nodeSelector: {matchLabels: {rack: a}}}
"""


def image_values(key, image):
    repository, _, tag = image.partition(":")
    return [f"--set={key}.repository={repository}", f"--set-string={key}.tag={tag}"]


def helm(cluster, *arguments):
    cluster.run("helm", *arguments, f"--namespace={chart.NAMESPACE}")
    cluster.wait_until_serving()


def hook_image(found):
    return found["spec"]["initContainers"][0]["image"]


def runs(found):
    return [(c["containerID"], c["restartCount"]) for c in found["status"]["containerStatuses"]]


@pytest.fixture
def old_cluster(tmp_path):
    image = released.image()
    started = sandbox.up(parse_gpus("2x16Gi"), [], install_chart=False)
    started.api.close()
    cluster = Cluster(started.namespaces)
    try:
        # That release starts no GPU container under the GPU Operator's defaults.
        cluster.machine.set_toolkit(Toolkit("plain"))
        cluster.kubectl("label", "node", cluster.node, "gpushare.io/enabled=true", "rack=a")
        helm(
            cluster,
            *("install", chart.RELEASE, released.unpack(tmp_path) / "charts/gpushare"),
            "--create-namespace",
            *image_values("image", image),
            *image_values("kubeScheduler.image", images.KUBE_SCHEDULER),
        )
        yield cluster
    finally:
        if cluster.api.ready():
            print(*(chart.describe(cluster.api, name) for name in (chart.NAMESPACE, "team")))
        cluster.api.close()
        sandbox.down()
        started.namespaces.destroy()


def test_pods_quotas_and_pools_of_the_last_release_outlive_an_upgrade(old_cluster):
    cluster = old_cluster
    team, outsiders = cluster.create_namespace("team"), cluster.create_namespace("outsiders")
    cluster.kubectl("apply", "-f-", stdin=POLICY)
    wait_for(lambda: cluster.api.get("GPUQuota", "research").get("status"), "its status")
    steady = team.wait_running(team.create(pod("steady", "10Gi", command=TENANT)))
    assert report(team, steady)["heldMiB"] == 9 * 1024
    team.wait_event(team.create(pod("waiting", "15Gi", command=TENANT)), "10Gi of 24Gi in use")
    assert hook_image(steady) == released.image()

    new_image = image_values("image", images.GPUSHARE)
    helm(cluster, "upgrade", chart.RELEASE, sources.CHART, "--reuse-values", *new_image)
    for role in (faults.agent(cluster), faults.leader(cluster)):
        assert role["spec"]["containers"][0]["image"] == images.GPUSHARE

    # The old pod still has its limit, and its first process still holds nearly all of it.
    seen = json.loads(team.exec(steady, [*TENANT, "--once"]).stdout)
    assert (seen["gpus"], seen["totalMiB"], seen["heldMiB"]) == (gpus_of(steady), 10240, 0)

    refused = team.kubectl(
        "annotate", "--overwrite", "pod/steady", "gpushare.io/gpu-memory=11Gi", check=False
    )
    assert "the pod's hook is from a release that reads its limit only once" in refused.stderr

    # It counts on its card and in its quota, and the pool still keeps others out.
    new = team.wait_running(team.create(pod("new", "10Gi", command=TENANT)))
    assert hook_image(new) == images.GPUSHARE
    assert report(team, new)["totalMiB"] == 10240
    assert gpus_of(new) != gpus_of(steady)
    over = team.create(pod("over", "5Gi"))
    team.wait_event(over, 'quota "research": 20Gi of 24Gi in use, this pod needs 5Gi')
    outsiders.wait_event(outsiders.create(pod("outsider", "1Gi")), 'pool "lab"')

    # A pod that the old release admitted gets a grant that its old init container can read.
    team.delete_pod(over)
    team.delete_pod(new)
    cluster.api.patch("GPUQuota", "research", {"spec": {"gpuMemory": "25Gi"}})
    assert hook_image(team.wait_running("waiting")) == hook_image(steady)
    assert report(team, "waiting")["totalMiB"] == 15360

    assert runs(team.wait_running(steady)) == runs(steady)
    assert [e for e in team.events(steady) if e["reason"].startswith("GPU")] == []
