"""Pools and graphs are charged for what the driver holds for them."""

import struct
from dataclasses import replace

import pytest

from gpushare.sandbox.hardware import SimDriver
from tests.native import kinds
from tests.native.builds import DRIVER
from tests.native.kinds import captured, keep_everything, pool_properties
from tests.native.lab import LIMIT
from tests.native.puppet import MI, OUT, is_refused


def idle_pool(puppet, size, keeps=True):
    pool = puppet.cuDeviceGetDefaultMemPool(OUT, 0)
    if keeps:
        keep_everything(puppet, pool)
    puppet.cuMemFreeAsync(puppet.cuMemAllocAsync(OUT, size, 0), 0)
    return pool


def grow_in_chunks(lab):
    lab.machine.set_driver(replace(SimDriver.exact(), pool_chunk_bytes=32 * MI))


def test_a_pool_is_charged_for_what_it_keeps_and_reuses_it_free_of_charge(lab):
    puppet = lab.start()
    pool = idle_pool(puppet, 800 * MI)
    puppet.cuCtxSynchronize()
    assert is_refused(lab.start().allocate, 300 * MI)
    puppet.cuMemAllocAsync(OUT, 700 * MI, 0)
    assert lab.agreed() == 800 * MI
    puppet.cuMemPoolTrimTo(pool, 0)
    assert lab.agreed() == 700 * MI


@pytest.mark.parametrize(
    "call",
    [
        ("cuStreamSynchronize", 0),
        ("cuStreamSynchronize_ptsz", 0),
        ("cuCtxSynchronize",),
        ("cuCtxSynchronize_v2", 0),
        ("cuEventSynchronize",),
    ],
    ids=lambda call: call[0],
)
def test_others_can_have_what_a_pool_lets_go_at_a_synchronisation(lab, call):
    puppet = lab.start()
    idle_pool(puppet, LIMIT, keeps=False)
    assert lab.agreed() == LIMIT
    if call == ("cuEventSynchronize",):
        call += (puppet.cuEventCreate(OUT, 0),)
        puppet.cuEventRecord(call[1], 0)
    puppet.call(*call)
    lab.start().allocate(LIMIT)


@pytest.mark.parametrize("kind", [kinds.plain, kinds.physical, kinds.from_own_pool])
def test_like_a_full_card_a_full_grant_takes_back_what_own_pools_hold_idle(lab, kind):
    puppet = lab.start()
    idle_pool(puppet, 800 * MI)
    puppet.cuCtxSynchronize()
    kind(puppet, 800 * MI)
    assert lab.agreed() == lab.machine.peak_bytes(0) == 800 * MI


def test_a_destroyed_pool_is_charged_until_its_last_allocation_is_freed(lab):
    puppet = lab.start()
    pool = puppet.cuMemPoolCreate(OUT, pool_properties())
    first, second = (puppet.cuMemAllocFromPoolAsync(OUT, 100 * MI, pool, 0) for _ in range(2))
    puppet.cuMemPoolDestroy(pool)
    puppet.cuMemFree_v2(first)
    assert lab.agreed() == 200 * MI
    puppet.cuMemFree_v2(second)
    assert lab.agreed() == 0


def test_a_pool_is_charged_to_its_own_gpu_whatever_the_context_and_stream(lab):
    puppet = lab.start(device=1)
    stream = puppet.cuStreamCreate(OUT, 0)
    puppet.open_context(0)
    puppet.cuMemAllocAsync(OUT, MI, stream)
    puppet.cuMemAllocFromPoolAsync(OUT, 2 * MI, puppet.cuDeviceGetMemPool(OUT, 1), 0)
    chosen = puppet.cuMemPoolCreate(OUT, pool_properties(device=1))
    puppet.cuDeviceSetMemPool(1, chosen)
    puppet.cuMemAllocAsync(OUT, 4 * MI, stream)
    managed = puppet.cuMemGetMemPool(OUT, struct.pack("<II", kinds.ON_DEVICE, 1), kinds.MANAGED)
    puppet.cuMemAllocFromPoolAsync(OUT, 8 * MI, managed, 0)
    assert (lab.agreed(0), lab.agreed(1)) == (0, 15 * MI)


def test_a_managed_pool_with_no_place_is_charged_where_it_is_used(lab):
    puppet = lab.start(device=1)
    pool = puppet.cuMemPoolCreate(OUT, pool_properties(place=0, kind=kinds.MANAGED))
    puppet.cuMemAllocFromPoolAsync(OUT, LIMIT, pool, 0)
    assert is_refused(puppet.cuMemAllocFromPoolAsync, OUT, 1, pool, 0)
    assert lab.charged(1) == LIMIT


@pytest.mark.parametrize("kind", [kinds.stream_ordered, kinds.launched_graph])
def test_growth_that_only_the_drivers_rounding_takes_over_the_limit_is_undone(lab, kind):
    grow_in_chunks(lab)
    puppet = lab.start()
    puppet.allocate(LIMIT - 10 * MI)
    for _ in range(2):
        assert is_refused(kind, puppet, MI)
        assert lab.agreed() == LIMIT - 10 * MI


def test_on_a_busy_stream_it_is_charged_until_it_can_be_undone(lab):
    # The simulated driver under another name, behind one whose streams are never idle.
    inner = lab.folder / "libcudb.so.1"
    simulated = (lab.machine.folder / "lib/libcuda.so.1").read_bytes()
    inner.write_bytes(simulated.replace(b"libcuda.so.1\0", b"libcudb.so.1\0"))
    flags = [*DRIVER, "-Wl,--no-as-needed", inner]
    busy = lab.builds.program("busy_driver", *flags, name="busy/libcuda.so.1")
    grow_in_chunks(lab)
    puppet = lab.start(LD_LIBRARY_PATH=f"{busy.parent}:{lab.folder}")
    keep_everything(puppet, puppet.cuDeviceGetDefaultMemPool(OUT, 0))
    puppet.allocate(LIMIT - 10 * MI)
    for _ in range(2):
        assert is_refused(puppet.cuMemAllocAsync, OUT, MI, 0)
        assert lab.agreed() == LIMIT + 22 * MI
    puppet.cuCtxSynchronize()
    assert lab.agreed() == LIMIT - 10 * MI


def test_a_graph_that_allocates_nothing_runs_even_on_a_full_grant(lab):
    puppet = lab.start()
    puppet.allocate(LIMIT)
    executable = puppet.cuGraphInstantiateWithFlags(OUT, captured(puppet)[0], 0)
    puppet.cuGraphUpload(executable, 0)
    puppet.cuGraphLaunch(executable, 0)
    puppet.cuGraphExecDestroy(executable)


def test_once_the_rounding_has_been_seen_it_is_charged_beforehand(lab):
    grow_in_chunks(lab)
    puppet = lab.start()
    puppet.cuMemAllocAsync(OUT, MI, 0)
    puppet.allocate(LIMIT - 40 * MI)
    puppet.cuMemAllocAsync(OUT, 31 * MI, 0)
    assert is_refused(puppet.cuMemAllocAsync, OUT, 1, 0)
    assert lab.agreed() == lab.machine.peak_bytes(0) == LIMIT - 8 * MI


def test_capturing_charges_nothing_and_is_not_spoilt_by_the_hooks_own_calls(lab):
    puppet = lab.start()
    idle_pool(puppet, 100 * MI)
    stream = puppet.cuStreamCreate(OUT, 1)
    puppet.cuStreamBeginCapture_v2(stream, kinds.GLOBAL)
    puppet.cuMemFreeAsync(puppet.cuMemAllocAsync(OUT, 4 * LIMIT, stream), stream)
    assert puppet.free_and_total()[0] == LIMIT - 100 * MI
    assert is_refused(puppet.cuMemCreate, OUT, 2 * LIMIT, kinds.physical_properties(), 0)
    assert puppet.cuStreamEndCapture(stream, OUT)


def test_undoing_an_allocation_does_not_spoil_another_streams_capture(lab):
    grow_in_chunks(lab)
    puppet = lab.start()
    puppet.allocate(LIMIT - 10 * MI)
    stream, other = (puppet.cuStreamCreate(OUT, 1) for _ in range(2))
    puppet.cuStreamBeginCapture_v2(stream, kinds.GLOBAL)
    assert is_refused(puppet.cuMemAllocAsync, OUT, MI, other)
    assert puppet.cuStreamEndCapture(stream, OUT)


def test_measuring_before_an_allocation_does_not_spoil_a_capture(lab):
    puppet = lab.start()
    idle_pool(puppet, 100 * MI)
    stream = puppet.cuStreamCreate(OUT, 1)
    puppet.cuStreamBeginCapture_v2(stream, kinds.GLOBAL)
    kinds.physical(puppet, LIMIT - 100 * MI)
    assert puppet.cuStreamEndCapture(stream, OUT)


@pytest.mark.parametrize(
    ("steps", "charged"), [((600, 0, 700, 0), 700), ((300, 400, 0, 0), 700), ((600, 600), None)]
)
def test_a_graph_needs_only_what_is_live_at_once(lab, steps, charged):
    puppet = lab.start()
    graph, _ = captured(puppet, *(size * MI for size in steps))
    executable = puppet.cuGraphInstantiateWithFlags(OUT, graph, 0)
    for _ in range(2):
        assert is_refused(puppet.cuGraphLaunch, executable, 0) == (charged is None)
        assert lab.agreed() == lab.machine.peak_bytes(0) == (charged or 0) * MI


def test_a_graph_that_does_not_fit_beside_anothers_live_memory_is_not_launched(lab):
    puppet = lab.start()
    kinds.launched_graph(puppet, 600 * MI)
    assert is_refused(kinds.launched_graph, puppet, 600 * MI)
    assert lab.agreed() == 600 * MI


@pytest.mark.parametrize(
    "update", [("cuGraphExecUpdate", OUT, OUT), ("cuGraphExecUpdate_v2", bytes(24))]
)
def test_an_updated_graph_is_measured_again(lab, update):
    puppet = lab.start()
    executable = puppet.cuGraphInstantiateWithFlags(OUT, captured(puppet, MI, 0)[0], 0)
    puppet.call(update[0], executable, captured(puppet, 2 * LIMIT, 0)[0], *update[1:])
    assert is_refused(puppet.cuGraphLaunch, executable, 0)
    assert lab.machine.peak_bytes(0) == 0


def test_allocations_in_a_child_graph_count(lab):
    puppet = lab.start()
    parent, child = puppet.cuGraphCreate(OUT, 0), captured(puppet, 2 * LIMIT, 0)[0]
    moved_in = struct.pack("<I12xQI228x", 4, child, 1)
    puppet.cuGraphAddNode(OUT, parent, 0, 0, moved_in)
    assert is_refused(puppet.cuGraphLaunch, puppet.cuGraphInstantiateWithFlags(OUT, parent, 0), 0)
    assert lab.machine.peak_bytes(0) == 0
