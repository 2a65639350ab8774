"""kube-scheduler's verbs, and the room that is held between them."""

import asyncio

import pytest

from gpushare.kube.client import ApiError, pod_path
from gpushare.model import names
from tests.cluster.many_nodes import node, pod
from tests.fakes.clock import background, virtual_time
from tests.fakes.scheduler import NAMESPACE, FakeCluster

BINDING = "POST .*/binding"
WISH = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1}]}}


async def room_for_one():
    cluster = FakeCluster(node("n", 16))
    cluster.add(pod("a", 10), pod("b", 10))
    return cluster, await cluster.leader()


@virtual_time
async def test_the_grant_arrives_in_the_same_write_as_the_node():
    cluster, leader = await room_for_one()
    assert await leader.passes("a") == ["n"]
    version = cluster.api.version
    assert await leader.bind("a", "n") is None
    bound = cluster.facts()["a"]
    assert (bound.node, bound.grant.gpu_use()) == ("n", {"GPU-n-0": 10240})
    assert cluster.api.version == version + 1


@pytest.mark.parametrize("can_read", [True, False])
@virtual_time
async def test_a_binding_that_landed_stays_booked_although_it_is_answered_with_a_conflict(can_read):
    cluster, leader = await room_for_one()
    assert await leader.passes("a") == ["n"]
    leader.client.silence_watches()
    leader.client.fault(BINDING, times=1, repeat=True)
    if not can_read:
        leader.client.fault("GET .*/pods/a$", times=1, status=500)
    error = await leader.bind("a", "n")
    assert cluster.facts()["a"].node == "n"
    assert await leader.passes("b") == []
    assert (error is None) == can_read


@virtual_time
async def test_a_refusal_tells_a_full_node_from_one_that_can_never_serve():
    cluster = FakeCluster(node("full", 16), node("small", 8))
    cluster.add(pod("a", 10), pod("b", 10))
    leader = await cluster.leader()
    await leader.schedule("a")
    answer = await leader.filter("b")
    assert list(answer["FailedNodes"]) == ["full"]
    assert list(answer["FailedAndUnresolvableNodes"]) == ["small"]


@virtual_time
async def test_a_pod_with_wishes_gets_every_fitting_node_and_the_best_scores_highest():
    cluster = FakeCluster(node("x", 16), node("y", 16), node("small", 2))
    cluster.add(pod("a", 8), pod("b", 4, affinity=WISH))
    leader = await cluster.leader()
    used = await leader.schedule("a")
    assert sorted(await leader.passes("b")) == ["x", "y"]
    scores = {entry["Host"]: entry["Score"] for entry in await leader.prioritize("b")}
    assert (scores.pop(used), scores.pop("small"), *scores.values()) == (10, 0, 9)


@virtual_time
async def test_room_is_held_from_the_filter_until_the_hold_expires():
    _, leader = await room_for_one()
    assert await leader.passes("a")
    await asyncio.sleep(9)
    assert not await leader.passes("b")
    await asyncio.sleep(2)
    assert await leader.passes("b")


@virtual_time
async def test_a_bind_after_its_hold_expired_is_checked_again():
    cluster, leader = await room_for_one()
    assert await leader.passes("a")
    await asyncio.sleep(11)
    await leader.schedule("b")
    assert await leader.bind("a", "n")
    assert cluster.granted() == {"b"}


@virtual_time
async def test_binds_at_the_same_moment_do_not_share_room():
    cluster, leader = await room_for_one()
    await asyncio.gather(leader.bind("a", "n"), leader.bind("b", "n"))
    assert len(cluster.granted()) == 1


@virtual_time
async def test_a_harmless_change_to_the_pod_does_not_fail_its_bind():
    cluster, leader = await room_for_one()
    await leader.passes("a")
    cluster.api.patch(pod_path(NAMESPACE, "a"), {"metadata": {"labels": {"new": "label"}}})
    assert await leader.bind("a", "n") is None
    assert cluster.granted() == {"a"}


@virtual_time
async def test_a_namesake_does_not_get_the_grant():
    cluster, leader = await room_for_one()
    await leader.passes("a")
    leader.client.fault(BINDING, delay=1)
    binding = background(leader.bind("a", "n"))
    await asyncio.sleep(0.5)
    cluster.remove("a")
    cluster.add(pod("a", 1))
    assert "replaced" in await binding
    assert not cluster.granted()
    assert await leader.passes("b")


@virtual_time
async def test_a_refused_binding_frees_its_room_at_once():
    _, leader = await room_for_one()
    leader.client.fault(BINDING, status=403)
    assert await leader.bind("a", "n")
    assert await leader.passes("b")


@virtual_time
async def test_a_gated_pod_is_not_bound_and_holds_nothing():
    cluster, leader = await room_for_one()
    cluster.add(pod("gated", 10, schedulingGates=[{"name": "wait"}]))
    assert "schedulingGates" in await leader.bind("gated", "n")
    assert await leader.passes("b")


@virtual_time
async def test_a_late_binding_cannot_land_once_its_room_is_given_away():
    cluster, leader = await room_for_one()
    late = leader.client.fault(BINDING, times=1, lose=True)
    background(leader.bind("a", "n"))
    await asyncio.sleep(9)
    assert not await leader.passes("b")
    await asyncio.sleep(2)
    await leader.schedule("b")
    with pytest.raises(ApiError, match="resourceVersion"):
        late.deliver()
    assert cluster.granted() == {"b"}


@virtual_time
async def test_a_sent_grant_stays_booked_for_as_long_as_it_cannot_be_voided():
    cluster, leader = await room_for_one()
    late = leader.client.fault(BINDING, lose=True)
    leader.client.fault("PATCH .*/pods/a/", status=500)
    assert await leader.bind("a", "n")
    await asyncio.sleep(60)
    assert not await leader.passes("b")
    late.deliver()
    assert cluster.granted() == {"a"}


@virtual_time
async def test_a_binding_that_lands_while_it_is_being_voided_keeps_its_room():
    cluster, leader = await room_for_one()
    leader.client.fault(BINDING, delay=12)
    leader.client.fault("PATCH .*/pods/a/", delay=3)
    leader.client.silence_watches()
    background(leader.bind("a", "n"))
    await asyncio.sleep(14)
    assert cluster.granted() == {"a"}
    assert not await leader.passes("b")


@virtual_time
async def test_a_binding_whose_answer_and_event_are_lost_keeps_its_room():
    cluster, leader = await room_for_one()
    leader.client.fault(BINDING, lose_answer=True)
    leader.client.silence_watches()
    assert await leader.bind("a", "n")
    assert cluster.granted() == {"a"}
    assert not await leader.passes("b")


@virtual_time
async def test_a_pod_that_is_tried_again_voids_its_earlier_binding():
    cluster = FakeCluster(node("x", 16), node("y", 16))
    cluster.add(pod("a", 10))
    leader = await cluster.leader()
    late = leader.client.fault(BINDING, lose=True)
    background(leader.bind("a", "x"))
    await asyncio.sleep(1)
    background(leader.bind("a", "y"))
    await asyncio.sleep(1)
    with pytest.raises(ApiError, match="resourceVersion"):
        late.deliver()


@virtual_time
async def test_a_terminating_pod_holds_its_room_and_a_finished_one_does_not():
    cluster, leader = await room_for_one()
    await leader.schedule("a")
    cluster.api.delete(pod_path(NAMESPACE, "a"))
    await asyncio.sleep(1)
    assert not await leader.passes("b")
    cluster.set_status("a", phase="Failed")
    await asyncio.sleep(1)
    assert await leader.passes("b")


@virtual_time
async def test_a_kubelet_that_lost_its_agent_closes_the_node_for_a_while():
    cluster, leader = await room_for_one()
    await leader.bind("a", "n")
    message = f"cannot allocate unhealthy devices {names.GPU_MEMORY_BLOCKS}"
    cluster.set_status("a", phase="Failed", reason="UnexpectedAdmissionError", message=message)
    await asyncio.sleep(1)
    assert not await leader.passes("b")
    await asyncio.sleep(5)
    assert await leader.passes("b")
