"""A running process takes up a limit that the agent has raised."""

import os
import select

import pytest

from gpushare.hook.raising import raise_limits
from tests.native.container import Pod
from tests.native.lab import Lab
from tests.native.puppet import GI, MI, OUT, is_refused


@pytest.fixture
def pod(tmp_path, builds):
    with Lab(tmp_path, builds, "release") as lab:
        made = Pod(lab)
        made.inject()
        yield made


def started(pod, container="a", device=0):
    puppet = pod.start(container, user=1000)
    puppet.open_context(device)
    return puppet


def grow(pod, mib, container="a"):
    folder = os.open(pod.limits_file(container).parent, os.O_PATH)
    try:
        assert raise_limits(folder, dict.fromkeys(pod.lab.uuids, mib))
    finally:
        os.close(folder)


def test_a_refused_allocation_succeeds_in_the_same_process_up_to_the_new_limit(pod):
    puppet = started(pod)
    puppet.allocate(600 * MI)
    assert is_refused(puppet.allocate, GI)
    grow(pod, 2048)
    puppet.allocate(GI)
    puppet.allocate(424 * MI)
    assert is_refused(puppet.allocate, 1)
    assert is_refused(puppet.open_context, 1)


def test_allocations_near_the_old_limit_do_not_wait_for_nvml(pod):
    puppet = started(pod)
    puppet.allocate(900 * MI)
    grow(pod, 2048)
    pod.lab.machine.stall_nvml()
    puppet.send("cuMemAlloc_v2", OUT, 64 * MI)
    answered = select.select([puppet.process.stdout], [], [], 10)[0]
    pod.lab.machine.repair_nvml()
    assert answered


def test_every_query_shows_the_new_size_on_each_gpu(pod):
    first, second, third = (started(pod, "b", device=1) for _ in range(3))
    grow(pod, 2048, "b")
    assert first.free_and_total() == (2 * GI, 2 * GI)
    assert second.nvml_memory(1)["total"] == 2 * GI
    assert [third.cuDeviceTotalMem_v2(OUT, device) for device in (0, 1)] == [2 * GI] * 2
    assert started(pod).free_and_total() == (GI, GI)


def test_a_limit_outlasts_a_lower_damaged_or_missing_file(pod):
    puppet = started(pod)
    grow(pod, 2048)
    puppet.allocate(2 * GI)
    for spoil in (pod.inject, lambda: pod.limits_file().write_text("x"), pod.limits_file().unlink):
        spoil()
        assert puppet.free_and_total() == (0, 2 * GI)
        assert is_refused(puppet.allocate, 1)
