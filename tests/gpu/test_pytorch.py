"""PyTorch under `gpushare run` on the first GPU, which must have 5Gi free and no other new work."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pynvml
import pytest

from gpushare.model.sizes import DEFAULT_CONTEXT_OVERHEAD_MIB

MI = 1 << 20
LIMIT = 4096 * MI
OVERHEAD = DEFAULT_CONTEXT_OVERHEAD_MIB * MI
# A block that no longer fits, and the allocator's own rounding.
SLACK = 160 * MI
# What a context, its modules and rounding may take beyond the overhead. No agent corrects it here.
UNSEEN = 512 * MI
WORKER = Path(__file__).with_name("torch_worker.py")
ALLOCATORS = {
    "caching": "backend:native",
    "expandable": "expandable_segments:True",
    "cudaMallocAsync": "backend:cudaMallocAsync",
}
each_allocator = pytest.mark.parametrize("allocator", ALLOCATORS)
pytestmark = pytest.mark.timeout(120)


@pytest.fixture
def start(card, torch_python, tmp_path):
    """Starts workers under one `gpushare run`, and gives a function for calling each."""

    def start_workers(allocator="caching", count=1):
        environment = os.environ | {
            "PYTORCH_CUDA_ALLOC_CONF": ALLOCATORS[allocator],
            "CUDA_VISIBLE_DEVICES": pynvml.nvmlDeviceGetUUID(card),
        }
        pipes = [(tmp_path / f"in{n}", tmp_path / f"out{n}") for n in range(count)]
        for pair in pipes:
            for pipe in pair:
                os.mkfifo(pipe)
        script = "".join(f'"$0" "$1" <"{into}" >"{out}" & ' for into, out in pipes) + "wait"
        limited = [
            sys.executable,
            "-m",
            "gpushare",
            "run",
            "--gpu-memory",
            f"{LIMIT // MI}Mi",
            "--",
        ]
        command = [*limited, "sh", "-c", script, torch_python, WORKER]
        stack.enter_context(subprocess.Popen(command, env=environment))
        return [
            caller(stack.enter_context(into.open("w")), stack.enter_context(out.open()))
            for into, out in pipes
        ]

    with contextlib.ExitStack() as stack:
        yield start_workers


def caller(requests, answers):
    def call(name):
        print(name, file=requests, flush=True)
        answer = answers.readline()
        assert answer, f"the worker died in {name}"
        return json.loads(answer)

    return call


def really_used(card):
    return pynvml.nvmlDeviceGetMemoryInfo(card).used


def test_pytorch_sees_the_grant_as_its_card(start):
    [worker] = start()
    sizes = worker("sizes")
    assert sizes["total"] == sizes["card"] == LIMIT
    assert LIMIT - OVERHEAD - SLACK <= sizes["free"] <= LIMIT - OVERHEAD


@each_allocator
def test_it_fills_the_grant_and_no_more_and_recovers(start, card, allocator):
    before = really_used(card)
    [worker] = start(allocator)
    for _ in range(2):
        assert LIMIT - OVERHEAD - SLACK <= worker("fill") <= LIMIT - OVERHEAD
        assert really_used(card) - before <= LIMIT + UNSEEN
        worker("release")
        assert worker("sizes")["free"] >= LIMIT - OVERHEAD - SLACK
    assert worker("compute") == 256


@each_allocator
def test_cuda_graphs_replay_and_count(start, card, allocator):
    before = really_used(card)
    [worker] = start(allocator)
    assert worker("replay_graph") == 12
    assert 0 < worker("fill") <= LIMIT - OVERHEAD - 1024 * MI
    assert really_used(card) - before <= LIMIT + UNSEEN


def test_two_processes_share_the_grant(start):
    first, second = start(count=2)
    for worker in (first, second):
        worker("sizes")
    room = LIMIT - 2 * OVERHEAD
    assert room - SLACK <= first("fill") <= room
    assert second("fill") == 0
    first("release")
    assert room - SLACK <= second("fill") <= room
