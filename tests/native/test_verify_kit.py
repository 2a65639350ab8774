"""The unpacked kit, on a Python that sees no packages and with no route to any network."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading

import pytest

from gpushare.sandbox.hardware import Machine, SimDriver, SimGpu
from gpushare.verify.kinds import KINDS
from tests.native.builds import DRIVER, ROOT, output_of, run, tool
from tests.native.puppet import GI, MI

# Asks NVML through the hook, as the real one does.
NVIDIA_SMI = f"""\
#!{sys.executable}
import sys, pynvml
pynvml.nvmlInit()
card = pynvml.nvmlDeviceGetHandleByUUID(sys.argv[2])
memory = pynvml.nvmlDeviceGetMemoryInfo(card, pynvml.nvmlMemory_v2)
print(memory.total >> 20, memory.used >> 20, sep=", ")
"""


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a kit")
    archive = folder / "kit.tar.gz"
    output_of([sys.executable, ROOT / "scripts/build_kit.py", archive])
    assert archive.stat().st_size < 20_000_000
    output_of(["tar", "-xzf", archive, "-C", folder])
    return folder / "gpushare-kit"


@pytest.fixture
def machine(tmp_path):
    return Machine.create(tmp_path / "machine", [SimGpu(16 * GI)] * 2)


def verify(kit, environment, *arguments):
    offline = [tool("unshare", "util-linux"), "--net"]
    command = [*offline, sys.executable, "-I", "-S", kit / "verify", *arguments]
    return run(command, {"PATH": os.devnull} | environment, cwd="/")


def verdicts(done):
    """Each check's result and message."""
    assert "Traceback" not in done.stderr
    rows = [[cell.strip() for cell in line.split("  ") if cell] for line in done.stdout.split("\n")]
    return {row[1]: (row[0], row[2]) for row in rows if len(row) == 3}


def with_result(done, result):
    return {check for check, (found, _) in verdicts(done).items() if found == result}


def test_it_passes_on_the_chosen_card_while_others_use_it_and_takes_little(kit, machine, tmp_path):
    (tmp_path / "nvidia-smi").write_text(NVIDIA_SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)
    finished = threading.Event()

    def others():
        for step in range(1_000_000):
            machine.set_unattributed_bytes(1, step % 7 * 100 * MI)
            if finished.wait(0.003):
                return

    thread = threading.Thread(target=others)
    thread.start()
    try:
        done = verify(kit, machine.env() | {"PATH": str(tmp_path)}, "--gpu", "1")
    finally:
        finished.set()
        thread.join()
    assert done.returncode == 0, done.stdout + done.stderr
    assert with_result(done, "ok") >= {*KINDS, "two processes", "a kill", "nvidia-smi"}
    assert verdicts(done)["JAX"] == ("skipped", "jax is not installed")
    assert (machine.peak_bytes(0), machine.processes(1)) == (0, [])
    assert 0 < machine.peak_bytes(1) < 2.5 * GI


@pytest.mark.parametrize("listed", [True, False], ids=["by-process", "by-card"])
def test_it_fails_on_a_driver_that_takes_more_than_it_is_asked_for(kit, machine, listed):
    machine.set_driver(SimDriver(page_bytes=48 * MI))
    machine.hide_process_memory(0, not listed)
    done = verify(kit, machine.env())
    assert done.returncode == 1
    result, message = verdicts(done)["3D arrays"]
    # Where NVML lists the process, the hook counts the rounding as it goes.
    cause = "the driver takes more than it is asked for" if listed else "memory escapes"
    assert (result, message.partition(":")[0]) == ("fault", cause)
    assert ("NVML's process list" in with_result(done, "ok")) == listed


def test_it_fails_if_the_hook_is_not_loaded_and_still_takes_little(kit, machine, tmp_path):
    broken = shutil.copytree(kit, tmp_path / "kit")
    (broken / "gpushare/hook/libgpushare.so").write_bytes(b"")
    done = verify(broken, machine.env())
    assert done.returncode == 1
    assert with_result(done, "fault") >= {*KINDS, "a context", "the card's size", "two processes"}
    assert machine.peak_bytes(0) < 8 * GI


def test_a_crash_or_a_hang_costs_one_verdict(kit, machine, builds):
    # Under a name of its own, so that the loader takes both.
    content = (machine.folder / "lib/libcuda.so.1").read_bytes()
    content = content.replace(b"libcuda.so.1\0", b"libsimu.so.1\0")
    (machine.folder / "lib/libsimu.so.1").write_bytes(content)
    flags = [*DRIVER, "-Wl,--no-as-needed", machine.folder / "lib/libsimu.so.1"]
    driver = builds.program("faulty_driver", *flags, name="faulty/libcuda.so.1")
    shutil.copy(driver, machine.folder / "lib")
    done = verify(kit, machine.env(), "--timeout", "5")
    found = verdicts(done)
    assert done.returncode == 1
    assert found["managed memory"] == ("fault", "the process died in cuMemAllocManaged (Killed)")
    assert found["pitched memory"] == ("fault", "cuMemAllocPitch_v2 did not return in 5 s")
    assert found["arrays"][1].startswith("it fails without the hook too: cuArrayCreate_v2")
    assert with_result(done, "fault") == {"managed memory", "pitched memory"}
    assert machine.processes(0) == []


@pytest.mark.parametrize(
    ("spoil", "arguments", "message"),
    [
        (lambda machine: shutil.rmtree(machine.folder / "lib"), [], "no NVIDIA GPU"),
        (lambda machine: machine.break_nvml(), ["-o", "json"], "no NVIDIA GPU"),
        (lambda machine: machine.set_mig(0, True), ["--gpu", "0"], "MIG mode"),
        (lambda machine: machine.set_unattributed_bytes(0, 15 * GI), [], "needs 2048Mi free"),
        (lambda machine: None, ["--gpu", "2"], "cannot open GPU '2'"),
        (lambda machine: None, ["--python", "nothing"], "is no program"),
        (lambda machine: None, ["--timeout", "nan"], "--timeout"),
    ],
    ids=["no-driver", "driver-not-loaded", "mig", "full", "no-such-card", "python", "timeout"],
)
def test_with_no_gpu_to_check_it_exits_1_in_one_line(kit, machine, spoil, arguments, message):
    spoil(machine)
    # Should this machine have a real driver, it shows no card.
    hidden = {} if machine.folder.joinpath("lib").exists() else {"CUDA_VISIBLE_DEVICES": ""}
    done = verify(kit, machine.env() | hidden, *arguments)
    assert (done.returncode, done.stdout) == (1, "")
    [line] = done.stderr.splitlines()
    assert message in line


def test_the_record_holds_what_the_driver_did_and_compares_with_the_kits(kit, machine, tmp_path):
    machine.set_driver(SimDriver(module_bytes=6 * MI, pool_chunk_bytes=8 * MI))
    done = verify(kit, machine.env(), "-o", "json")
    record = json.loads(done.stdout)
    facts = record["facts"]
    assert (done.returncode, record["passed"]) == (0, True)
    assert facts["totals"]["nvml"]["totalBytes"] == 16 * GI
    assert facts["kernels"]["smallModuleBytes"] == 6 * MI
    assert facts["rounding"][str(2 * MI + 1)]["oneBytes"] == 4 * MI
    assert facts["primaryContext"]["refundBytes"] == facts["primaryContext"]["costBytes"] > 0
    assert "spoils the capture" in facts["callsDuringCapture"]["cuStreamQuery"]["global"]
    assert facts["callsDuringCapture"]["cuStreamQuery"]["relaxed"] == "allowed"
    entry_points = (ROOT / "native/hook/entry_points.h").read_text()
    called = re.findall(r"X\((\w+)\)", entry_points.split("GS_CALLED_CUDA(X)")[1].split("#")[0])
    # These are tried along with others, or are an older form of one.
    implied = {"cuCtxPopCurrent_v2", "cuThreadExchangeStreamCaptureMode", "cuDeviceGetUuid"}
    assert set(called) - set(facts["callsDuringCapture"]) == implied
    assert facts["callsDuringCapture"]["cuEventRecord"]["global"] == "allowed"
    assert facts["libraries"] == {"unavailable": "torch is not installed"}
    missing = {name for name, fact in facts.items() if "unavailable" in fact}
    assert missing <= {"libraries", "greenContext", "poolReuse", "asyncAllocation"}

    (tmp_path / "mine.json").write_text(done.stdout)
    compared = verify(kit, {}, "--compare", tmp_path / "mine.json", kit / "simgpu.json").stdout
    rows = [line.split() for line in compared.splitlines()]
    assert ["poolSteps.1.reservedBytes", str(8 * MI), str(32 * MI)] in rows
    assert "stackBytes" not in compared


def test_the_installed_command_is_the_same(machine):
    machine.break_nvml()
    command = [sys.executable, "-m", "gpushare", "verify"]
    done = subprocess.run(command, env=machine.env(), cwd=ROOT, capture_output=True, check=False)
    assert done.returncode == 1
    assert done.stderr.startswith(b"gpushare: no NVIDIA GPU")
