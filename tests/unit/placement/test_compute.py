"""Booking a GPU's time. Cards have 16Gi, so 4Gi is a quarter."""

from dataclasses import replace

import pytest

from gpushare.model.cards.compute import ComputeGrant, ComputeRequest
from gpushare.model.queue import PodGroup, Queue
from gpushare.model.request import GangRequest
from gpushare.placement.decide import check_grant, choose, plan_grant
from gpushare.placement.fairness.patience import Patience
from gpushare.placement.gang.fit import plan_together
from gpushare.placement.preemption.plan import plan_preemption
from tests.unit.placement.builders import (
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

MEASURED = ComputeGrant(controlled=False)


def dividing(facts, compute="ready"):
    return replace(facts, inventory=replace(facts.inventory, compute=compute))


def share(percent=None, limit=None, compute_class=None, gi=1, **fields):
    return replace(ask(gi, **fields), compute=ComputeRequest(percent, limit, compute_class))


def controlled(*gpus, **fields):
    return cluster(dividing(node("a", *gpus, **fields)))


def percents(grant):
    return [c.compute.percent for c in grant.containers]


def in_gang(member):
    return replace(member, request=replace(member.request, gang=GangRequest("ring", 2)))


def victims(ledger, waiting):
    return [victim.uid for victim in plan_preemption(ledger, waiting, ["a"]).victims]


def test_guarantees_add_up_to_one_card_and_come_free_again():
    ledger, first = controlled(16), pod(share(75, 80, "critical"))
    assert place(ledger, first).containers[0].compute == ComputeGrant(
        True, 75, 80, "critical", True
    )
    found = refusal(ledger, pod(share(30)))
    assert found.message == "no GPU with room has 30% of compute free (at most 25%, 5% short)"
    assert (found.cause, found.resolvable) == ("compute", True)
    assert place(ledger, pod(share(25)))
    ledger.remove_pod(first.uid)
    assert place(ledger, pod(share(75)))


def test_a_default_is_the_part_of_the_memory_or_what_is_left_and_is_never_refused():
    ledger = controlled(16)
    asks = ask(percent=25), share(60), ask(4), ask(4)
    assert [percents(place(ledger, pod(one))) for one in asks] == [[25], [60], [15], [0]]


def test_a_default_is_booked_but_stays_under_its_cap_and_best_effort_books_nothing():
    ledger = controlled(16)
    asks = share(limit=10, gi=4), share(compute_class="best-effort", gi=4), ask(4)
    assert [percents(place(ledger, pod(one))) for one in asks] == [[10], [0], [25]]
    assert "at most 65%" in refusal(ledger, pod(share(70))).message


def test_within_a_pod_guarantees_come_first_and_an_init_container_runs_alone():
    assert percents(place(controlled(16), pod(8, share(70)))) == [30, 70]
    assert percents(place(controlled(16), pod(ask(12, kind="init"), 12))) == [75, 75]
    assert percents(place(controlled(16), pod(share(90, kind="init"), share(90)))) == [90, 90]
    both = pod(share(60), share(60))
    assert "or compute is too split up" in refusal(controlled(16), both).message
    assert sorted(cards(place(controlled(16, 16), both))) == [["a/0"], ["a/1"]]


@pytest.mark.parametrize("asked", [share(30), share(limit=30), share(compute_class="best-effort")])
def test_a_pod_that_names_it_goes_only_where_it_is_divided(asked):
    ledger = cluster(node("a", 16), running("a/0", 8))
    found = refusal(ledger, pod(asked))
    assert (found.message, found.resolvable) == ("the node does not divide compute", False)
    ledger.set_node(dividing(node("a", 16), "the arbiter is missing"))
    assert refusal(ledger, pod(asked)).message.endswith("compute: the arbiter is missing")
    ledger.set_node(dividing(node("b", 80)))
    assert cards(place(ledger, pod(asked))) == [["b/0"]]


def test_other_nodes_and_whole_gpus_get_no_control():
    assert place(cluster(node("a", 16)), pod(4)).containers[0].compute is None
    assert place(controlled(16), pod(ask(percent=100))).containers[0].compute is None


@pytest.mark.parametrize("rank", [pod(ask(2, count=2)), pod(ask(2, gbps=10)), in_gang(pod(2))])
def test_what_may_be_a_rank_is_only_measured_and_never_meets_a_guarantee(rank):
    size = [16] * rank.request.containers[0].gpu_count
    ledger = controlled(*size, nics=[100])
    assert place(ledger, rank).containers[0].compute == MEASURED
    for promised in share(10), share(compute_class="critical"):
        assert "compute is not controlled" in refusal(ledger, pod(promised)).message
    assert place(ledger, pod(4))
    assert place(ledger, pod(share(limit=10)))
    ledger.remove_pod(rank.uid)
    assert place(ledger, pod(share(10)))
    assert "would void" in refusal(ledger, rank).message


def test_one_pods_guarantee_is_kept_from_its_own_rank():
    mixed = pod(share(10), ask(2, gbps=10))
    assert place(controlled(16, nics=[100]), mixed) is None
    assert sorted(cards(place(controlled(16, 16, nics=[100]), mixed))) == [["a/0"], ["a/1"]]


def test_a_card_offers_guarantees_only_once_all_its_pods_are_controlled():
    earlier = running("a/0", 4)
    ledger = cluster(dividing(node("a", 16)), earlier)
    assert refusal(ledger, pod(share(10))).cause == "compute"
    ledger.remove_pod(earlier.uid)
    assert place(ledger, pod(share(10)))
    ledger.set_node(dividing(node("a", gpu(uncontrolled="its marks do not arrive"))))
    assert "escaped compute control" in refusal(ledger, pod(share(10))).message
    assert place(ledger, pod(4))


@pytest.mark.parametrize(
    "nodes", [[node("a", 16, 16)], [node("a", 16), node("b", 16)]], ids=["cards", "nodes"]
)
def test_a_default_goes_beside_a_large_guarantee_only_when_nothing_else_is_left(nodes):
    ledger = cluster(*map(dividing, nodes))
    place(ledger, pod(share(95, gi=8)))
    assert [percents(place(ledger, pod(8))) for _ in range(3)] == [[50], [50], [5]]


def test_a_plan_that_has_gone_stale_is_made_again():
    ledger, plain, named = controlled(16), pod(8), pod(share(50))
    plans = {p.uid: plan_grant(ledger, p, "a", NOW) for p in (plain, named)}
    place(ledger, pod(share(70)))
    assert check_grant(ledger, named, "a", plans[named.uid]).message == (
        "the planned GPU has 30% of compute free, this pod needs 50%"
    )
    assert percents(plan_grant(ledger, plain, "a", NOW, plans[plain.uid])) == [30]
    before = plan_grant(cluster(node("a", 16)), plain, "a", NOW)
    assert percents(plan_grant(controlled(16), plain, "a", NOW, before)) == [50]


def test_preemption_takes_the_pod_whose_time_or_presence_is_in_the_way():
    ledger, holder = controlled(16, nics=[100]), pod(share(80))
    place(ledger, pod(1, priority=-1))
    place(ledger, holder)
    assert victims(ledger, pod(share(50), priority=1)) == [holder.uid]
    rank = pod(ask(1, gbps=10), priority=1)
    assert victims(ledger, rank) == [holder.uid]
    ledger.remove_pod(holder.uid)
    place(ledger, rank)
    assert victims(ledger, pod(share(50), priority=2)) == [rank.uid]


def test_nobody_is_evicted_for_a_default():
    ledger, large = controlled(16), pod(share(compute_class="best-effort", gi=12))
    place(ledger, pod(share(100), priority=-1))
    place(ledger, large)
    assert victims(ledger, pod(8, priority=1)) == [large.uid]


def test_time_is_set_aside_for_a_pod_that_has_waited_too_long():
    ledger, overdue, young = (
        controlled(16),
        pod(share(80), name="old"),
        pod(share(30), name="young"),
    )
    young = replace(young, pending=replace(young.pending, created=1000))
    place(ledger, pod(share(50)))
    ledger.set_pod(overdue)
    ledger.set_pod(young)
    patience = Patience(ledger)
    patience.begin_round(1000)
    patience.review([overdue])
    patience.end_round()
    assert choose(ledger, young, ["a"]).best == "a"
    with patience.yielding([young]):
        assert refusal(ledger, young).cause == "compute"
        assert choose(ledger, pod(4), ["a"]).best == "a"


def test_volcanos_gangs_are_only_measured_and_its_lone_pods_are_controlled():
    ledger = controlled(16)
    ledger.queues.set_queue(Queue("default"))
    ledger.queues.set_group(PodGroup("team", "one"))
    ledger.queues.set_group(PodGroup("team", "ring", min_member=2))

    def granted(asked, group):
        return plan_grant(ledger, pod(asked, scheduler="volcano", group=group), "a", NOW)

    assert percents(granted(share(30), "one")) == [30]
    assert granted(4, "ring").containers[0].compute == MEASURED
    assert "its PodGroup is a gang" in granted(share(30), "ring").message


def test_pods_that_volcano_places_together_are_rearranged_until_their_time_fits():
    pods = [pod(share(percent)) for percent in (40, 40, 60, 60)]
    layout = plan_together(controlled(16, 16), "a", pods, {})
    assert cards(layout[pods[0].uid]) != cards(layout[pods[1].uid])
