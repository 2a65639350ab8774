import random

import pytest

from gpushare.placement.decide import choose
from tests.unit.placement.builders import ask, cards, cluster, gpu, node, place, pod, running


def card(ledger, waiting):
    return cards(place(ledger, waiting))[0][0]


def test_pack_is_best_fit_until_it_has_learnt_otherwise():
    ledger = cluster(node("a", 16, 16), node("b", 16, 16))
    placed = [card(ledger, pod(gi)) for gi in (4, 8, 10, 4, 6, 1)]
    assert placed == ["a/0", "a/0", "a/1", "a/0", "a/1", "b/0"]


@pytest.mark.parametrize("cpu", [0, 1, 4])
def test_pack_fills_a_node_before_it_starts_another(cpu):
    ledger = cluster(*(node(f"n{i}", 16, 16, 16, 16) for i in range(10)))
    assert len({card(ledger, pod(8, cpu=cpu, memory=4 * cpu))[:2] for _ in range(24)}) == 3


@pytest.mark.parametrize(("common", "chosen"), [(6, "a/1"), (8, "a/0"), (4, "a/0")])
def test_pack_leaves_pieces_that_the_pods_it_has_seen_could_use(common, chosen):
    # Free: 6Gi and 8Gi. Taking 2Gi leaves either 4Gi and 8Gi, or 6Gi and 6Gi.
    ledger = cluster(node("a", 16, 16), running("a/0", 10), running("a/1", 8))
    for _ in range(100):
        ledger.set_pod(pod(common))
    assert card(ledger, pod(2)) == chosen


def test_best_fit_takes_the_tightest_card_whatever_it_has_seen():
    held = running("a/0", 10), running("a/1", 8), *(pod(6) for _ in range(100))
    assert card(cluster(node("a", 16, 16), *held, policy="best-fit"), pod(2)) == "a/0"


@pytest.mark.parametrize("resource", ["cpu", "memory"])
def test_a_hungry_pod_does_not_strand_the_gpus_of_a_lean_node(resource):
    ledger = cluster(node("a", 16, 16, **{resource: 16}), node("b", 16, 16, **{resource: 64}))
    assert card(ledger, pod(16, **{resource: 16})) == "b/0"


def test_cards_and_nics_that_others_need_are_used_last():
    ledger = cluster(node("a", gpu(16, "V100")), node("b", 16, nics=[100]), node("c", 16))
    for _ in range(10):
        ledger.set_pod(pod(ask(16, models=("V100",))))
        ledger.set_pod(pod(ask(16, gbps=100, models=("T4",))))
    assert card(ledger, pod(16)) == "c/0"


def test_a_small_pod_leaves_a_large_card_to_the_pods_that_need_one():
    ledger = cluster(node("a", gpu(80, "H100")), node("b", 16), *(pod(80) for _ in range(10)))
    assert card(ledger, pod(8)) == "b/0"


def test_a_node_is_kept_empty_for_pods_that_need_all_its_gpus():
    ledger = cluster(node("a", *[16] * 4), node("b", *[16] * 8), running("b/0", 16))
    for _ in range(20):
        ledger.set_pod(pod(ask(percent=100, count=4)))
    assert card(ledger, pod(ask(percent=100))).startswith("b")


def test_spread_takes_the_emptiest_gpu_and_then_the_emptiest_node():
    ledger = cluster(node("a", 16, 16), node("b", 16, 16))
    placed = [card(ledger, pod(gi, placement="spread")) for gi in (4, 3, 2, 5, 1)]
    assert placed == ["a/0", "b/0", "b/1", "a/1", "b/1"]


def test_spread_separates_the_containers_of_one_pod():
    assert cards(place(cluster(node("a", 16, 16)), pod(2, 2, placement="spread"))) == [
        ["a/0"],
        ["a/1"],
    ]


def test_decisions_do_not_depend_on_the_order_of_nodes():
    def decisions(seed):
        nodes = [node(f"n{i}", *[16 + 8 * (i % 3)] * 2, cpu=16 * (1 + i % 2)) for i in range(30)]
        random.Random(seed).shuffle(nodes)
        ledger, rng = cluster(*nodes), random.Random(0)
        return [place(ledger, pod(rng.randint(1, 12), cpu=rng.randint(0, 4))) for _ in range(150)]

    assert decisions(1) == decisions(2)


def test_nodes_that_come_and_go_are_ranked():
    ledger = cluster(node("m", 16))
    assert choose(ledger, pod(8), ["m"]).best == "m"
    ledger.remove_node("m")
    for facts in node("z", 4), node("b", gpu(80, "H100"), 16, 16):
        ledger.set_node(facts)
    assert choose(ledger, pod(8), ["m", "z", "b"]).ranking() == ["b"]


def test_more_shapes_than_the_tables_tell_apart_are_placed():
    rng = random.Random(0)
    ledger = cluster(*(node(f"n{i}", 80, 80, 80, cpu=9999, memory=9999) for i in range(40)))
    for _ in range(300):
        wanted = ask(rng.uniform(1, 9), count=rng.randint(1, 3))
        assert place(ledger, pod(wanted, cpu=rng.randint(1, 99), memory=rng.randint(1, 99)))


def turn_over(ledger, *asks):
    """Enough pods start and leave for `pack` to see it."""
    for n in range(40):
        passing = pod(asks[n % len(asks)], node="elsewhere")
        ledger.set_pod(passing)
        ledger.remove_pod(passing.uid)


@pytest.mark.parametrize(("leaving", "chosen"), [(False, "a/1"), (True, "a/0")])
def test_a_sliver_is_feared_only_while_no_pod_leaves(leaving, chosen):
    # Free: 7Gi and 9Gi. Taking 4Gi leaves 3Gi, which no pod can use, or 5Gi.
    held = running("a/0", 9), running("a/1", 7), *(pod(gi) for gi in [5, 5, 7, 9] * 25)
    ledger = cluster(node("a", 16, 16), *held)
    if leaving:
        turn_over(ledger, 4)
    assert card(ledger, pod(4)) == chosen


def test_with_departures_a_small_pod_starts_a_small_card_to_keep_a_large_slot():
    large = node("a", *[gpu(80, "H100")] * 2)
    held = running("a/0", 80, "H100"), running("a/1", 20, "H100")
    ledger = cluster(large, node("b", 16), *held, pod(60), pod(60), *(pod(2) for _ in range(9)))
    turn_over(ledger, 2)
    assert card(ledger, pod(14)) == "b/0"


def test_with_departures_a_node_is_kept_for_pods_of_several_gpus():
    held = running("b/0", 16), running("b/1", 16), running("b/2", 16)
    ledger = cluster(node("a", *[16] * 4), node("b", *[16] * 8), *held, pod(ask(16, count=4)))
    turn_over(ledger, 16)
    assert card(ledger, pod(16)) == "b/3"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("asked", [ask(99), ask(0.001), ask(gbps=10), ask(4, models=("none",))])
def test_with_departures_a_mix_that_fills_no_card_is_weighed(asked):
    ledger = cluster(node("a", 80, nics=[100]))
    turn_over(ledger, asked)
    ledger.set_pod(pod(asked))
    assert choose(ledger, pod(1), ["a"]).best == "a"


@pytest.mark.parametrize("left_out", [0, 1, 40])
def test_naming_most_of_the_nodes_ranks_them_as_naming_a_few_at_a_time_does(left_out):
    rng = random.Random(left_out)
    held = [running(f"n{i}/0", rng.randrange(1, 16)) for i in range(200)]
    ledger = cluster(*(node(f"n{i}", 16) for i in range(200)), *held)
    ledger.remove_node("n7")
    waiting = pod(4)
    named = choose(ledger, waiting, list(ledger.nodes)).ranking()[left_out:]
    shuffled = rng.sample(named, len(named))
    assert len(named) > 100
    assert choose(ledger, waiting, [*shuffled, "n7", "unknown"]).ranking() == named
    assert choose(ledger, waiting, shuffled[:50]).ranking() == [
        name for name in named if name in shuffled[:50]
    ]
