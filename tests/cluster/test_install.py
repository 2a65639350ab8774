"""The package works when it is installed away from the checkout, which is then gone."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpushare.sandbox import cluster
from tests.cluster.harness_host import HostWatch

CHECKOUT = Path(__file__).resolve().parents[2]
PINS = CHECKOUT / "requirements/dev.txt"
SHOW_TOTAL = """
from cuda.bindings import driver
driver.cuInit(0)
driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
print(driver.cuMemGetInfo()[2] >> 20)
"""


def run(*command, **options) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options)
    return done.stdout


def copy_checkout(target: Path) -> None:
    """As a fresh clone would be, with nothing compiled, but with uncommitted work."""
    listing = run("git", "ls-files", "-z", "-c", "-o", "--exclude-standard", cwd=CHECKOUT)
    for name in listing.split("\0"):
        if (CHECKOUT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, target / name)
    run("git", "init", "--quiet", cwd=target)
    run("git", "add", "--all", cwd=target)
    run("git", "-c", "user.name=test", "-c", "user.email=test@", "commit", "-qm.", cwd=target)


@pytest.fixture(scope="module")
def venv(tmp_path_factory) -> Path:
    """Gets only what gpushare declares. The second install finds the first one's dependencies."""
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", folder)
    return folder


@pytest.fixture(params=["wheel", "git"])
def gpushare(request, venv, tmp_path) -> Path:
    source = tmp_path / "source"
    copy_checkout(source)
    if request.param == "wheel":
        run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=source)
        [package] = tmp_path.glob(f"gpushare-*-py3-none-manylinux_2_17_{os.uname().machine}.whl")
    else:
        package = f"git+file://{source}"
    run(venv / "bin/pip", "uninstall", "--quiet", "--yes", "gpushare")
    run(venv / "bin/pip", "install", "--quiet", "--no-compile", "--constraint", PINS, package)
    shutil.rmtree(source)
    return venv / "bin/gpushare"


def test_an_installed_package_limits_a_command_and_runs_a_sandbox(gpushare, tmp_path):
    host = HostWatch()
    host.env.pop("PYTHONPATH", None)
    away = {"cwd": tmp_path, "env": host.env}
    assert run(gpushare.with_name("kubectl-gpushare"), "--version", **away).startswith("gpushare ")
    try:
        run(gpushare, "sandbox", "up", "--gpus", "3x8Gi", **away)
        node = run(gpushare, "sandbox", "exec", "--", "kubectl", "get", "nodes", "-ojson", **away)
        offered = json.loads(node)["items"][0]["status"]["allocatable"]
        assert 2 * 32 < int(offered["gpushare.io/gpu-memory-blocks"]) <= 3 * 32

        with_gpus = {**host.env, **cluster.attach().machine.env()}
        limited = [gpushare, "run", "--gpu-memory", "1Gi", "--", sys.executable, "-c", SHOW_TOTAL]
        assert run(*limited, cwd=tmp_path, env=with_gpus) == "1024\n"
        assert host.sees_containers()
    finally:
        run(gpushare, "sandbox", "down", **away)
    assert host.traces() == set()
