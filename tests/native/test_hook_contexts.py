"""A context costs its overhead, and its end returns what it held."""

import pytest

from tests.native import kinds
from tests.native.lab import LIMIT
from tests.native.puppet import GI, MI, OUT, is_refused

OVERHEAD = 400 * MI
STACK, PRINTF_FIFO, MALLOC_HEAP = 0, 1, 2


@pytest.fixture
def puppet(lab):
    lab.charge_for_contexts(OVERHEAD)
    started = lab.start(device=None)
    started.cuInit(0)
    return started


def fill(puppet):
    for kind in kinds.IN_CONTEXT:
        kind(puppet, 2 * MI)
    return 2 * MI * len(kinds.IN_CONTEXT)


@pytest.mark.parametrize("destroy", ["cuCtxDestroy", "cuCtxDestroy_v2", "cuCtxDetach"])
@pytest.mark.parametrize(
    "create",
    [
        ("cuCtxCreate", OUT, 0, 1),
        ("cuCtxCreate_v2", OUT, 0, 1),
        ("cuCtxCreate_v3", OUT, 0, 0, 0, 1),
        ("cuCtxCreate_v4", OUT, 0, 0, 1),
    ],
    ids=lambda call: call[0],
)
def test_destroying_a_context_returns_its_memory_and_no_others(lab, puppet, create, destroy):
    puppet.open_context(1)
    puppet.allocate(MI)
    context = puppet.call(*create)
    assert lab.agreed(1) == 2 * OVERHEAD + MI
    assert is_refused(puppet.call, *create)
    assert fill(puppet) + 2 * OVERHEAD + MI == lab.agreed(1)
    puppet.call(destroy, context)
    assert lab.agreed(1) == OVERHEAD + MI


@pytest.mark.parametrize("version", ["", "_v2"])
def test_the_primary_context_is_charged_once_and_until_its_last_release(lab, puppet, version):
    puppet.open_context()
    puppet.open_context()
    held = fill(puppet)
    puppet.call(f"cuDevicePrimaryCtxRelease{version}", 0)
    assert lab.agreed() == OVERHEAD + held
    puppet.call(f"cuDevicePrimaryCtxRelease{version}", 0)
    assert lab.agreed() == 0


@pytest.mark.parametrize("version", ["", "_v2"])
def test_a_reset_returns_the_primary_contexts_memory_alone(lab, puppet, version):
    puppet.cuCtxCreate_v2(OUT, 0, 0)
    held = OVERHEAD + fill(puppet)
    puppet.open_context(1)
    fill(puppet)
    puppet.open_context(0)
    fill(puppet)
    kinds.physical(puppet, 2 * MI)
    kinds.stream_ordered(puppet, 2 * MI)
    puppet.call(f"cuDevicePrimaryCtxReset{version}", 0)
    assert (lab.agreed(0), lab.agreed(1)) == (held + 4 * MI, held)
    puppet.open_context(0)
    assert lab.agreed(0) == held + 4 * MI + OVERHEAD


def test_a_context_that_does_not_fit_is_never_made(lab, puppet):
    lab.start().allocate(LIMIT - 2 * OVERHEAD + 1)
    assert is_refused(puppet.open_context)
    assert lab.machine.peak_bytes(0) == LIMIT - OVERHEAD + 1
    assert "a context needs 400Mi" in puppet.stderr()


def test_a_context_that_the_card_refuses_is_not_charged(lab, puppet):
    lab.machine.set_unattributed_bytes(0, 16 * GI)
    assert is_refused(puppet.open_context)
    assert is_refused(puppet.cuCtxCreate_v2, OUT, 0, 0)
    assert lab.charged() == 0


def test_an_attached_context_lasts_until_its_last_detach(lab, puppet):
    context = puppet.cuCtxCreate_v2(OUT, 0, 0)
    puppet.cuCtxAttach(OUT, 0)
    puppet.cuCtxDetach(context)
    assert lab.agreed() == OVERHEAD
    puppet.cuCtxDetach(context)
    assert lab.agreed() == 0


def test_a_green_context_holds_the_primary_one(lab, puppet):
    first, second = (puppet.cuGreenCtxCreate(OUT, 0, 0, 1) for _ in range(2))
    puppet.cuCtxSetCurrent(puppet.cuCtxFromGreenCtx(OUT, second))
    held = fill(puppet)
    puppet.cuGreenCtxDestroy(first)
    assert lab.agreed() == OVERHEAD + held
    puppet.cuGreenCtxDestroy(second)
    assert lab.agreed() == 0


@pytest.mark.parametrize(
    ("limit", "fits", "too_large"),
    [(MALLOC_HEAP, 500 * MI, GI), (PRINTF_FIFO, 500 * MI, GI), (STACK, 2048, 65536)],
    ids=["heap", "printf", "stack"],
)
def test_raising_a_contexts_limits_is_charged(lab, puppet, limit, fits, too_large):
    context = puppet.cuCtxCreate_v2(OUT, 0, 0)
    default = puppet.cuCtxGetLimit(OUT, limit)
    puppet.cuCtxSetLimit(limit, fits)
    raised = lab.agreed()
    assert raised > OVERHEAD + 100 * MI
    assert is_refused(puppet.cuCtxSetLimit, limit, too_large)
    puppet.cuCtxSetLimit(limit, fits)
    assert lab.agreed() == raised
    puppet.cuCtxSetLimit(limit, default)
    assert lab.agreed() == OVERHEAD
    puppet.cuCtxSetLimit(limit, fits)
    puppet.cuCtxDestroy_v2(context)
    assert lab.agreed() == 0
