"""A running pod asks for more, through the real webhook and the real leader."""

import asyncio
import json
from dataclasses import replace

import pytest

from gpushare.kube.client import ApiError, pod_path
from gpushare.model import names
from gpushare.model.inventory import COMPUTE_READY
from tests.cluster.many_nodes import node
from tests.fakes.clock import until, virtual_time
from tests.fakes.resizing import annotate, resizing_node, review
from tests.fakes.teams import Teams, typed
from tests.unit.scheduler.test_volcano_binding import land, two_jobs

SIZE = names.GPU_MEMORY
QUOTA_KEY = f"requests.{SIZE}"
STATUS_PATCH = "PATCH .*/team/pods/a/status"


async def running(*pods, cards=(16,), **settings):
    teams = await Teams.running(resizing_node("n", *cards), **settings)
    await teams.submit("team", *pods, settle=1)
    assert len(teams.placed()) == len(pods)
    return teams


async def resize(teams, name, size, key=SIZE):
    refusal = await annotate(teams.replica, teams.path(name), {key: size})
    await teams.wait(0.5)
    return refusal


def sizes(teams, name="a"):
    teams.observe()
    return [gpu.memory_mib / 1024 for c in teams.pods[name].grant.containers for gpu in c.gpus]


def annotations(teams, name="a"):
    return teams.pod(name)["metadata"]["annotations"]


def with_annotations(pod, more):
    pod["metadata"]["annotations"] = {
        key: text for key, text in (pod["metadata"]["annotations"] | more).items() if text
    }
    return pod


async def namespace_rule(teams, kind, **spec):
    rule = {"metadata": {"name": "rule"}, "spec": spec}
    teams.api.create(f"/api/v1/namespaces/team/{kind}", rule)
    await teams.wait(0.1)


@virtual_time
async def test_a_grant_grows_on_its_own_cards_in_a_form_that_older_releases_read():
    teams = await running(
        with_annotations(typed("a", 4), {"gpushare.io/gpu-count": "2"}), cards=(16, 24)
    )
    before, old = teams.pods["a"].grant, annotations(teams)
    assert await resize(teams, "a", "8Gi") is None
    assert sizes(teams) == [8, 8]
    assert await resize(teams, "a", "75%") is None
    assert sorted(sizes(teams)) == [12, 18]

    after, new = teams.pods["a"].grant, annotations(teams)
    assert (list(after.gpu_use()), after.time) == (list(before.gpu_use()), before.time)
    changed = {key for key in old | new if old.get(key) != new.get(key)}
    assert changed == {SIZE, names.GRANT, f"{names.MEMORY_PREFIX}main"}
    assert new[f"{names.MEMORY_PREFIX}main"] == "12288"
    assert json.loads(new[names.GRANT])["version"] == 1

    await teams.submit("team", typed("large", 7), typed("small", 6))
    assert teams.placed() == {"a", "small"}


@virtual_time
async def test_a_copy_of_a_grown_pod_asks_for_the_new_size():
    teams = await running(typed("a", 4))
    await resize(teams, "a", "8Gi")
    copy = teams.pod("a")
    del copy["spec"]["nodeName"]
    (container,) = (await teams.admit("team", copy))["spec"]["containers"]
    assert container["resources"]["limits"][SIZE] == "8Gi"


@virtual_time
async def test_only_the_named_container_grows_and_two_open_asks_are_both_answered():
    pod = with_annotations(typed("a", 2), {f"side.{SIZE}": "1Gi"})
    pod["spec"]["containers"] += [{"name": name, "image": "none"} for name in ("side", "plain")]
    teams = await Teams.running(resizing_node("n", 16))
    teams._obstacle = lambda *_: None
    await teams.submit("team", pod)
    await resize(teams, "a", "3Gi", f"side.{SIZE}")
    assert sizes(teams) == [2, 3]
    await annotate(teams.replica, teams.path("a"), {SIZE: "4Gi"})
    await resize(teams, "a", "5Gi", f"side.{SIZE}")
    assert sizes(teams) == [4, 5]
    assert '"plain" has no GPU' in await resize(teams, "a", "3Gi", f"plain.{SIZE}")
    assert 'did you mean "side"?' in await resize(teams, "a", "6Gi", f"sid.{SIZE}")
    assert "disagrees" in await resize(teams, "a", "6Gi", f"main.{SIZE}")


@pytest.mark.parametrize(
    ("size", "reason"),
    [
        ("2Gi", 'container "main" has 4Gi and cannot shrink to 2Gi'),
        ("3Gi", "ask for at least 4Gi, or delete the pod"),
        ("0", "cannot shrink to 0Gi"),
        ("10%", "cannot shrink"),
        (None, "cannot be changed other than by raising it"),
        ("lots", '"lots" is not GPU memory'),
        ("8", "did you mean 8Gi?"),
        ("11Gi", "GPU 0 of n has 6Gi free, this resize needs 7Gi: the pod can have at most 10Gi"),
        ("100%", "has 6Gi free"),
    ],
)
@virtual_time
async def test_whoever_annotates_is_told_why_not(size, reason):
    teams = await running(typed("a", 4), typed("b", 6))
    assert reason in await resize(teams, "a", size)
    assert sizes(teams) == [4]


@virtual_time
async def test_the_same_size_in_other_words_changes_no_grant():
    teams = await running(typed("a", 4))
    before = annotations(teams)
    assert await resize(teams, "a", "4096Mi") is None
    assert annotations(teams) == before | {SIZE: "4096Mi"}


@virtual_time
async def test_pods_that_cannot_take_a_new_limit_are_refused_before_anything_is_booked():
    whole = with_annotations(typed("whole", 1), {SIZE: None, "gpushare.io/gpu-count": "1"})
    queued = typed("queued", 1, metadata={"labels": {"kueue.x-k8s.io/podset": "main"}})
    teams = await running(typed("old", 4), typed("limited", 4), whole, queued, cards=(16, 16))
    for name, change in (("old", {"resizable": None}), ("limited", {"driver_limits": True})):
        stored = replace(teams.pods[name].request, **change).to_json()
        teams.api.patch(teams.path(name), {"metadata": {"annotations": {names.REQUEST: stored}}})
    await teams.submit("team", typed("waits", 16))
    for name, reason in {
        "old": "the pod's hook is from a release that reads its limit only once",
        "limited": "with driverLimits",
        "whole": "has whole GPUs",
        "queued": "Kueue admitted this pod",
        "waits": "unless the pod runs with a grant",
    }.items():
        assert reason in await resize(teams, name, "5Gi")
    assert teams.replica.server.ledger.resizes.sent == {}


@virtual_time
async def test_taking_off_kueues_label_does_not_get_round_its_quota():
    label = "kueue.x-k8s.io/podset"
    teams = await running(typed("a", 4, metadata={"labels": {label: "main"}}))
    teams.api.patch(teams.path("a"), {"metadata": {"labels": {label: None}}})
    await teams.wait(0.1)
    assert "Kueue admitted this pod" in str(await resize(teams, "a", "8Gi"))


@pytest.mark.parametrize(
    ("later", "reason"),
    [
        (node("n", 16), "the agent of n is too old"),
        (
            resizing_node("n", 16, change=lambda gpu: replace(gpu, unavailable="XID 79")),
            "GPU 0 of n is unavailable: XID 79",
        ),
        (resizing_node("n", 16, change=lambda gpu: replace(gpu, outside_mib=9216)), "3Gi free"),
        (resizing_node("n"), "has left its node"),
    ],
)
@virtual_time
async def test_the_node_must_be_able_to_give_it(later, reason):
    teams = await running(typed("a", 4))
    teams.api.patch("/api/v1/nodes/n", {"metadata": later["metadata"]})
    await teams.wait(0.1)
    assert reason in await resize(teams, "a", "8Gi")


@virtual_time
async def test_a_little_outside_use_comes_off_a_share():
    teams = await Teams.running(
        resizing_node("n", 16, change=lambda g: replace(g, outside_mib=128))
    )
    await teams.submit("team", typed("a", 4), typed("b", 8))
    assert await resize(teams, "a", "50%") is None
    assert sizes(teams) == [7.875]


@virtual_time
async def test_a_quota_caps_growth_and_its_guarantee_caps_a_pod_that_does_not_borrow():
    teams = await running()
    await teams.quota("team", gpuMemory="12Gi", guaranteed={"gpuMemory": "8Gi"})
    await teams.submit("team", typed("a", 4, borrow="false"), typed("b", 2))
    assert "6Gi of 8Gi guaranteed in use, this resize needs 3Gi" in await resize(teams, "a", "7Gi")
    assert 'quota "team": 6Gi of 12Gi in use, this resize needs 7Gi' in await resize(
        teams, "b", "9Gi"
    )
    assert await resize(teams, "b", "8Gi") is None
    await teams.submit("team", typed("c", 1))
    assert teams.gated() == {"c"}


@virtual_time
async def test_growth_leaves_alone_the_room_that_is_set_aside_for_a_waiting_pod():
    teams = await running(typed("a", 4), typed("b", 4), patience=30)
    await teams.submit("other", typed("large", 12))
    assert await resize(teams, "a", "5Gi") is None, "as a younger pod might, it passes at first"
    await teams.wait(35)
    assert "set aside for a pod that has waited long" in await resize(teams, "b", "5Gi")


@virtual_time
async def test_room_that_comes_free_goes_to_the_waiting_pod_and_the_loser_is_told():
    teams = await running(typed("a", 4), typed("b", 8))
    await teams.submit("other", typed("waits", 10))
    asking = await review(teams.replica, teams.path("a"), {SIZE: "8Gi"})
    teams.api.replace(teams.path("a"), asking)
    await teams.end("b")
    assert (teams.placed(), sizes(teams)) == ({"a", "waits"}, [4])
    told = annotations(teams)
    assert (told[SIZE], names.RESIZE in told) == ("4Gi", False)
    assert "has 2Gi free, this resize needs 4Gi" in told[names.RESIZE_REFUSAL]
    assert teams.told("a", "GPUMemoryResizeRefused") == [told[names.RESIZE_REFUSAL]]

    assert await resize(teams, "a", "6Gi") is None
    assert (sizes(teams), names.RESIZE_REFUSAL in annotations(teams)) == ([6], False)


@virtual_time
async def test_a_resource_quota_counts_growth_now_and_against_later_pods():
    teams = await running(typed("a", 4), cards=(16, 16))
    await namespace_rule(teams, "resourcequotas", hard={QUOTA_KEY: "10Gi"})
    assert 'ResourceQuota "rule": 4Gi of 10Gi in use' in await resize(teams, "a", "11Gi")
    await teams.submit("team", typed("elsewhere", 3, nodeSelector={"no": "node"}))
    assert "7Gi of 10Gi in use" in await resize(teams, "a", "8Gi")
    await teams.end("elsewhere")
    assert await resize(teams, "a", "8Gi") is None

    # By their resources, Kubernetes counts 4 + 2 + 2 + 2 of 10.
    await teams.fail_over()
    await teams.submit("team", typed("b", 2), typed("c", 2), typed("d", 2))
    assert len(teams.placed()) == 2
    raised = {"spec": {"hard": {QUOTA_KEY: "12Gi"}}}
    teams.api.patch("/api/v1/namespaces/team/resourcequotas/rule", raised)
    await teams.wait(3)
    assert len(teams.placed()) == 3
    await teams.end("a")
    assert teams.placed() == {"b", "c", "d"}


@pytest.mark.parametrize(
    ("kind", "spec", "reason"),
    [
        ("resourcequotas", {"hard": {QUOTA_KEY: "1Ti"}, "scopes": ["NotTerminating"]}, "scopes"),
        ("resourcequotas", {"hard": {f"{QUOTA_KEY}-blocks": "99"}}, "counts blocks"),
        ("limitranges", {"limits": [{"type": "Container", "max": {SIZE: "6Gi"}}]}, "container 6Gi"),
        ("limitranges", {"limits": [{"type": "Pod", "max": {SIZE: "7Gi"}}]}, "pod 7Gi, not 8Gi"),
    ],
)
@virtual_time
async def test_no_other_rule_of_the_namespace_is_got_round(kind, spec, reason):
    teams = await running(typed("a", 4))
    await namespace_rule(teams, kind, **spec)
    assert reason in await resize(teams, "a", "8Gi")
    teams.api.delete(f"/api/v1/namespaces/team/{kind}/rule")
    await teams.wait(0.1)
    assert await resize(teams, "a", "8Gi") is None


@virtual_time
async def test_a_growth_of_unknown_fate_stays_booked_and_is_sent_again():
    teams = await running(typed("a", 4))
    teams.replica.client.fault(STATUS_PATCH, times=1, lose=True)
    await resize(teams, "a", "12Gi")
    await teams.submit("team", typed("b", 8))
    assert (teams.placed(), sizes(teams)) == ({"a"}, [4])
    await until(lambda: sizes(teams) == [12])


@virtual_time
async def test_a_new_leader_voids_the_growth_that_the_last_may_still_send():
    teams = await running(typed("a", 4))
    lost = teams.replica.client.fault(STATUS_PATCH, times=1, lose=True)
    await resize(teams, "a", "12Gi")
    teams.replica.kill()
    await teams.submit("team", typed("b", 8), settle=0)
    teams.replica = teams.start("next")
    # Its own answer would change the pod too, so that is held up.
    teams.replica.server.resizer._send = lambda *_: teams.wait(0)
    teams.elect(teams.replica)
    await until(lambda: teams.replica.leading)
    with pytest.raises(ApiError) as refused:
        lost.deliver()
    assert (refused.value.status, sizes(teams)) == (409, [4])


@virtual_time
async def test_a_grant_that_a_policy_denies_becomes_a_refusal_and_frees_its_room():
    teams = await running(typed("a", 4))
    teams.replica.client.fault(STATUS_PATCH, times=1, status=403)
    await resize(teams, "a", "12Gi")
    await teams.submit("team", typed("b", 8), settle=5)
    assert teams.placed() == {"a", "b"}
    assert "not accepted" in annotations(teams)[names.RESIZE_REFUSAL]


@pytest.mark.parametrize(
    "stored", ["{", '{"version":2}', '{"version":1,"sizes":[],"before":{"gpushare.io/grant":"x"}}']
)
@virtual_time
async def test_an_ask_that_cannot_be_read_is_refused_and_closes_no_node(stored):
    teams = await running(typed("a", 4))
    teams.api.patch(teams.path("a"), {"metadata": {"annotations": {names.RESIZE: stored}}})
    await teams.submit("team", typed("b", 12))
    assert (teams.placed(), sizes(teams)) == ({"a", "b"}, [4])
    assert annotations(teams)[names.RESIZE_REFUSAL].startswith("the resize ")


@virtual_time
async def test_a_default_part_of_the_time_follows_the_memory_as_far_as_time_is_left():
    teams = await Teams.running(resizing_node("n", 16, compute=COMPUTE_READY), compute=True)
    named = with_annotations(typed("named", 2), {"gpushare.io/compute": "60%"})
    await teams.submit("team", named, typed("a", 4))

    def percents():
        return [teams.pods[name].grant.containers[0].compute.percent for name in ("named", "a")]

    assert percents() == [60, 25]
    for name, size, expected in (("named", "4Gi", 25), ("a", "5Gi", 31), ("a", "12Gi", 40)):
        assert await resize(teams, name, size) is None
        assert percents() == [60, expected]


@virtual_time
async def test_memory_grows_on_a_node_that_no_longer_divides_time():
    teams = await Teams.running(resizing_node("n", 16, compute=COMPUTE_READY), compute=True)
    await teams.submit("team", with_annotations(typed("a", 2), {"gpushare.io/compute": "60%"}))
    teams.api.patch("/api/v1/nodes/n", {"metadata": resizing_node("n", 16)["metadata"]})
    await teams.wait(1)
    assert await resize(teams, "a", "4Gi") is None
    assert sizes(teams) == [4]


@virtual_time
async def test_a_volcano_queue_caps_growth():
    cluster, leader = await two_jobs(cap="12Gi")
    cluster.api.patch("/api/v1/nodes/n", {"metadata": resizing_node("n", 16)["metadata"]})
    stored = replace(cluster.facts()["a"].request, resizable=True).to_json()
    path = pod_path("team", "a")
    cluster.api.patch(path, {"metadata": {"annotations": {names.REQUEST: stored}}})
    land(cluster, await leader.review_binding("a", "n"))
    cluster.set_status("a", phase="Running")
    await asyncio.sleep(0.1)
    refusal = await annotate(leader, path, {SIZE: "13Gi"})
    assert 'queue "lab": 10Gi of 12Gi in use, this resize needs 3Gi' in refusal
    assert await annotate(leader, path, {SIZE: "12Gi"}) is None
    await until(lambda: cluster.facts()["a"].grant.resized)
    assert "12Gi of 12Gi in use" in await leader.review_binding("b", "n")
