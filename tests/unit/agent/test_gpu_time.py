"""Each container's part of a card's time, and since when it has surely had none."""

from collections import Counter
from dataclasses import replace

import pytest

from gpushare.agent.devices.readings import NvmlSnapshot, TimeSamples
from gpushare.agent.state import AgentState
from gpushare.agent.usage.attribution import attribute
from gpushare.agent.usage.idle_file import IdleFile
from gpushare.agent.usage.time_watch import TimeWatch
from tests.unit.agent.builders import part, pod, reading

QUIET, BUSY = 1, 2


class Machine:
    """The pods quiet and busy each have one process on card A. Every look takes a second."""

    def __init__(self, folder):
        self.folder, self.now, self.cpu = folder, 100.0, Counter()
        self.places = {QUIET: ("quiet-main",), BUSY: ("busy-main",)}
        self.processes = {QUIET: 500, BUSY: 500}
        self.pods = [pod(name, part(gpus={"A": 1000})) for name in ("quiet", "busy")]
        self.restart()

    def restart(self, after=0, boot="boot", listed=True):
        self.now += after
        self.state = AgentState("node")
        self.watch = TimeWatch(self.state, self, IdleFile(self.folder, boot))
        self.watch.take_over()
        for each in self.pods:
            self.state.tenants.put(each)
        self.state.tenants.synced(listed)

    def locate(self, pids):
        return {pid: self.places[pid] for pid in pids if pid in self.places}

    def cpu_seconds(self, pids):
        return sum(self.cpu[pid] for pid in pids)

    def run(self, seconds, ratios=None, cpu=None, **fields):
        ratios = ratios or {}
        fields = {
            "utilization": sum(ratios.values()),
            "time_samples": TimeSamples(1, ratios),
        } | fields
        for _ in range(seconds):
            self.now += 1
            self.cpu.update(cpu or {})
            cards = (reading(processes=self.processes, **fields),)
            self.state.survey = NvmlSnapshot(cards)
            self.state.usage = attribute(cards, self.places, self.state.tenants.by_uid.values())
            self.watch.look(self.now)
        return self.watch.idle_pods(self.now)

    def meter(self, name):
        return self.watch.meters(self.now).get((name, "main", "A"))


@pytest.fixture
def node(tmp_path):
    return Machine(tmp_path)


def test_time_goes_to_the_container_whose_processes_ran(node):
    node.places[3] = ("busy-main",)
    node.run(20, {QUIET: 0.1, BUSY: 0.4, 3: 0.3})
    assert (node.meter("busy").seconds, node.meter("busy").ratio) == pytest.approx((14, 0.7))
    node.run(60, {QUIET: 0.9, BUSY: 0.9})
    assert node.meter("quiet").ratio == pytest.approx(0.5, abs=0.01)
    node.run(1, time_samples=None)
    assert (node.meter("busy").seconds, node.meter("busy").ratio) == (pytest.approx(44), None)


def test_a_sleeping_holder_is_idle_beside_a_busy_one(node):
    assert node.run(61, {BUSY: 1}, cpu={QUIET: 0.0005}) == {"quiet": 59, "busy": 0}


def test_a_light_user_that_no_sample_names_is_not_idle_beside_a_busy_one(node):
    for _ in range(10):
        node.run(1, {BUSY: 1}, cpu={QUIET: 0.005})
        assert node.run(30, {BUSY: 1})["quiet"] < 30


def test_the_last_one_that_ran_is_idle_although_nvml_goes_on_naming_it(node):
    """These are an H100's readings of a process that sleeps."""
    assert node.run(61, {QUIET: 0}, cpu={QUIET: 0.0014, BUSY: 1}) == {"quiet": 59, "busy": 60}


def test_work_on_the_cpu_alone_is_idle_on_a_quiet_card(node):
    assert node.run(61, cpu={QUIET: 1})["quiet"] == 60


@pytest.mark.parametrize(
    "sign",
    [
        lambda node: node.run(1, {QUIET: 0}, cpu={QUIET: 0.004}),
        lambda node: node.run(1, {99: 0.5}),
        lambda node: node.run(3, utilization=0.5),
        lambda node: node.processes.update({QUIET: 600}),
        lambda node: node.watch.note_launches([("quiet", "main")]),
    ],
    ids=[
        "too little to show",
        "a process that is gone",
        "nobody named",
        "an allocation",
        "a launch",
    ],
)
def test_any_sign_of_work_starts_the_clock_afresh(node, sign):
    node.run(60)
    sign(node)
    assert node.run(1)["quiet"] <= 1


def test_a_neighbours_process_that_has_just_ended_is_still_its_own(node):
    node.run(60)
    del node.places[BUSY], node.processes[BUSY]
    assert node.run(1, {BUSY: 0.5})["quiet"] == 60


def test_beside_work_nobody_is_idle_where_the_driver_lists_no_processes(node):
    node.processes = {}
    assert node.run(30, {BUSY: 1}, used=1000)["quiet"] == 0


@pytest.mark.parametrize("ratios", [{QUIET: 1}, {BUSY: 1}], ids=["named", "beside work"])
@pytest.mark.parametrize("place", [("not-in-the-status",), ()], ids=["container", "node"])
def test_a_strangers_process_may_be_that_of_a_container_that_shows_none(node, ratios, place):
    node.places[QUIET] = place
    assert node.run(30, ratios, cpu={QUIET: 1})["quiet"] == 0
    assert node.run(30)["quiet"] == 30


def test_a_stranger_does_not_wake_a_container_that_is_seen_to_sleep(node):
    node.places[BUSY] = ()
    assert node.run(31, {BUSY: 1})["quiet"] == 29


def test_one_that_has_not_opened_its_card_is_idle_beside_a_known_neighbour(node):
    del node.processes[QUIET]
    assert node.run(31, {BUSY: 1})["quiet"] == 30


def test_the_work_of_a_container_without_a_grant_is_its_pods(node):
    debugger = {"name": "debug", "containerID": "cri-o://debug", "state": {"running": {}}}
    node.pods = [pod("quiet", part(gpus={"A": 1000}), ephemeralContainerStatuses=[debugger])]
    node.places[BUSY] = ("debug",)
    node.restart()
    assert node.run(30, {BUSY: 0.5}) == {"quiet": 0}


def test_unknown_is_never_idle(node):
    node.run(60)
    assert node.watch.idle_pods(node.now + 10) == {}
    assert node.run(200, time_samples=None) == {}
    assert node.run(1)["quiet"] == 0


def test_a_pod_is_idle_only_if_all_its_gpu_containers_are(node):
    node.pods = [pod("quiet", part(gpus={"A": 1000}), part("side", gpus={"A": 1000}))]
    node.places[BUSY] = ("quiet-side",)
    node.restart()
    assert node.run(30, {BUSY: 0.5}) == {"quiet": 0}
    tenant = node.state.tenants.by_uid["quiet"]
    node.state.tenants.by_uid["quiet"] = replace(tenant, running=frozenset({"main"}))
    assert node.run(30) == {}


@pytest.mark.parametrize(
    ("away", "cpu", "boot", "idle"),
    [
        (3, 0, "boot", 64),
        (60, 0, "boot", 121),
        (60, 1, "boot", 0),
        (600, 0, "boot", 0),
        (3, 0, "next", 0),
    ],
)
def test_the_next_agent_goes_on_counting_only_if_nothing_can_have_run(node, away, cpu, boot, idle):
    node.run(61)
    node.cpu[QUIET] += cpu
    node.restart(away, boot)
    assert node.run(1)["quiet"] == idle


def test_work_between_two_agents_is_not_missed_while_the_pods_are_being_listed(node):
    node.run(61)
    node.restart(3, listed=False)
    node.run(1, {BUSY: 0.1})
    node.state.tenants.synced(True)
    assert node.run(1) == {"quiet": 65, "busy": 0}


def test_a_damaged_file_only_starts_the_clocks_afresh(node):
    node.run(61)
    (node.folder / "idle.json").write_bytes(b"\xff{")
    node.restart()
    assert node.run(2)["quiet"] == 1
