"""Time in the simulated driver. The machine may be slow, so nothing here must happen quickly."""

import struct
import time

import pytest

from tests.native.lab import Lab, eventually
from tests.native.launcher import (
    ENTRY_POINTS,
    MS,
    NON_BLOCKING,
    NOT_READY,
    HostWord,
    captured_graph,
    launcher,
    seconds_of,
)
from tests.native.puppet import OUT

HOUR = 3_600_000 * MS


@pytest.fixture
def lab(tmp_path, builds):
    with Lab(tmp_path, builds, "release") as made:
        yield made


def start(lab, device=0):
    puppet = lab.launch([launcher(lab.builds), "dlsym"], lab.machine.env())
    puppet.open_context(device)
    return puppet


def useful(lab, puppet, gpu=0):
    return lab.machine.useful_seconds(gpu).get(puppet.process.pid, 0)


def test_every_entry_point_takes_its_kernels_time_and_synchronising_waits_for_it(lab):
    puppet = start(lab)

    def launch_and_wait():
        for entry in range(len(ENTRY_POINTS)):
            puppet.launch(5 * MS, 2, 0, entry)
        puppet.cuCtxSynchronize()

    assert seconds_of(launch_and_wait) >= 0.06
    assert useful(lab, puppet) == pytest.approx(0.06)


def test_a_mark_lands_after_its_kernel_with_no_call_from_the_program(lab):
    puppet = start(lab)
    word = HostWord(puppet)
    puppet.launch(50 * MS, 1)
    puppet.cuStreamWriteValue32_v2(0, word.address, 7, 0)
    eventually(lambda: word.read() == 7)
    assert useful(lab, puppet) == pytest.approx(0.05)


def test_contexts_take_equal_turns_in_mid_kernel_and_death_drops_the_queue(lab):
    first, second = start(lab), start(lab)
    first.launch(HOUR, 1)
    second.launch(HOUR, 1)
    before = useful(lab, first) - useful(lab, second)
    eventually(lambda: useful(lab, second) > 0.1)
    assert useful(lab, first) - useful(lab, second) == pytest.approx(before, abs=0.01)

    first.kill()
    died_at = useful(lab, second)
    eventually(lambda: useful(lab, second) > died_at + 0.02)
    last = useful(lab, first)
    eventually(lambda: useful(lab, second) > died_at + 0.1)
    assert useful(lab, first) == last


def test_slices_can_be_set(lab):
    lab.machine.timeline(0).set_slices(3600, 0)
    first, second = start(lab), start(lab)
    first.launch(HOUR, 1)
    second.launch(MS, 1)
    eventually(lambda: useful(lab, first) > 0.05)
    assert useful(lab, second) == 0


def test_a_capture_runs_nothing_and_its_graph_sums_its_kernels(lab):
    puppet = start(lab)
    graph = captured_graph(puppet, 4 * MS, 5)
    puppet.cuCtxSynchronize()
    assert useful(lab, puppet) == 0
    puppet.cuGraphLaunch(graph, 0)
    puppet.cuStreamSynchronize(0)
    assert useful(lab, puppet) == pytest.approx(0.02)


def test_streams_wait_for_the_host_for_events_and_for_the_legacy_stream(lab):
    puppet = start(lab)
    word, event = HostWord(puppet), puppet.cuEventCreate(OUT, 0)
    blocking = puppet.cuStreamCreate(OUT, 0)
    follower, free = (puppet.cuStreamCreate(OUT, NON_BLOCKING) for _ in range(2))
    word.block(0)
    puppet.cuEventRecord(event, 0)
    puppet.cuStreamWaitEvent(follower, event, 0)
    for stream in (blocking, follower, free):
        puppet.launch(MS, 1, stream)
    puppet.cuStreamSynchronize(free)
    assert [puppet.result("cuStreamQuery", s) for s in (0, blocking, follower)] == [NOT_READY] * 3
    assert puppet.result("cuEventQuery", event) == NOT_READY
    assert useful(lab, puppet) == pytest.approx(0.001)

    word.release()
    assert seconds_of(lambda: (puppet.sleep_in_stream(0, 30_000), puppet.cuCtxSynchronize())) > 0.03
    assert useful(lab, puppet) == pytest.approx(0.003)


def test_launches_block_once_1024_are_queued(lab):
    puppet = start(lab)
    puppet.launch(200 * MS, 1)
    puppet.launch(1, 1024)
    assert useful(lab, puppet) >= 0.2


def test_a_collective_spins_uselessly_until_every_rank_has_arrived(lab):
    first, second = start(lab, 0), start(lab, 1)
    first.launch_collective(10 * MS, 1, 2)
    time.sleep(0.05)
    assert (first.result("cuStreamQuery", 0), useful(lab, first)) == (NOT_READY, 0)
    second.launch_collective(10 * MS, 1, 2)
    for gpu, rank in enumerate((first, second)):
        rank.cuCtxSynchronize()
        assert useful(lab, rank, gpu) == pytest.approx(0.01)


def test_nvml_gives_each_processs_use_since_the_last_sample_that_was_seen(lab):
    busy, reader = start(lab), start(lab)
    reader.nvmlInit_v2()
    device = reader.nvmlDeviceGetHandleByIndex_v2(0, OUT)

    def samples(since):
        room = struct.pack("I", 4)
        code, [entries, count] = reader.raw(
            "nvmlDeviceGetProcessUtilization", device, bytes(4 * 32), room, since
        )
        return code or list(struct.iter_unpack("IQI12x", entries))[: count[0]]

    not_found = 6
    assert samples(0) == not_found
    busy.launch(HOUR, 1)
    eventually(lambda: samples(0) != not_found)
    [(_, stamp, _)] = samples(0)
    assert 0.099 <= time.time() - stamp / 1e6 < 60
    eventually(lambda: samples(stamp) != not_found)
    [(pid, later, percent)] = samples(stamp)
    assert (pid, percent) == (busy.process.pid, 100)
    assert later > stamp
    assert reader.nvmlDeviceGetUtilizationRates(device, OUT) == 100


def test_nvml_goes_on_naming_the_last_process_that_ran(lab):
    """As an H100 does."""
    rested, reader = start(lab), start(lab)
    reader.nvmlInit_v2()
    device = reader.nvmlDeviceGetHandleByIndex_v2(0, OUT)
    rested.launch(10 * MS, 1)

    def named():
        since = int((time.time() - 0.5) * 1e6)
        code, [entries, _] = reader.raw(
            "nvmlDeviceGetProcessUtilization", device, bytes(32), struct.pack("I", 1), since
        )
        return code or struct.unpack("IQI12x", entries)[::2]

    eventually(lambda: named() == (rested.process.pid, 0))
