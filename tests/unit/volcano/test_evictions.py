import itertools
import random

import pytest

from gpushare.scheduler.volcano import verbs
from gpushare.scheduler.volcano.evictions import TURN_SECONDS
from tests.unit.placement import builders
from tests.unit.placement.builders import node
from tests.unit.volcano import forms
from tests.unit.volcano.world import World, uid


@pytest.mark.parametrize("release", forms.RELEASES)
@pytest.mark.parametrize("verb", ["preemptable", "reclaimable"])
def test_only_victims_that_free_one_gpu_are_offered(release, verb):
    world = World(node("a", 16, 16), release=release)
    large = world.running("a/0", 10)
    for _ in range(3):
        world.running("a/1", 5)
    (pod,) = world.gang(12, priority=9)
    assert world.refusal(pod, "a") is None
    assert world.victims(pod, "a", verb) == {uid(large)}


def test_nobody_is_offered_when_volcano_would_stop_before_a_gpu_is_free():
    world = World(node("a", 16, 16))
    for uuid in ("a/0", "a/0", "a/1", "a/1"):
        world.running(uuid, 7)
    assert world.victims(world.gang(10)[0], "a") == set()


def test_a_node_whose_total_fits_is_not_worth_preempting_on():
    world = World(node("a", 16, 16))
    world.running("a/0", 10)
    world.running("a/1", 10)
    (pod,) = world.gang(10)
    assert world.answer(pod, "a")["code"] == 3
    assert world.victims(pod, "a", "reclaimable") == set()


def test_everybody_is_offered_when_any_choice_will_do():
    world = World(node("a", 16))
    everybody = {uid(world.running("a/0", 4)) for _ in range(4)}
    assert world.victims(world.gang(6)[0], "a") == everybody


def test_offers_take_turns_lowest_priority_first(monkeypatch):
    world = World(node("a", 16, 16, 16))
    high, low = world.running("a/0", 16, priority=5), world.running("a/1", 16, priority=1)
    world.running("a/2", 10, priority=0)
    world.running("a/2", 4, priority=0)
    world.running("a/2", 2, priority=0)
    world.ledger.set_pod(builders.running("a/2", 0.25))
    (pod,) = world.gang(16, priority=9)
    seen = []
    for turn in range(3):
        monkeypatch.setattr(verbs.time, "monotonic", lambda turn=turn: turn * TURN_SECONDS)
        seen.append(world.victims(pod, "a"))
    assert seen == [{uid(low)}, {uid(high)}, {uid(low)}]


def test_whatever_volcano_evicts_of_an_offer_the_pod_then_fits():
    dice, evictions = random.Random(2), 0
    for _ in range(100):
        world, held = World(node("a", 16, 16)), {}
        for uuid in ("a/0", "a/1"):
            free = 16
            while (size := dice.randint(3, 9)) <= free:
                held[uid(world.running(uuid, size))] = uuid, size
                free -= size
        need = dice.randint(6, 16)
        offered = world.victims(world.gang(need)[0], "a", "reclaimable")
        for count in range(len(offered) + 1):
            for gone in itertools.combinations(offered, count):
                left = [held[key] for key in held.keys() - set(gone)]
                free = [16 - sum(s for u, s in left if u == uuid) for uuid in ("a/0", "a/1")]
                if gone and sum(free) >= need:
                    evictions += 1
                    assert max(free) >= need
    assert evictions > 100


@pytest.mark.parametrize(("release", "evicts"), [("1.7", False), ("1.15", True)])
def test_a_full_queue_is_a_reason_to_evict_in_releases_that_count_it(release, evicts):
    world = World(node("a", 16), release=release)
    world.queue("q", gpu_memory="10Gi")
    both = {uid(world.running("a/0", 4, queue="q")) for _ in range(2)}
    (pod,) = world.gang(4, queue="q", priority=9)
    assert world.answer(pod, "a")["code"] == (2 if evicts else 3)
    assert world.victims(pod, "a") == (both if evicts else set())
    assert world.victims(pod, "a", "reclaimable") == set()


def test_a_pod_waits_for_its_victims_and_their_replacements_cannot_take_its_room():
    world = World(node("a", 16, 16))
    victim = world.running("a/0", 8)
    for size in (6, 6):
        world.running("a/1", size)
    (pod,), (small,), (smaller,) = world.gang(14), world.gang(5), world.gang(4)
    world.mark(victim, "a", forms.RELEASING)
    assert world.refusal(pod, "a") is None
    world.mark(pod, "a", forms.PIPELINED)
    assert "is kept for a pod" in world.refusal(small, "a")
    assert world.refusal(smaller, "a") is None


def test_a_gang_does_not_win_a_node_for_a_member_that_would_still_not_fit():
    world = World(node("a", 16, 16))
    world.mark(world.running("a/0", 16), "a", forms.RELEASING)
    world.running("a/1", 8)
    first, second = world.gang(12, 12)
    world.mark(first, "a", forms.PIPELINED)
    assert world.answer(second, "a")["code"] == 3


def test_a_quota_is_no_reason_for_volcano_to_evict():
    world = World(node("a", 16))
    world.ledger.set_quota(builders.quota(gpuMemory="10Gi"))
    world.running("a/0", 8)
    assert world.answer(world.gang(4)[0], "a")["code"] == 3


@pytest.mark.parametrize(("limit", "evicts"), [("15Gi", False), ("20Gi", True)])
def test_a_gang_evicts_on_a_second_node_only_if_its_quota_has_room_for_both(limit, evicts):
    world = World(node("a", 16), node("b", 16))
    world.ledger.set_quota(builders.quota(gpuMemory=limit))
    world.mark(world.running("a/0", 10, namespace="other"), "a", forms.RELEASING)
    world.running("b/0", 10, namespace="other")
    first, second = world.gang(10, 10)
    world.mark(first, "a", forms.PIPELINED)
    world.answer(second, "a")
    assert bool(world.victims(second, "b")) == evicts


def test_a_gang_known_to_exceed_its_quota_evicts_nobody_however_long_it_waits(monkeypatch):
    world = World(node("a", 16), node("b", 16))
    world.ledger.set_quota(builders.quota(gpuMemory="15Gi"))
    gang = world.gang(10, 10)
    assert world.allocate(gang, "ab") is None and not world.ready(gang)
    world.roll_back(gang)
    world.running("a/0", 10, namespace="other")
    start = verbs.time.monotonic()
    for now in (start + 20 * cycle for cycle in range(5)):
        monkeypatch.setattr(verbs.time, "monotonic", lambda now=now: now)
        world.planner.expire(now)
        assert world.answer(gang[0], "a")["code"] == 3


def test_room_that_is_still_being_freed_is_never_granted():
    world = World(node("a", 16, 16))
    world.mark(world.running("a/0", 10), "a", forms.RELEASING)
    world.running("a/1", 10)
    (pod,) = world.gang(10)
    assert world.answer(pod, "a")["code"] == 2
    world.mark(pod, "a", forms.BINDING)
    assert world.bind(pod).message.startswith("no GPU has 10Gi free")
