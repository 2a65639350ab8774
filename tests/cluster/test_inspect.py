"""status, top, explain and doctor in the sandbox, with no more rights than the chart's role."""

from contextlib import ExitStack, contextmanager
from itertools import pairwise

import pytest

from gpushare.model import names
from gpushare.model.node import read_node
from tests.cluster.cli_support import User, context_of, policy, user_token, users_bound
from tests.cluster.harness import wait_for
from tests.cluster.harness_pods import pod
from tests.cluster.tenants import TENANT, report


@pytest.fixture
def user(cluster, namespace, tmp_path):
    with users_bound(cluster.api):
        yield User(
            cluster, tmp_path, namespace.name, only=context_of(cluster, user_token(namespace))
        )


def refused(namespace, manifest):
    """The real scheduler must agree that it waits."""
    namespace.wait_event(namespace.create(manifest), "FailedScheduling")
    return manifest["metadata"]["name"]


@contextmanager
def gpu_lost(cluster, index):
    def unavailable():
        return read_node(cluster.api.get("Node", cluster.node)).inventory.gpus[index].unavailable

    cluster.machine.lose(index)
    try:
        wait_for(unavailable, "the agent to notice")
        yield
    finally:
        cluster.machine.recover(index)
        wait_for(lambda: not unavailable(), "the GPU to return")


@contextmanager
def changed(api, kind, name, change, namespace=None):
    """``change`` gives the new values of top-level fields."""
    before = api.get(kind, name, namespace)
    fields = change(api.get(kind, name, namespace))
    api.patch(kind, name, fields, namespace)
    try:
        yield
    finally:
        api.patch(kind, name, {key: before[key] for key in fields}, namespace)


def test_status_top_and_explain_show_two_half_full_gpus(user, namespace):
    namespace.create(pod("busy", "10Gi", command=TENANT))
    namespace.create(pod("idle", "10Gi", annotations={"gpushare.io/rdma-bandwidth": "50"}))
    held = report(namespace, "busy")["heldMiB"]
    namespace.wait_running("idle")

    (node,) = user.json("status")["nodes"]
    left = node["gpus"][0]["memoryMiB"] - 10240
    holders = sorted((h["pod"], h["amount"]) for gpu in node["gpus"] for h in gpu["pods"])
    assert holders == [("busy", 10240), ("idle", 10240)]
    assert (node["largestFitMiB"], node["rdmaFreeGbps"]) == (left, 350)

    def measured():
        uses = {use["pod"]: use for use in user.json("top")["containers"]}
        return len(uses) == 2 and (uses["busy"]["usedMiB"] or 0) >= held and uses

    uses = wait_for(measured, "the agent to measure both")
    assert [(use["grantedMiB"], use["idle"]) for use in uses.values()] == [
        (10240, False),
        (10240, True),
    ]

    told = user.json("explain", refused(namespace, pod("split", "8Gi")))
    assert told["cause"] == "fragmentation"
    assert f"at most {left}Mi" in told["remedies"][0]
    namespace.wait_placed(namespace.create(pod("as-advised", f"{left}Mi")))


def test_explain_names_the_quota_the_pool_and_the_model(user, cluster, namespace):
    wrong_model = pod("picky", "4Gi", annotations={"gpushare.io/gpu-model": "B200"})
    assert user.json("explain", refused(namespace, wrong_model))["cause"] == "model"

    with policy(cluster.api, "GPUQuota", "tight", namespaces=[namespace.name], gpuMemory="2Gi"):
        wait_for(lambda: cluster.api.get("GPUQuota", "tight").get("status"), "the quota")
        text = user.run("explain", refused(namespace, pod("over", "4Gi"))).stdout
        assert 'waiting: quota "tight": 0Gi of 2Gi in use, this pod needs 4Gi' in text
        assert 'Have quota "tight" raised to 4Gi' in text

        with policy(cluster.api, "GPUPool", "lab", namespaces=["others"], nodeSelector={}):
            told = user.json("explain", "over")
            assert (told["cause"], told["message"]) == ("pool", 'set aside for pool "lab"')


def test_doctor_passes_a_sound_install_and_finds_six_planted_faults(user, cluster, namespace):
    api = cluster.api
    sound = user.run("doctor").stdout
    assert f"only nodes labelled {names.NODE_ENABLED}=true: 1 of 1" in sound
    assert sound.endswith("0 faults, 0 warnings\n")

    def wrong_port(config):
        for webhook in config["webhooks"]:
            webhook["clientConfig"]["service"]["port"] = 444
        return {"webhooks": config["webhooks"]}

    def only_audits(binding):
        return {"spec": {"validationActions": ["Audit"]}}

    def bad_spec(_):
        return {"data": {"catalogue.json": '{"version":1,"specs":[{"name":"a","gpuMemory":"4x"}]}'}}

    with ExitStack() as planted:
        planted.callback(cluster.wait_until_serving)
        planted.enter_context(gpu_lost(cluster, 1))
        both = pod("both", annotations={"gpushare.io/gpu-count": "2"})
        told = user.json("explain", refused(namespace, both))
        assert told["cause"] == "health"
        assert "GPU 1 of sandbox" in told["remedies"][-1]

        runtime = api.get("RuntimeClass", "nvidia")
        api.delete("RuntimeClass", "nvidia")
        planted.callback(api.create, runtime | {"metadata": {"name": "nvidia"}})
        head = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "misspelt"}}
        namespace.create(head | {"spec": {"hard": {names.GPU_MEMORY: "8Gi"}}})
        for fault in (
            ("ValidatingAdmissionPolicyBinding", "gpushare-frozen", only_audits),
            ("ConfigMap", "gpushare-catalogue", bad_spec, "gpushare"),
            ("MutatingWebhookConfiguration", "gpushare", wrong_port),
        ):
            planted.enter_context(changed(api, *fault))
        done = user.run("doctor", check=False)

    assert done.returncode == 1
    lines = done.stdout.splitlines()
    faults = {a.split()[1]: b for a, b in pairwise(lines) if a.startswith("fault")}
    assert faults.keys() == {"admission", "policies", "runtime", "devices", "quotas", "catalogue"}
    assert all(after.split()[0] == "fix:" for after in faults.values())
