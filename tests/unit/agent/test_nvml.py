"""Through NVIDIA's bindings and the simulated driver, which a fresh process has to load."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from gpushare.sandbox.hardware import Machine, parse_gpus
from gpushare.sandbox.hardware.parts import NVSWITCH

PRELUDE = """
import asyncio, sys, time
from gpushare.agent.devices import nvml_thread
from gpushare.agent.devices.nvml import Nvml
from gpushare.sandbox.hardware import Machine
from gpushare.sandbox.hardware.state import NvmlError
machine = Machine(sys.argv[1])
nvml = Nvml(machine.sysfs)
"""
SCENES = {
    "no samples mean no work, and a driver that gives none means unknown": """
assert [r.time_samples.ratios for r in nvml.survey().readings] == [{}, {}]
machine.fail_nvml_call("nvmlDeviceGetProcessUtilization", index=0)
unknown, quiet = nvml.survey().readings
assert (unknown.time_samples, unknown.fault) == (None, None) and quiet.time_samples.seconds > 0
""",
    "a process whose mean use rounds to nothing has run, and padding has not": """
import pynvml
Sample = pynvml.c_nvmlProcessUtilizationSample_t
pynvml.nvmlDeviceGetProcessUtilization = lambda *_: [Sample(pid=7), Sample()]
assert nvml.survey().readings[0].time_samples.ratios == {7: 0}
""",
    "xids reach only their card": """
nvml.survey()
machine.inject_xid(1, 48)
first, second = nvml.survey().readings
assert (first.xids, first.needs_recovery) == ((), False)
assert (second.xids, second.needs_recovery) == ((48,), True)
assert nvml.survey().readings[1].xids == ()
""",
    "a lost card leaves the other readable, and comes back": """
nvml.survey()
machine.lose(0)
lost, other = nvml.survey().readings
assert "lost" in lost.fault and (other.fault, other.xids) == (None, ())
nvml.reopen()
assert "GPU 0 cannot be opened" in nvml.survey().problems[0]
machine.recover(0)
nvml.reopen()
assert [reading.fault for reading in nvml.survey().readings] == [None, None]
""",
    "a broken library is opened again once it works": """
before = nvml.survey()
machine.break_nvml()
assert nvml.survey().fault and nvml.survey().fault
machine.repair_nvml()
assert nvml.survey() == before
nvml.close()
assert nvml.survey() == before
""",
    "an old driver's missing calls are no fault": """
for call in ("MemoryInfo_v2", "FieldValues", "UtilizationRates", "MigMode", "NvLinkState"):
    machine.fail_nvml_call("nvmlDeviceGet" + call, NvmlError.NOT_SUPPORTED)
machine.fail_nvml_call("nvmlDeviceRegisterEvents")
reading = nvml.survey().readings[0]
assert (reading.fault, reading.needs_recovery, reading.utilization) == (None, None, None)
assert reading.card.gpu.memory_mib == 15984
""",
    "a lost card is looked for until it is back": """
async def watch():
    looker = nvml_thread.Surveyor(nvml)
    await looker.survey()
    machine.lose(0)
    assert (await looker.survey()).readings[0].fault
    assert len((await looker.survey()).readings) == 1
    machine.recover(0)
    while len((await looker.survey()).readings) < 2:
        await asyncio.sleep(0.05)
    await looker.release()
    assert not (await looker.survey()).fault
asyncio.run(asyncio.wait_for(watch(), 60))
""",
    "a call that hangs is reported and not repeated": """
import threading
answer, calls, real = threading.Event(), [], nvml.survey
nvml.survey = lambda: (calls.append(1), answer.wait(), real())[2]
nvml_thread.STALE_SECONDS = nvml_thread._PATIENCE = 0.05
async def watch():
    looker = nvml_thread.Surveyor(nvml)
    faults = [(await looker.survey()).fault for _ in range(2)]
    answer.set()
    assert faults == [nvml_thread.NO_ANSWER] * 2
    while (await looker.survey()).fault:
        pass
    assert len(calls) == 1
asyncio.run(watch())
""",
}


def run(machine, *arguments):
    environment = os.environ | machine.env()
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


@pytest.mark.parametrize("scene", SCENES)
def test_nvml(scene, tmp_path):
    machine = Machine.create(tmp_path, parse_gpus("2x16Gi"))
    status, _, errors = run(machine, "-c", PRELUDE + SCENES[scene], tmp_path)
    assert status == 0, errors


def test_nvlinks_name_peers_directly_and_through_switches(tmp_path):
    links = [(1, 1), (0, 0), (NVSWITCH,) * 3, (NVSWITCH,) * 2, ()]
    gpus = [replace(parse_gpus("1x16Gi")[0], nvlinks=ends) for ends in links]
    machine = Machine.create(tmp_path, gpus)
    program = PRELUDE + "for r in nvml.survey().readings: print(*r.card.gpu.nvlinks)"
    uuids = [gpu.uuid for gpu in machine.gpus]
    lines = run(machine, "-c", program, tmp_path)[1].splitlines()
    peers = [[uuids.index(uuid) for uuid in line.split()] for line in lines]
    assert peers == [[1, 1], [0, 0], [3, 3], [2, 2], []]


def test_probe_shows_memory_less_the_reserve_and_why_a_card_is_left_out(tmp_path):
    machine = Machine.create(tmp_path, parse_gpus("1x15360Mi:Tesla T4,2x80Gi"))
    machine.set_mig(1, True)
    machine.fail_nvml_call("nvmlDeviceGetMemoryInfo", index=2)
    status, out, errors = run(machine, "-m", "gpushare", "probe", "gpu", "-o", "json")
    assert status == 0
    assert [(row["model"], row["memoryMiB"]) for row in json.loads(out)] == [("Tesla T4", 14960)]
    assert "MIG is enabled" in errors
    assert "NVML does not report its memory" in errors

    machine.break_nvml()
    status, out, errors = run(machine, "-m", "gpushare", "probe", "gpu")
    assert (status, out) == (1, "")
    assert "is NVIDIA's driver installed and loaded?" in errors
