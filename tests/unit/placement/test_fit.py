import itertools
import random
from dataclasses import replace

import pytest

from gpushare.model.grant import Grant
from gpushare.model.inventory import Nic
from gpushare.model.lifetime import peak_use
from gpushare.placement.decide import check_grant, choose, plan_grant
from tests.unit.placement.builders import (
    GI,
    NOW,
    ask,
    cards,
    cluster,
    gpu,
    node,
    place,
    pod,
    refusal,
    running,
)

WHOLE, HALF = ask(percent=100), ask(percent=50)


@pytest.mark.parametrize(
    ("gpus", "asks", "fits"),
    [
        ([16], [16], True),
        ([16], [16 + 1 / GI], False),
        ([16, 16], [20], False),
        ([16, 16], [ask(4, count=2)], True),
        ([80], [ask(4, count=2)], False),
        ([16], [8, 8], True),
        ([16, 16], [10, 10, 10], False),
        pytest.param([10, 10], [5, 4, 4, 3, 2, 2], True, id="largest first fails"),
        pytest.param([8, 16], [8, ask(8, count=2)], True, id="the tightest card is needed"),
        ([16], [ask(16, kind="init"), ask(16, kind="init"), 16], True),
        ([16], [ask(8, kind="sidecar"), ask(9, kind="init"), 1], False),
        ([16], [ask(16, kind="init"), ask(8, kind="sidecar"), 8], True),
        ([16], [ask(8, kind="sidecar"), 9], False),
        ([16], [ask(percent=100, kind="init"), 4], True),
        ([16], [WHOLE, 1], False),
        ([15 + 1 / GI], [HALF, HALF], True),
        ([gpu(24, "NVIDIA A10")], [ask(4, models=("A100",))], False),
        ([gpu(80, "NVIDIA A100-SXM4-80GB")], [ask(4, models=("H100", "a100"))], True),
        ([gpu(16, unavailable="XID 79")], [1], False),
        ([gpu(16, outside_mib=4 * GI)], [12], True),
        ([gpu(16, outside_mib=4 * GI)], [13], False),
        ([gpu(16, outside_mib=4 * GI)], [WHOLE], False),
        ([gpu(16, outside_mib=20)], [16], False),
        pytest.param([16], [ask(percent=2)], False, id="a share within the context overhead"),
        ([16, 80], [ask(percent=2)], True),
    ],
)
def test_a_pod_fits_only_if_each_gpu_holds_its_part(gpus, asks, fits):
    assert (place(cluster(node("a", *gpus)), pod(*asks)) is not None) == fits


@pytest.mark.parametrize("seed", range(150))
def test_the_search_agrees_with_trying_every_assignment(seed):
    rng = random.Random(seed)
    sizes = [rng.choice([8, 10, 12, 16]) for _ in range(3)]
    kinds = [rng.choice(["init", "sidecar"]) for _ in range(rng.randint(0, 2))] + ["app"] * 3
    waiting = pod(*(ask(rng.randint(3, 9), count=rng.choice([1, 1, 2]), kind=k) for k in kinds))
    wanted = waiting.request.containers

    def holds(assignment):
        pairs = zip(wanted, assignment, strict=True)
        use = peak_use((c.kind, dict.fromkeys(on, c.gpu_memory_mib)) for c, on in pairs)
        return all(mib <= sizes[card] * GI for card, mib in use.items())

    choices = [itertools.combinations(range(3), c.gpu_count) for c in wanted]
    grant = place(cluster(node("a", *sizes)), waiting)
    assert (grant is not None) == any(map(holds, itertools.product(*choices)))
    if grant:
        assert holds([[int(uuid[-1]) for uuid in uuids] for uuids in cards(grant)])
        assert [len(set(uuids)) for uuids in cards(grant)] == [c.gpu_count for c in wanted]


def test_a_hard_pod_is_given_up_on_and_told_so():
    ledger = cluster(*(node(f"n{i}", *(16 + card / GI for card in range(8))) for i in range(30)))
    # No card holds three of these, though the node's total holds all seventeen.
    assert "no way was found" in refusal(ledger, pod(*(6 + i / GI for i in range(17)))).message


def test_a_pod_of_very_many_containers_is_refused():
    assert refusal(cluster(node("a", 2000)), pod(*[1] * 1500)).cause == "request"


def test_an_init_container_reuses_the_card_that_its_pod_books():
    ledger = cluster(node("a", 16, 16), running("a/0", 12))
    assert place(ledger, pod(ask(4, kind="init"), 8)).gpu_use() == {"a/1": 8 * GI}


def test_a_share_is_of_each_card_that_it_lands_on():
    grant = place(cluster(node("a", 16, gpu(80, "H100"))), pod(ask(percent=25, count=2)))
    assert grant.gpu_use() == {"a/0": 4 * GI, "a/1": 20 * GI}


def test_like_cards_are_preferred_for_one_container():
    ledger = cluster(node("a", 16, gpu(80, "H100"), gpu(80, "H100")))
    assert cards(place(ledger, pod(ask(8, count=2)))) == [["a/1", "a/2"]]


@pytest.mark.parametrize(("asks", "granted"), [([HALF, HALF], [8192, 8172]), ([WHOLE], [16364])])
def test_a_little_outside_use_comes_off_a_share_and_nothing_is_overbooked(asks, granted):
    ledger = cluster(node("a", gpu(16, outside_mib=20)))
    assert [place(ledger, pod(a)).gpu_use()["a/0"] for a in asks] == granted


def test_a_whole_gpu_stays_whole_when_the_outside_use_ends():
    ledger = cluster(node("a", gpu(16, outside_mib=200)), contextOverhead=0)
    assert place(ledger, pod(WHOLE)).containers[0].whole
    ledger.set_node(node("a", 16))
    assert place(ledger, pod(100 / GI)) is None


def test_a_whole_gpu_is_not_shared_with_a_pod_smaller_than_the_tolerance():
    ledger = cluster(node("a", gpu(16, outside_mib=100)), running("a/0", 1 / GI))
    assert place(ledger, pod(WHOLE)) is None


def test_the_cap_on_pods_counts_pods_and_not_containers():
    ledger = cluster(node("a", 16), maxPodsPerGpu=2)
    assert place(ledger, pod(1, 1, 1))
    assert place(ledger, pod(1))
    assert refusal(ledger, pod(1)).cause == "pod-limit"


def test_a_lack_of_cpu_ranks_a_node_last_but_is_left_to_the_scheduler_to_refuse():
    ledger = cluster(node("a", 16, cpu=2), node("b", 16), running("a/0", 8))
    assert choose(ledger, pod(8, cpu=4), ["a", "b"]).ranking() == ["b", "a"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (running("a/0", 8), None),
        (running("a/0", 9), "memory"),
        (node("a", gpu(16, unavailable="lost"), 16, nics=[100]), "health"),
        (node("a", 16, 16, nics=[50]), "rdma"),
        (node("a", 16, 16, nics=[Nic("mlx5_0", 100, unavailable="down")]), "health"),
        (node("a", 16, 16, nics=[100], problem="the inventory is damaged"), "health"),
    ],
)
def test_a_plan_is_checked_against_its_own_devices(change, cause):
    facts, waiting = node("a", 16, 16, nics=[100]), pod(ask(8, gbps=100))
    grant = plan_grant(cluster(facts), waiting, "a", NOW)
    assert getattr(check_grant(cluster(facts, change), waiting, "a", grant), "cause", None) == cause


def test_decisions_ignore_the_pods_own_reservation_and_keep_it():
    ledger, waiting = cluster(node("a", 16)), pod(WHOLE)
    grant = plan_grant(ledger, waiting, "a", NOW)
    ledger.reserve(waiting, "a", grant, until=1)
    assert choose(ledger, waiting, ["a"]).ranking() == ["a"]
    assert isinstance(plan_grant(ledger, waiting, "a", NOW), Grant)
    assert check_grant(ledger, waiting, "a", grant) is None
    assert check_grant(ledger, replace(waiting, uid="rival"), "a", grant).cause == "memory"
