"""Single checks of `verify`. The frameworks' steps go as far as they can with no GPU."""

import contextlib
import sys

import pytest

from gpushare.sandbox.hardware import Machine, SimDriver, SimGpu
from gpushare.verify.bench import Bench
from gpushare.verify.card import identify
from gpushare.verify.checks import all_checks, run_check
from gpushare.verify.time_checks import TIME_CHECKS
from tests.native.builds import ROOT, output_of
from tests.native.prerequisites import torch_python
from tests.native.puppet import GI, MI

# NVIDIA's runtime cannot allocate on the simulated driver, so this one calls the driver itself.
CUPY = """
import types, numpy
from cuda.bindings import driver

__version__ = "0"
ones = numpy.ones
driver.cuInit(0)
driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
runtime = types.SimpleNamespace(
    memGetInfo=lambda: driver.cuMemGetInfo()[1:],
    getDeviceProperties=lambda device: {"totalGlobalMem": driver.cuDeviceTotalMem(device)[1]},
)
cuda = types.SimpleNamespace(runtime=runtime)

class OutOfMemoryError(MemoryError):
    pass

def zeros(size, dtype):
    if driver.cuMemAlloc(size)[0]:
        raise OutOfMemoryError

def get_default_memory_pool():
    return types.SimpleNamespace(free_all_blocks=lambda: None)
"""


@pytest.fixture
def check(tmp_path, monkeypatch):
    machine = Machine.create(tmp_path / "machine", [SimGpu(16 * GI)])
    for name, value in (machine.env() | {"PYTHONPATH": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)

    def run_named(name, python=sys.executable, **driver):
        machine.set_driver(SimDriver(**driver))
        with contextlib.closing(Bench(identify(None, 60), 60, str(python))) as bench:
            [named] = (one for one in (*all_checks(), *TIME_CHECKS) if one.name == name)
            return run_check(bench, named)

    return run_named


@pytest.mark.parametrize(("mib", "result"), [(470, "ok"), (700, "warning"), (1500, "fault")])
def test_a_context_that_takes_more_than_its_charge_is_reported(check, mib, result):
    verdict = check("a context", context_bytes=mib * MI)
    assert (verdict.result, verdict.readings["nvmlBytes"]) == (result, mib * MI)


def test_a_framework_is_filled_until_it_is_refused_and_compared_with_nvml(check, tmp_path):
    (tmp_path / "cupy.py").write_text(CUPY)
    verdict = check("CuPy")
    readings = verdict.readings
    assert verdict.result == "ok", verdict.message
    assert set(readings["shownBytes"].values()) == {readings["limitBytes"]}
    assert GI < readings["takenBytes"] < readings["nvmlBytes"] <= readings["limitBytes"]


def test_time_is_measured_as_divided(check):
    """The margins are for a loaded machine. With no control the figures are 49, 49 and 99."""
    larger, smaller = check("time: shares of 75 and 25").readings["percent"]
    assert larger > 1.3 * smaller > 0
    assert 5 < check("time: a cap of 30").readings["percent"][0] < 60
    assert check("time: marks").readings["lateSeconds"] >= 0


def test_time_is_not_measured_beside_another_process(check):
    with contextlib.closing(Bench(identify(None, 60), 60, sys.executable)) as other, other.probe():
        other.start_metered()
        verdict = check("time: a cap of 30")
    assert (verdict.result, verdict.message) == ("skipped", "it needs a card that nobody else uses")


def test_pytorch_for_cpu_in_another_python_is_skipped_with_the_reason(check):
    verdict = check("PyTorch", torch_python())
    assert (verdict.result, verdict.message) == ("skipped", "this PyTorch is built without CUDA")


def test_pytorchs_steps_run_on_the_cpu():
    script = """
import torch
from gpushare.verify import frameworks
steps = frameworks._Torch(torch)
steps.device = "cpu"
for library in ("torch", "cuBLAS", "cuDNN", "cuFFT", "cuSOLVER", "cuSPARSE"):
    steps.use_library(library)
print(steps.compute(), steps.fill(frameworks.BLOCK))
"""
    printed = output_of([torch_python(), "-B", "-c", script], cwd=ROOT)
    assert printed == f"256.0 ({64 << 20}, False)\n"
