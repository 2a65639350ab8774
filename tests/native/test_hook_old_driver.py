"""Drivers as old as CUDA 11.0, and the 32-bit variants. See programs/old_driver.c."""

import struct

import pytest

from gpushare.hook.files import EVERY_GPU, format_limits
from tests.native import kinds
from tests.native.builds import DRIVER
from tests.native.kinds import shape
from tests.native.lab import LIMIT
from tests.native.puppet import MI, OUT, code_of, is_refused

OVERHEAD = 100 * MI
ROOM = LIMIT - OVERHEAD


@pytest.fixture
def puppet(lab):
    driver = lab.builds.program("old_driver", *DRIVER, name="before-11.6/libcuda.so.1")
    lab.limits = format_limits({EVERY_GPU: LIMIT // MI}, OVERHEAD // MI)
    return lab.start(device=None, LD_LIBRARY_PATH=str(driver.parent))


def used(puppet):
    free, total = puppet.cuMemGetInfo(OUT, OUT)
    assert total == LIMIT
    return ROOM - free


def test_a_context_that_we_did_not_see_start_is_charged_at_its_first_use(puppet):
    assert is_refused(puppet.cuMemAlloc, OUT, ROOM + 1)
    pointer = puppet.cuMemAlloc(OUT, ROOM)
    assert (used(puppet), puppet.cuDeviceTotalMem(OUT, 0)) == (ROOM, LIMIT)
    puppet.cuMemFree(pointer)
    assert used(puppet) == 0


@pytest.mark.parametrize(
    ("call", "size"),
    [
        (("cuArrayCreate", OUT, struct.pack("<4I", 10, 20, kinds.FLOAT, 2)), 1600),
        (("cuArray3DCreate", OUT, struct.pack("<6I", 10, 20, 3, kinds.HALF, 4, 0)), 4800),
        (("cuArray3DCreate_v2", OUT, shape(10, form=kinds.BYTE)), 10),
        (("cuArray3DCreate_v2", OUT, shape(10, form=0x7777)), 160),
        (("cuMipmappedArrayCreate", OUT, shape(4, 4, 4), 3), 4 * (64 + 8 + 1)),
        (("cuMipmappedArrayCreate", OUT, shape(4, 4, 4, flags=kinds.LAYERED), 3), 4 * 84),
        (("cuMemAllocPitch", OUT, OUT, 200, 10, 1), 2560),
        (("cuMemAllocPitch", OUT, OUT, 200, 10, 8), 20480),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else None,
)
def test_sizes_are_worked_out_where_the_driver_cannot_say(puppet, call, size):
    puppet.call(*call)
    assert used(puppet) == size


def test_what_cannot_fit_is_refused_even_when_its_size_overflows(puppet):
    assert is_refused(puppet.cuArray3DCreate_v2, OUT, shape(1 << 32, 1 << 32, 1 << 32))
    assert is_refused(puppet.cuMemAllocPitch, OUT, OUT, 1, MI, 8)
    assert used(puppet) == 0


def test_memory_that_the_driver_will_not_free_stays_charged(puppet):
    array = puppet.cuArray3DCreate_v2(OUT, shape(100))
    assert code_of(puppet.cuArrayDestroy, array)
    assert used(puppet) == 400


def test_what_the_driver_lacks_is_not_offered(puppet):
    assert puppet.result("cuMemAllocAsync", OUT, MI, 0) == "missing"
