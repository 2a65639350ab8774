"""How soon the command line answers: help against a bare interpreter, and a context that hangs.

python -m benchmarks.cli
"""

import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PAIRS = 40
MOST_RATIO = 5
MOST_SECONDS = 11
GPUSHARE = [sys.executable, "-m", "gpushare"]


def seconds(command: list[str], prints: str = "", **env: str) -> float:
    began = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | env)
    assert prints in done.stdout and not done.stderr, done
    return time.perf_counter() - began


def start_up() -> bool:
    sides = [sys.executable, "-c", "import json"], [*GPUSHARE, "--help"]
    pairs = [[seconds(side) for side in sides] for _ in range(PAIRS)]
    bare, ours = (statistics.median(times) for times in zip(*pairs, strict=True))
    print(f"gpushare --help: {ours * 1000:.0f} ms; python -c 'import json': {bare * 1000:.0f} ms")
    print(f"  ratio {ours / bare:.2f} (target: at most {MOST_RATIO}), medians of {PAIRS} pairs")
    return ours / bare <= MOST_RATIO


def hanging_context() -> bool:
    with socket.create_server(("127.0.0.1", 0)) as silent, tempfile.TemporaryDirectory() as folder:
        server = f"https://127.0.0.1:{silent.getsockname()[1]}"
        config = {
            "clusters": [{"name": "slow", "cluster": {"server": server}}],
            "users": [{"name": "slow", "user": {"token": "any"}}],
            "contexts": [{"name": "slow", "context": {"cluster": "slow", "user": "slow"}}],
        }
        file = Path(folder, "kubeconfig")
        file.write_text(json.dumps(config))
        took = seconds(
            [*GPUSHARE, "clusters"], "unavailable (slow)", KUBECONFIG=str(file), NO_PROXY="*"
        )
    print(f"gpushare clusters with a context that hangs: {took:.2f} s (target: {MOST_SECONDS})")
    return took <= MOST_SECONDS


if __name__ == "__main__":
    sys.exit(not all([start_up(), hanging_context()]))
