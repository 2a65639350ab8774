"""A card's time through the whole scheduler: holds, the queue, preemption and Volcano."""

import asyncio
from dataclasses import replace

from gpushare.model import names
from gpushare.model.cards.compute import ComputeGrant, ComputeRequest
from gpushare.model.inventory import COMPUTE_READY, Inventory
from gpushare.model.request import Request
from tests.cluster.many_nodes import node, pod
from tests.fakes.clock import virtual_time
from tests.fakes.scheduler import FakeCluster
from tests.fakes.teams import Teams, typed
from tests.unit.placement import builders
from tests.unit.placement.test_compute import dividing, percents, share
from tests.unit.volcano.world import World


def divided_node():
    made = node("n", 16)
    annotations = made["metadata"]["annotations"]
    inventory = Inventory.from_json(annotations[names.INVENTORY])
    annotations[names.INVENTORY] = replace(inventory, compute=COMPUTE_READY).to_json()
    return made


def guaranteed(name, percent, **spec):
    made = pod(name, 2, **spec)
    annotations = made["metadata"]["annotations"]
    (asked,) = Request.from_json(annotations[names.REQUEST]).containers
    asked = replace(asked, compute=ComputeRequest(percent))
    annotations[names.REQUEST] = Request((asked,)).to_json()
    return made


@virtual_time
async def test_time_that_comes_free_goes_to_the_pod_that_has_waited():
    cluster = FakeCluster(divided_node())
    cluster.add(guaranteed("first", 60), guaranteed("second", 60))
    leader = await cluster.leader()
    await leader.schedule("first")
    assert "of compute free" in str(await leader.filter("second"))
    await asyncio.sleep(2)
    cluster.remove("first")
    cluster.add(guaranteed("young", 60), pod("plain", 8))
    await asyncio.sleep(1)
    assert not await leader.passes("young")
    await leader.schedule("plain")
    await leader.schedule("second")
    assert [percents(cluster.facts()[name].grant) for name in ("plain", "second")] == [[40], [60]]


@virtual_time
async def test_a_pod_preempts_for_time_though_memory_is_free():
    cluster = FakeCluster(divided_node())
    cluster.add(guaranteed("low", 60), pod("plain", 2), guaranteed("urgent", 80, priority=100))
    leader = await cluster.leader()
    await leader.schedule("low")
    await leader.schedule("plain")
    assert not await leader.passes("urgent")
    assert cluster.terminating() == {"low"}
    cluster.remove("low")
    await asyncio.sleep(1)
    assert await leader.schedule("urgent") == "n"


@virtual_time
async def test_a_gang_that_a_guarantee_keeps_out_holds_up_no_lone_pod_of_its_size():
    teams = await Teams.running(divided_node(), compute=True)
    server = typed("server", 2)
    server["metadata"]["annotations"]["gpushare.io/compute"] = "30%"
    await teams.quota("team", gpuMemory="12Gi")
    await teams.submit("other", server)
    await teams.submit("team", typed("first", 12))
    await teams.submit("team", typed("member", 8, gang=("g", 1)))
    await teams.submit("team", typed("lone", 8))
    await teams.end("first", settle=10)
    assert teams.placed() == {"server", "lone"}


def test_volcano_counts_the_time_of_pods_that_it_has_yet_to_bind():
    world = World(dividing(builders.node("a", 16)))
    first, second = world.gang(share(60)), world.gang(share(60))
    assert world.allocate(first, "a") is None
    assert world.allocate(second, "a").startswith("no GPU with room has 60% of compute free")
    assert percents(world.bind(first[0])) == [60]


def test_volcanos_gang_is_bound_as_only_measured():
    world = World(dividing(builders.node("a", 16)))
    gang = world.gang(4, 4)
    assert world.allocate(gang, "a") is None
    assert world.ready(gang)
    assert {world.bind(one).containers[0].compute for one in gang} == {
        ComputeGrant(controlled=False)
    }
