"""Real processes, the hook's second build and the real arbiter, on the simulated driver.

A slow machine makes gates open, so each figure need only be reached in one of several tries.
"""

import os
import select
import signal
import time
from dataclasses import replace

import pytest

from gpushare.hook.arbiter import Arbiter
from tests.native.activity import SLOT
from tests.native.gated import GatedContainer
from tests.native.lab import Lab, eventually
from tests.native.launcher import MS

KERNEL = 5 * MS
TRIES = 30


@pytest.fixture
def lab(tmp_path, builds):
    with Lab(tmp_path, builds, "release") as made:
        yield made


@pytest.fixture
def arbiter():
    with Arbiter() as made:
        yield made


def burning(container, kernel=KERNEL):
    puppet = container.start()
    puppet.start_burning(kernel, 1)
    container.lab.callback(puppet.kill)
    return puppet


def assert_percents(lab, groups, *ranges):
    """Of the card's time, that each group of processes puts to use."""

    def reading():
        useful = lab.machine.useful_seconds(0)
        return time.monotonic(), [sum(useful.get(p.process.pid, 0) for p in g) for g in groups]

    seen = []
    for _ in range(TRIES):
        start, before = reading()
        time.sleep(0.6)
        end, after = reading()
        seen.append([100 * (b - a) / (end - start) for a, b in zip(before, after, strict=True)])
        if all(low <= got <= high for got, (low, high) in zip(seen[-1], ranges, strict=True)):
            return
    pytest.fail(f"never within {ranges}: {seen}")


def test_75_and_25_percent_hold_against_more_processes_and_one_alone_gets_the_card(lab, arbiter):
    large, small = GatedContainer(lab, "large"), GatedContainer(lab, "small")
    groups = [burning(large)], [burning(small), burning(small)]
    assert_percents(lab, groups, (25, 40), (55, 70))

    arbiter.set_tenants([large.tenant(75), small.tenant(25)])
    assert_percents(lab, groups, (60, 85), (15, 33))

    groups[0][0].stop_burning()
    assert_percents(lab, groups, (0, 0), (85, 101))


def test_a_cap_holds_on_an_otherwise_idle_card(lab, arbiter):
    container = GatedContainer(lab)
    arbiter.set_tenants([container.tenant(30, limit_percent=30)])
    puppet = burning(container)
    eventually(lambda: container.slot().waiting)
    assert_percents(lab, [[puppet]], (22, 38))


@pytest.mark.parametrize("fate", ["killed", "stopped", "truncated", "lying"])
def test_a_neighbours_fate_leaves_a_container_running(lab, arbiter, fate):
    victim, other = GatedContainer(lab, "victim"), GatedContainer(lab, "other")
    arbiter.set_tenants([victim.tenant(25), other.tenant(75)])
    neighbour, survivor = burning(victim), burning(other)
    eventually(lambda: victim.slot().waiting)
    pid = arbiter.pid
    if fate == "killed":
        neighbour.kill()
    elif fate == "stopped":
        with lab.machine.timeline(0).held():
            os.kill(neighbour.process.pid, signal.SIGSTOP)
            os.waitpid(neighbour.process.pid, os.WUNTRACED)
    elif fate == "truncated":
        os.truncate(victim.activity, 0)
    else:
        neighbour.stop_burning()
        with victim.activity.open("r+b") as file:
            controlled_and_always_busy = b"\x01\0\0\0\xff\xff\xff\x7f" * 30
            os.pwrite(file.fileno(), controlled_and_always_busy, SLOT + 16)
    # With no file a container is outside control, and the driver's equal turns are what is left.
    assert_percents(lab, [[survivor]], (40 if fate == "truncated" else 60, 101))
    controls = {account.key: account.control for account in arbiter.report()}
    assert (arbiter.pid, controls["other"]) == (pid, "controlled")
    if fate == "truncated":
        neighbour.stop_burning()
        assert controls["victim"] == "damaged"


def test_the_ranks_of_a_collective_are_measured_and_never_held(lab, arbiter):
    job, other = GatedContainer(lab, "job"), GatedContainer(lab, "other")
    arbiter.set_tenants([replace(job.tenant(5), gpus=tuple(lab.uuids)), other.tenant(95)])
    burning(other)
    ranks = [job.start(device=gpu) for gpu in (0, 1)]
    for rank in ranks:
        rank.result("count_sleeps")

    def step_is_measured():
        for rank in ranks:
            for _ in range(5):
                rank.launch_collective(KERNEL, 1, 2)
        for rank in ranks:
            rank.cuCtxSynchronize()
        return sum(each.used_seconds for each in arbiter.report() if each.key == "job") > 0.2

    eventually(step_is_measured)
    assert [rank.result("count_sleeps") for rank in ranks] == [0, 0]


def launch_until_held(container, puppet):
    """Leaves that launch unanswered."""

    def answered():
        return select.select([puppet.process.stdout], [], [], 0)[0]

    for _ in range(100):
        puppet.cuCtxSynchronize()
        puppet.send("launch", 50 * MS, 1)
        eventually(lambda: container.slot().waiting or answered())
        if not answered():
            return
        puppet.receive()
    pytest.fail("the gate never closed")


def test_gates_open_within_100_ms_of_the_arbiters_death(lab):
    container = GatedContainer(lab)
    puppet = container.start()
    delays = []
    while len(delays) < TRIES and min(delays, default=1) > 0.1:
        with Arbiter() as arbiter:
            # One kernel overdraws so small a cap by seconds.
            arbiter.set_tenants([container.tenant(1, limit_percent=1)])
            launch_until_held(container, puppet)
            os.kill(arbiter.pid, signal.SIGKILL)
            died = time.monotonic()
            assert puppet.receive()[0] == 0
            delays.append(time.monotonic() - died)
    assert min(delays) <= 0.1
