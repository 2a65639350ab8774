"""These tests need a real GPU and PyTorch, so they run only when asked for: make test-gpu"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pynvml
import pytest

HERE = Path(__file__).resolve().parent


def pytest_ignore_collect(config):
    asked = any(Path(arg.split("::")[0]).resolve().is_relative_to(HERE) for arg in config.args)
    return None if asked else True


@pytest.fixture(scope="session")
def card():
    """NVML's handle of the first GPU."""
    try:
        pynvml.nvmlInit()
        return pynvml.nvmlDeviceGetHandleByIndex(0)
    except pynvml.NVMLError as error:
        cause = str(error)
    pytest.fail(f"these tests need an NVIDIA GPU and its driver: {cause}", pytrace=False)


@pytest.fixture(scope="session")
def torch_python(card):
    chosen = os.environ.get("GPUSHARE_TORCH_PYTHON")
    candidates = [chosen] if chosen else [sys.executable, "python3"]
    check = "import torch; assert torch.cuda.is_available()"
    for python in filter(None, map(shutil.which, candidates)):
        if subprocess.run([python, "-c", check], capture_output=True, check=False).returncode == 0:
            return python
    pytest.fail(
        f"PyTorch with CUDA does not work in {' or '.join(candidates)}: "
        "set GPUSHARE_TORCH_PYTHON to a Python in which it does",
        pytrace=False,
    )
