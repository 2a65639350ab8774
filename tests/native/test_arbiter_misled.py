"""The reader and the policy in virtual time, beside `activity` files that mislead for good."""

import pytest

from tests.native.builds import ROOT, output_of
from tests.native.virtual_card import CRITICAL, MEASURED, NORMAL


@pytest.fixture(scope="module")
def percent_open(builds):
    folder = ROOT / "native/arbiter"
    sources = [folder / f"{name}.c" for name in ("signs", "charge", "policy")]
    program = builds.program("misleading_tenants", *sources, f"-I{folder}", "-lm")
    return lambda *tenants: [float(line) for line in output_of([program, *tenants]).split()]


def tenant(manner, share, limit=1, role=NORMAL):
    return f"{role},{share},{limit},{manner}"


def test_one_stuck_stream_does_not_cost_a_container_all_its_turns(percent_open):
    assert percent_open(tenant("stuck", 0.3, limit=0.3)) == pytest.approx([30], abs=2)
    shared = percent_open(tenant("stuck", 0.3), tenant("working", 0.7))
    assert shared == pytest.approx([30, 70], abs=2)


@pytest.mark.parametrize("role", [NORMAL, CRITICAL])
@pytest.mark.parametrize("busy_role", [NORMAL, MEASURED])
def test_a_holder_that_shows_no_work_gives_way_beside_one_that_never_stops(
    percent_open, role, busy_role
):
    honest, *_ = percent_open(
        tenant("working", 0.4),
        tenant("asking", 0.2, role=role),
        tenant("running", 0.2, role=busy_role),
    )
    assert honest == pytest.approx(100 * 0.4 / 0.6, abs=2)
