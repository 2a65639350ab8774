"""The hook's second build, with the test in the arbiter's place."""

import os
import signal
import struct
from pathlib import Path

import pytest

from tests.native.activity import CLOSED, CONTROLLED, OPEN, SIZE, UNBOUNDED, UNCONTROLLED
from tests.native.builds import DRIVER
from tests.native.gated import STREAM_LANES, GatedContainer
from tests.native.lab import LIMIT, Lab, eventually
from tests.native.launcher import (
    ENTRY_POINTS,
    MS,
    NON_BLOCKING,
    PER_THREAD,
    HostWord,
    captured_graph,
)
from tests.native.puppet import MI, OUT, is_refused

UNUSED = 0
OUTSIDE = "gpushare: this process runs outside the sharing of GPU time: "
# With each of its sleeps this much longer, the hook's second of patience is ten of them.
HURRY = 100 * MS


@pytest.fixture
def container(lab):
    return GatedContainer(lab)


def started(container, mode, **options):
    puppet = container.start(**options)
    container.set_gate(mode, puppet)
    return puppet


def sleeps_in(puppet, call, *arguments) -> int:
    puppet.result("count_sleeps")
    call(*arguments)
    return puppet.result("count_sleeps")


def assert_held_until_opened(container, puppet, *call):
    container.set_gate(CLOSED)
    puppet.send(*call)
    eventually(lambda: container.slot().waiting == 1)
    container.set_gate(OPEN)
    assert puppet.receive()[0] == 0
    puppet.cuCtxSynchronize()
    assert (container.slot().waiting, container.slot().busy) == (0, False)


def assert_memory_limit_holds(puppet):
    puppet.allocate(LIMIT - MI)
    assert is_refused(puppet.allocate, 2 * MI)


@pytest.mark.parametrize("route", ["dlsym", "cuGetProcAddress", "RTLD_DEFAULT"])
def test_every_way_to_launch_waits_at_the_gate_and_is_marked(container, route):
    puppet = container.start(route, device=None)
    puppet.cuInit(0)
    puppet.cuCtxSetCurrent(puppet.cuDevicePrimaryCtxRetain(OUT, 0))
    container.set_gate(OPEN, puppet)
    graph = captured_graph(puppet, MS, 1)
    for entry in range(len(ENTRY_POINTS)):
        assert_held_until_opened(container, puppet, "launch", MS, 1, 0, entry)
    for name in ("cuGraphLaunch", "cuGraphLaunch_ptsz"):
        assert_held_until_opened(container, puppet, name, graph, 0)
    assert container.slot().marks == [4, 4]  # the legacy stream, and the thread's own
    assert puppet.stderr() == ""


def test_a_lone_containers_launches_are_only_counted(container):
    puppet = container.start()
    puppet.launch(1000, 50)
    slot = container.slot()
    assert (slot.state, slot.launches, slot.marks) == (CONTROLLED, 50, [])


def test_a_lone_containers_launches_make_no_system_call(tmp_path, builds):
    with Lab(tmp_path, builds, "release") as lab:
        container = GatedContainer(lab)
        puppet = container.start()
        puppet.send("launch_with_no_system_call", 10_000)
        assert puppet.process.wait() == 0
        assert container.slot().launches == 10_000


def test_a_closed_gate_holds_only_launches_and_for_two_seconds_at_most(container):
    puppet = started(container, CLOSED)
    puppet.lengthen_sleeps(HURRY)

    def other_calls():
        pointer = puppet.allocate(MI)
        puppet.cuMemcpyDtoH_v2(bytes(8), pointer, 8)
        puppet.cuMemFree_v2(pointer)
        puppet.cuEventRecord(puppet.cuEventCreate(OUT, 0), 0)
        puppet.cuStreamSynchronize(0)
        puppet.cuCtxSynchronize()
        captured_graph(puppet, MS, 10)

    assert sleeps_in(puppet, other_calls) == 0
    assert 1 <= sleeps_in(puppet, puppet.launch, MS, 1) <= 20
    assert_memory_limit_holds(puppet)


def test_a_gate_that_nobody_keeps_is_open(container):
    puppet = started(container, CLOSED)
    puppet.stop_heartbeat()
    puppet.lengthen_sleeps(HURRY)
    assert sleeps_in(puppet, puppet.launch, 1000, 100) <= 1


def test_the_queue_is_bounded_unless_the_gate_says_otherwise(container):
    puppet = started(container, UNBOUNDED)
    assert sleeps_in(puppet, puppet.launch, MS, 20) == 0
    puppet.cuCtxSynchronize()
    container.set_gate(OPEN)
    puppet.launch(5 * MS, 10)
    [seconds] = container.lab.machine.useful_seconds(0).values()
    assert seconds >= 0.02 + 0.005 * 7


def leave_launches_unmarked(container, puppet) -> HostWord:
    """A long target widens the window. The stream is then busy, so no launch is its first."""
    container.set_gate(OPEN, target_ms=10_000)
    puppet.launch(MS, 100)
    puppet.cuStreamSynchronize(0)
    word = HostWord(puppet)
    word.block(0)
    puppet.launch(MS, 1)
    marks = container.slot().marks
    puppet.launch(MS, 1)
    if container.slot().marks != marks:
        pytest.fail("the window did not widen")
    return word


def test_unmarked_launches_are_marked_or_counted_before_the_program_waits(container):
    puppet = started(container, OPEN)
    word = leave_launches_unmarked(container, puppet)
    pointer, event = puppet.allocate(8), puppet.cuEventCreate(OUT, 0)
    for call in (("cuEventRecord", event, 0), ("cuMemcpyDtoH_v2", bytes(8), pointer, 8)):
        [before] = container.slot().marks
        puppet.call(*call)
        assert container.slot().marks == [before + 1]
        puppet.launch(MS, 1)
    word.release()
    puppet.cuCtxSynchronize()
    assert container.slot().lanes[-1] == (1, 1)


def test_a_capture_in_global_mode_survives_other_threads_launches_and_new_contexts(container):
    puppet = started(container, OPEN)
    capturing, other = puppet.cuStreamCreate(OUT, 0), puppet.cuStreamCreate(OUT, NON_BLOCKING)
    puppet.launch(MS, 3, capturing)
    puppet.launch(MS, 3)
    puppet.cuStreamBeginCapture_v2(capturing, 0)
    puppet.launch(MS, 5, capturing)
    puppet.cuEventRecord(puppet.cuEventCreate(OUT, 0), capturing)
    for _ in range(5):
        puppet.launch_in_new_thread(MS, other)
    puppet.cuDevicePrimaryCtxRetain(OUT, 1)
    assert puppet.cuStreamEndCapture(capturing, OUT)
    assert [container.slot(gpu).state for gpu in (0, 1)] == [CONTROLLED] * 2


def test_launches_into_a_stream_that_waits_for_their_own_thread_get_through(container):
    puppet = started(container, OPEN)
    word, event = HostWord(puppet), puppet.cuEventCreate(OUT, 0)
    first, second = (puppet.cuStreamCreate(OUT, NON_BLOCKING) for _ in range(2))
    word.block(first)
    puppet.cuEventRecord(event, first)
    puppet.cuStreamWaitEvent(second, event, 0)
    puppet.lengthen_sleeps(HURRY)
    assert sleeps_in(puppet, puppet.launch, 1000, 500, second) <= 80
    word.release()
    puppet.cuCtxSynchronize()
    puppet.lengthen_sleeps(0)
    assert_held_until_opened(container, puppet, "launch", MS, 1, second)


def test_a_destroyed_streams_lane_is_not_shared_with_the_next_stream(container):
    puppet = started(container, UNBOUNDED)
    word, old = HostWord(puppet), puppet.cuStreamCreate(OUT, NON_BLOCKING)
    word.block(old)
    puppet.launch(MS, 1, old)
    puppet.cuStreamDestroy_v2(old)
    for _ in range(2 * STREAM_LANES):
        stream = puppet.cuStreamCreate(OUT, NON_BLOCKING)
        puppet.launch(1000, 1, stream)
        puppet.cuStreamSynchronize(stream)
        puppet.cuStreamDestroy_v2(stream)
    assert container.slot().lanes[0] == (1, 0)
    word.release()
    eventually(lambda: not container.slot().busy)


def test_with_more_busy_streams_than_lanes_the_gate_still_holds(container):
    puppet = started(container, UNBOUNDED)
    word = HostWord(puppet)
    for _ in range(STREAM_LANES):
        stream = puppet.cuStreamCreate(OUT, NON_BLOCKING)
        word.block(stream)
        puppet.launch(1000, 1, stream)
    container.set_gate(CLOSED)
    puppet.send("launch", 1000, 1)
    eventually(lambda: container.slot().waiting == 1)
    container.set_gate(UNBOUNDED)
    assert puppet.receive()[0] == 0
    word.release()
    eventually(lambda: not container.slot().busy)


@pytest.mark.parametrize("kind", ["release", "tsan"])
@pytest.mark.parametrize("stream", [0, PER_THREAD])
def test_threads_leave_no_lane_busy(tmp_path, builds, kind, stream):
    with Lab(tmp_path, builds, kind) as lab:
        container = GatedContainer(lab)
        puppet = started(container, OPEN)
        puppet.start_burning(20_000, 4, stream)
        eventually(lambda: container.slot().launches > 1000)
        puppet.stop_burning()
        assert len(container.slot().marks) == (4 if stream else 1)
        eventually(lambda: not container.slot().busy)


def test_contexts_come_and_go_with_work_queued(container):
    puppet = started(container, OPEN)
    for _ in range(20):
        own = puppet.cuCtxCreate_v2(OUT, 0, 0)
        puppet.launch(60_000 * MS, 1)
        assert container.slot().busy
        puppet.cuCtxDestroy_v2(own)
        assert (container.slot().state, container.slot().busy) == (CONTROLLED, False)
    puppet.launch(60_000 * MS, 1)
    puppet.cuDevicePrimaryCtxReset_v2(0)
    assert (container.slot().state, container.slot().busy) == (UNUSED, False)
    puppet.open_context()
    assert_held_until_opened(container, puppet, "launch", MS, 1)
    assert puppet.stderr() == ""


def test_an_address_that_was_registered_is_never_given_to_the_program(container):
    puppet = container.start()

    def views():
        lines = Path(f"/proc/{puppet.process.pid}/maps").read_text().splitlines()
        return [line for line in lines if line.endswith(str(container.activity))]

    own = puppet.cuCtxCreate_v2(OUT, 0, 0)
    before = views()
    puppet.cuCtxDestroy_v2(own)
    assert views() == before != []
    puppet.cuCtxCreate_v2(OUT, 0, 0)
    assert (views(), container.slot().state) == (before, CONTROLLED)


def test_another_thread_may_fork_while_the_first_context_is_made(tmp_path, builds):
    with Lab(tmp_path, builds, "release") as lab:
        puppet = GatedContainer(lab).start(device=None)
        puppet.cuInit(0)
        puppet.result("count_forks_that_would_deadlock")
        puppet.open_context()
        assert puppet.result("count_forks_that_would_deadlock") == 0


def test_a_green_context_is_controlled_from_its_first_launch(container):
    puppet = started(container, OPEN, device=None)
    puppet.cuInit(0)
    puppet.cuCtxSetCurrent(puppet.cuCtxFromGreenCtx(OUT, puppet.cuGreenCtxCreate(OUT, 0, 0, 0)))
    puppet.launch(MS, 1)
    assert container.slot().marks == [1]
    assert_held_until_opened(container, puppet, "launch", MS, 1)


def test_each_gpu_has_its_own_slot(container):
    puppet = started(container, UNBOUNDED)
    puppet.launch(1000, 2)
    puppet.open_context(1)
    puppet.launch(1000, 3)
    assert [container.slot(gpu).launches for gpu in (0, 1)] == [2, 3]


def test_a_forked_child_counts_in_no_slot_and_a_dead_processs_slot_is_taken_again(container):
    first = container.start()
    first.launch(0, 3)
    assert first.result("fork_and_wait") != first.process.pid
    assert first.result("launch", 0, 1) != 0
    assert container.slot().launches == 3
    os.kill(first.process.pid, signal.SIGKILL)
    first.process.wait()
    container.start().launch(0, 1)
    assert container.slot().launches == 1
    assert first.result("launch", 0, 1) != 0


@pytest.mark.parametrize("damage", ["truncated", "emptied", "scribbled", "gate truncated"])
def test_damaged_files_stop_no_process_and_lift_no_memory_limit(container, damage):
    puppets = [started(container, OPEN) for _ in range(2)]
    for puppet in puppets:
        puppet.launch(MS, 2)
    if damage == "gate truncated":
        for puppet in puppets:
            puppet.stop_heartbeat()
        os.truncate(container.gate, 0)
    elif damage == "scribbled":
        with container.activity.open("r+b") as file:
            file.write(struct.pack("<II", CONTROLLED, 0x8000_0001) * (SIZE // 8))
    else:
        os.truncate(container.activity, 0)
        os.truncate(container.activity, SIZE if damage == "emptied" else 0)
    late = container.start()
    assert late.stderr().startswith(OUTSIDE)
    for puppet in (*puppets, late):
        puppet.launch(10_000, 50)
        puppet.cuCtxSynchronize()
    assert_memory_limit_holds(puppets[0])


def test_the_programs_own_bus_errors_still_end_it(tmp_path, builds):
    with Lab(tmp_path, builds, "release") as lab:
        for call in (["touch_a_truncated_file"], ["raise", signal.SIGBUS]):
            puppet = GatedContainer(lab, call[0]).start()
            puppet.send(*call)
            assert puppet.process.wait() == -signal.SIGBUS
            puppet.process.returncode = 0


def test_without_a_gate_it_says_so_and_runs(container):
    container.gate.unlink()
    puppet = container.start()
    puppet.launch(1000, 5)
    assert puppet.stderr() == f"{OUTSIDE}cannot use {container.gate}: No such file or directory\n"
    assert container.slot().state == UNCONTROLLED
    assert_memory_limit_holds(puppet)


def on_markless_driver(container, fault):
    lab = container.lab
    simulated = lab.folder / "libsimulated.so"
    original = (lab.machine.folder / "lib/libcuda.so.1").read_bytes()
    simulated.write_bytes(original.replace(b"libcuda.so.1\0", b"libcuda.so.0\0"))
    (lab.folder / "libcuda.so.0").symlink_to(simulated)
    flags = [*DRIVER, "-Wl,--no-as-needed", simulated, "-ldl"]
    front = lab.builds.program("markless_driver", *flags, name="markless/libcuda.so.1")
    path = f"{front.parent}:{lab.folder}"
    puppet = container.start(
        device=None, LD_LIBRARY_PATH=path, SIMULATED_DRIVER=str(simulated), FAULT=fault
    )
    puppet.lengthen_sleeps(HURRY)
    puppet.open_context()
    container.set_gate(OPEN, puppet)
    return puppet


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("unpinnable", "cuMemHostRegister_v2 failed with CUDA error 1"),
        ("refused", "cuStreamWriteValue32_v2 failed with CUDA error 801"),
        ("refused later", "the driver refused cuStreamWriteValue32_v2"),
        ("lost", "the GPU's trial write to shared memory did not arrive"),
    ],
)
def test_where_marks_do_not_work_it_runs_uncontrolled_and_says_why(container, fault, reason):
    puppet = on_markless_driver(container, fault)
    puppet.launch(0, 1)
    container.set_gate(CLOSED)
    assert sleeps_in(puppet, puppet.launch, 0, 100) == 0
    assert (container.slot().state, container.slot().busy) == (UNCONTROLLED, False)
    assert puppet.stderr() == f"{OUTSIDE}{reason}\n"
    assert_memory_limit_holds(puppet)


def test_marks_that_never_arrive_cost_seconds_and_no_more(container):
    puppet = on_markless_driver(container, "lost later")
    assert sleeps_in(puppet, puppet.launch, 0, 10_000) <= 110
