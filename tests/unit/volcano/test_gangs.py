import asyncio
import itertools
import json
import math
import os
import random
import time
from pathlib import Path

import pytest

from gpushare.model import names
from gpushare.model.grant import Grant
from gpushare.placement.decide import choose
from gpushare.placement.refusal import Refusal
from gpushare.scheduler.bodies import BadBodyError
from gpushare.scheduler.leadership import NotLeadingError
from gpushare.scheduler.volcano.planner import READY_SECONDS
from tests.spoiling import JUNK, spoil
from tests.unit.placement import builders
from tests.unit.placement.builders import ask, node, quota
from tests.unit.volcano import forms
from tests.unit.volcano.world import Leading, World


@pytest.mark.parametrize("release", forms.RELEASES)
def test_a_gang_that_fits_only_the_nodes_total_is_refused_in_words_each_release_reads(release):
    world = World(node("a", 16, 16), release=release)
    refusal = world.allocate(world.gang(10, 10, 10), "a")
    assert refusal.startswith("no GPU has 10Gi free")
    assert refusal.endswith("counting pods that Volcano has placed but not yet bound")


@pytest.mark.parametrize("sizes", sorted(set(itertools.permutations((10, 10, 6, 6)))))
def test_a_gang_that_fits_is_placed_and_bound_in_every_order(sizes):
    for order in itertools.permutations(range(4)):
        world = World(node("a", 16, 16))
        gang = world.gang(*sizes)
        assert world.allocate(gang, "a") is None
        assert world.ready(gang)
        assert all(isinstance(world.bind(gang[index]), Grant) for index in order)
        assert world.ledger.nodes["a"].used_mib == {"a/0": 16384, "a/1": 16384}


def test_a_gang_is_placed_exactly_when_some_arrangement_exists():
    dice = random.Random(1)
    outcomes = set()
    for _ in range(150):
        cards = [dice.choice((12, 16)) for _ in range(3)]
        sizes = []
        while sum(sizes) + (size := dice.randint(4, 11)) <= sum(cards):
            sizes.append(size)
        possible = any(
            all(
                sum(s for s, c in zip(sizes, where, strict=True) if c == i) <= cards[i]
                for i in range(3)
            )
            for where in itertools.product(range(3), repeat=len(sizes))
        )
        world = World(node("a", *cards))
        assert (world.allocate(world.gang(*sizes), "a") is None) == possible, (cards, sizes)
        outcomes.add(possible)
    assert outcomes == {True, False}


def test_members_count_against_the_nics_too():
    world = World(node("a", 16, nics=(100, builders.Nic("down", 200, unavailable="link down"))))
    assert "RDMA free" in world.allocate(world.gang(*[ask(1, gbps=60)] * 2), "a")


def test_a_rolled_back_gang_leaves_nothing_behind():
    world = World(node("a", 16, 16))
    world.ledger.set_quota(quota(gpuMemory="32Gi"))
    assert world.allocate(world.gang(10, 10, 10), "a")
    assert not world.ledger.nodes["a"].pods
    assert choose(world.ledger, builders.pod(16, 16), ["a"]).best == "a"
    assert world.allocate(world.gang(16, 16), "a") is None


def test_a_bind_whose_room_was_taken_is_refused_and_spares_the_rest_of_the_plan():
    world = World(node("a", 16, 16))
    first, second = gang = world.gang(10, 10)
    assert world.allocate(gang, "a") is None
    planned = world.planner.grant_for(world.ledger.pods[first["metadata"]["uid"]], "a")
    world.ledger.set_pod(builders.running(builders.cards(planned)[0][0], 8))
    assert not world.ready(gang)
    assert isinstance(world.bind(first), Refusal)
    assert isinstance(world.bind(second), Grant)


def test_a_bind_whose_room_was_taken_moves_if_there_is_other_room():
    world = World(node("a", 16, 16))
    (pod,) = gang = world.gang(10)
    assert world.allocate(gang, "a") is None
    world.ledger.set_pod(builders.running("a/0", 8))
    assert builders.cards(world.bind(pod)) == [["a/1"]]


def test_a_member_whose_bind_is_in_flight_is_counted_once():
    world = World(node("a", 16, 4))
    (first,), (second,) = world.gang(8), world.gang(8)
    assert world.allocate([first], "a") is None
    world.mark(first, "a", forms.BINDING)
    assert "not yet bound" in world.allocate(world.gang(10), "a")
    facts = world.ledger.pods[first["metadata"]["uid"]]
    world.ledger.reserve(facts, "a", world.planner.grant_for(facts, "a"), math.inf)
    assert world.refusal(second, "a") is None


def test_a_gang_over_its_quota_across_nodes_is_not_ready_and_then_told_why():
    world = World(node("a", 16), node("b", 16), node("c", 16))
    world.ledger.set_quota(quota(gpuMemory="24Gi"))
    gang = world.gang(10, 10, 10)
    assert world.allocate(gang, "abc") is None
    assert not world.ready(gang)
    world.roll_back(gang)
    assert world.allocate(gang, "abc").startswith('quota "research": 20Gi of 24Gi in use')
    other = world.gang(10, 10)
    assert world.allocate(other, "ab") is None
    world.roll_back(other)

    world.ledger.set_quota(quota(gpuMemory="30Gi"))
    assert world.allocate(gang, "abc") is None
    assert world.ready(gang)


def test_two_gangs_of_one_cycle_do_not_each_get_half_of_a_quota():
    world = World(*(node(name, 16) for name in "abcd"))
    world.ledger.set_quota(quota(gpuMemory="30Gi"))
    first, second = world.gang(10, 10), world.gang(10, 10)
    assert world.allocate(first, "ab") is None
    assert world.ready(first)
    assert world.allocate(second, "cd") is None
    assert not world.ready(second)


@pytest.mark.parametrize("how", ["asked again", "expired", "deleted", "incomplete"])
def test_a_ready_gang_that_is_never_bound_stops_counting(how):
    world = World(node("a", 16), node("b", 16))
    world.ledger.set_quota(quota(gpuMemory="10Gi"))
    (pod,), (rival,) = world.gang(10), world.gang(10)
    assert world.allocate([pod], "a") is None
    assert world.ready([pod], least=2 if how == "incomplete" else 1)
    world.roll_back([pod])
    assert bool(world.refusal(rival, "b")) == (how != "incomplete")
    if how == "asked again":
        world.refusal(pod, "a")
    elif how == "expired":
        world.planner.expire(time.monotonic() + READY_SECONDS)
    elif how == "deleted":
        world.ledger.remove_pod(pod["metadata"]["uid"])
    assert world.refusal(rival, "b") is None


def test_scores_pack_beside_members_that_are_not_yet_bound():
    world = World(node("a", 16), node("b", 16))
    first, second = world.gang(8, 8)
    assert world.allocate([first], "b") is None
    assert not any(world.refusal(second, name) for name in "ab")
    body = {"task": forms.task(second, "1.15"), "nodes": [world.node_info(name) for name in "ab"]}
    scores = asyncio.run(world.verbs.prioritize(body))["nodeScore"]
    assert scores["b"] > scores["a"] > 0


class NoLeader(Leading):
    async def confirm(self, patience):
        raise NotLeadingError("nobody leads")


def test_without_a_leader_only_pods_that_ask_for_nothing_pass():
    world = World(node("a", 16), leader=NoLeader())
    world.running("a/0", 16)
    (asking,), (plain,) = world.gang(4), world.gang(4)
    del plain["metadata"]["annotations"][names.REQUEST]
    assert world.refusal(asking, "a") == "nobody leads"
    assert world.victims(asking, "a") == set()
    assert world.answer(plain, "a") == {}
    for pod in (asking, plain):
        body = {"task": forms.task(pod, "1.15"), "nodes": [world.node_info("a")]}
        assert asyncio.run(world.verbs.prioritize(body)) == {"nodeScore": {}}
        world.mark(pod, "a", forms.ALLOCATED)
        assert world.ready([pod]) == (pod is plain)


@pytest.mark.parametrize("junk", JUNK)
def test_a_body_with_any_field_spoilt_is_answered_or_refused_as_malformed(junk):
    world = World(node("a", 16))
    world.running("a/0", 12)
    placed, pod = world.gang(2, 8)
    world.mark(placed, "a", forms.ALLOCATED)
    info, task = world.node_info("a"), forms.task(pod, "1.15")
    calls = [
        (world.verbs.predicate, {"task": task, "node": info}),
        (world.verbs.prioritize, {"task": task, "nodes": [{"Name": "a"}]}),
        (world.verbs.job_ready, {"job": forms.job_info([(placed, "a")], "1.15")}),
        (
            lambda body: world.verbs.victims("preemptable", body),
            {"evictor": task, "evictees": list(info["Tasks"].values())},
        ),
    ]

    async def refused():
        count = 0
        for verb, body in calls:
            for spoilt in spoil(body, junk):
                try:
                    await verb(spoilt)
                except BadBodyError:
                    count += 1
        return count

    assert asyncio.run(refused()) > 0
    assert list(world.ledger.nodes["a"].used_mib.values()) == [12 * 1024]


@pytest.mark.parametrize(("name", "passes"), [("empty-node", True), ("two-tentative-tasks", False)])
def test_requests_recorded_from_a_real_scheduler(name, passes):
    if not (folder := os.environ.get("GPUSHARE_TEST_DATA")):
        pytest.skip("GPUSHARE_TEST_DATA is not set")
    body = json.loads(Path(folder, "volcano", f"v1.7.0-predicate-{name}.json").read_text())
    world = World(node(body["node"]["Name"], 15, 15))
    for task in (body["task"], *body["node"]["Tasks"].values()):
        pod = task["Pod"]["metadata"]
        pod["annotations"][names.REQUEST] = builders.pod(10).request.to_json()
        del pod["annotations"]["scheduling.k8s.io/group-name"]
    assert (forms.refusal_in(asyncio.run(world.verbs.predicate(body)), "1.7") is None) == passes
