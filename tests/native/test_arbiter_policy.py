"""The policy and the hook's window together, in virtual time and under the sanitizers.

Each figure is useful time, as the simulated driver counts it.
"""

from dataclasses import replace

import pytest

from tests.native import virtual_card
from tests.native.builds import SANITIZERS, tool
from tests.native.virtual_card import CRITICAL, MEASURED, MS, SECOND, US, VirtualCard, VirtualLoad

TRAINING = VirtualLoad(kernel=300 * US, spread=4)
GRAPHS = VirtualLoad(kernel=50 * MS, graph=True, syncs=False)
SERVER = VirtualLoad(share=0.4, launches=50, between_requests=50 * MS)


@pytest.fixture(scope="module")
def play(builds):
    program = virtual_card.build(builds, *SANITIZERS["asan"], compiler=(tool("clang", "clang"),))
    card = VirtualCard(length=6 * SECOND)
    return lambda *loads, **changes: virtual_card.play(program, replace(card, **changes), *loads)


def percents(outcomes, *window):
    return [outcome.percent(*window) for outcome in outcomes]


@pytest.mark.parametrize(
    ("large", "small"),
    [
        (TRAINING, TRAINING),
        (VirtualLoad(kernel=20 * US, launches=2000), GRAPHS),
        (GRAPHS, TRAINING),
        (TRAINING, TRAINING.but(processes=4, streams=2)),
    ],
)
def test_shares_hold_where_the_driver_would_ignore_them(play, large, small):
    loads = large.but(share=0.75), small.but(share=0.25)
    assert percents(play(*loads)) == pytest.approx([74, 24.5], abs=3)
    assert play(*loads, controlled=False)[0].percent() < 51


def test_a_program_that_synchronises_often_is_not_charged_for_its_neighbours_slices(play):
    decoding = VirtualLoad(kernel=40 * US, launches=10, pause=100 * US)
    [alone] = percents(play(decoding))
    assert play(decoding, GRAPHS)[0].percent() > alone / 2 - 2
    assert play(decoding, GRAPHS, controlled=False)[0].percent() < alone / 4


def test_long_graphs_do_not_take_the_card_at_a_trainers_every_pause(play):
    trainer = TRAINING.but(share=0.75, pause=4 * MS)
    assert percents(play(trainer, GRAPHS.but(share=0.25))) == pytest.approx([71, 25], abs=3)


def test_a_lone_container_runs_as_if_there_were_no_arbiter(play):
    assert play(TRAINING.but(share=0.1)) == play(TRAINING, controlled=False)


def test_short_graphs_keep_the_card_busy_beside_an_idle_container(play):
    pieces = VirtualLoad(kernel=20 * US, graph=True, host=10 * US)
    idle = VirtualLoad(launches=1, pause=20 * SECOND)
    assert play(pieces, idle, length=SECOND)[0].percent(0.5) > 90


def test_an_idle_share_is_lent_and_taken_back_with_no_debt(play):
    sleeper = TRAINING.but(share=0.75, on=2 * SECOND, off=2 * SECOND)
    outcomes = play(sleeper, TRAINING.but(share=0.25))
    assert outcomes[1].percent(2.5, 4) > 97
    assert percents(outcomes, 4.2, 5.2) == pytest.approx([75, 25], abs=5)


def test_the_gaps_of_a_launch_bound_holder_are_lent(play):
    bound = VirtualLoad(share=0.75, kernel=20 * US, host=60 * US, launches=1000)
    slow, borrower = percents(play(bound, TRAINING.but(share=0.25)))
    assert slow > 0.75 * 20 / 60 * 100
    assert borrower > 50


def test_a_program_that_gets_its_share_beside_the_holder_leaves_the_card_less_idle(play):
    pausing = VirtualLoad(share=0.4, kernel=50 * US, launches=20, pause=MS)
    borrower, holder = percents(play(pausing, TRAINING.but(share=0.6)))
    assert borrower > 0.4 * 50
    assert holder > 58
    assert borrower + holder > 85


def test_the_holder_does_not_pay_for_a_borrowers_switches(play):
    bound = VirtualLoad(share=0.25, kernel=20 * US, host=31 * US, launches=1000)
    borrower, holder = percents(play(bound, TRAINING.but(share=0.75)))
    assert borrower > 0.25 * 20 / 31 * 100
    assert holder > 72


def test_a_server_does_not_wait_out_the_long_turns_of_a_slow_queue(play):
    assert play(SERVER, GRAPHS.but(share=0.6))[0].p99() < 80 * MS


def test_a_slow_queue_costs_little_in_switches(play):
    slow = VirtualLoad(kernel=10 * MS, launches=20)
    assert sum(percents(play(TRAINING, slow))) > 97.5


@pytest.mark.parametrize("load", [TRAINING, GRAPHS, TRAINING.but(processes=4, role=CRITICAL)])
def test_a_cap_holds_on_an_empty_card_and_the_account_agrees(play, load):
    [outcome] = play(load.but(limit=0.3))
    # Switches between a container's own processes count against its cap.
    [uncapped] = play(load)
    assert outcome.percent() == pytest.approx(0.3 * uncapped.percent(), abs=2)
    assert outcome.percent(totals=outcome.charged) == pytest.approx(30, abs=2)


def test_a_critical_server_hardly_notices_three_trainers(play):
    trainers = [TRAINING.but(share=0.2)] * 3
    [alone] = play(SERVER)
    critical, *others = play(SERVER.but(role=CRITICAL), *trainers)
    assert critical.p99() < 1.5 * alone.p99() < play(SERVER, *trainers, controlled=False)[0].p99()
    assert sum(percents(others)) > 70


def test_a_critical_container_that_never_rests_gets_only_its_share(play):
    outcomes = play(TRAINING.but(share=0.3, role=CRITICAL), TRAINING.but(share=0.7))
    assert percents(outcomes) == pytest.approx([30, 69], abs=3)


def test_a_measured_container_is_charged_and_never_held(play):
    rank, _ = play(TRAINING.but(share=0.02, limit=0.02, role=MEASURED), TRAINING.but(share=0.9))
    assert rank.percent() > 45
    assert rank.percent(totals=rank.charged) == pytest.approx(rank.percent(), abs=6)


def test_gates_open_within_a_tenth_of_a_second_of_the_arbiters_death(play):
    [outcome] = play(TRAINING.but(limit=0.05), arbiter_dies_at=3 * SECOND)
    assert outcome.percent(2, 3) < 10
    assert outcome.percent(3.1, 3.2) > 99


def test_a_process_that_is_stopped_at_its_gate_is_given_no_more_turns(play):
    stopped = TRAINING.but(share=0.5, limit=0.1, stops_at=2 * SECOND)
    assert play(stopped, TRAINING)[1].percent(2.3) > 97


def test_marks_that_never_arrive_leave_the_neighbour_its_share_and_then_the_card(play):
    lost = TRAINING.but(loses_marks=True, stops_at=3 * SECOND)
    _, neighbour = play(lost, TRAINING, length=13 * SECOND)
    assert neighbour.percent(2, 10) > 30
    assert neighbour.percent(11) > 97
