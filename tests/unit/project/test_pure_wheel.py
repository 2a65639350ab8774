"""The wheel for macOS and Windows, on a Linux from which what they lack is taken away."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[3]
# The pull-request workflow runs the same on the real systems.
USER_TESTS = ["tests/unit/cli/test_commands.py", "tests/unit/cli/test_user_commands.py"]
USER_TESTS += ["tests/unit/fleet/test_code.py", "tests/unit/dashboard/test_serving.py"]
SERVERS_ONLY = {"cryptography", "grpcio", "nvidia-ml-py", "protobuf", "urllib3", "uvloop"}
TAKE_AWAY = """
import os, signal, socket, sys

sys.modules.update(dict.fromkeys({modules}))
for owner, names in (
    (os, "fork forkpty killpg setsid getpgid geteuid O_PATH O_NONBLOCK sched_getaffinity"),
    (signal, "alarm setitimer SIGALRM SIGHUP SIGPIPE SIGUSR1"),
):
    for name in names.split():
        delattr(owner, name)

import gpushare
if not gpushare.__file__.startswith(os.path.dirname(__file__)):
    os._exit(9)
"""


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pure")
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}"]
    subprocess.run(build, cwd=ROOT, env=os.environ | {"GPUSHARE_PURE_WHEEL": "1"}, check=True)
    (wheel,) = folder.glob("*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def needs(site, platform):
    (info,) = site.glob("*.dist-info")
    listed = map(Requirement, importlib.metadata.Distribution.at(info).requires)
    system = {"sys_platform": platform, "extra": ""}
    return {one.name for one in listed if not one.marker or one.marker.evaluate(system)}


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_it_has_nothing_compiled_and_needs_nothing_of_the_servers(unpacked, platform):
    assert not list(unpacked.rglob("*.so*"))
    assert needs(unpacked, "linux") - needs(unpacked, platform) == SERVERS_ONLY


def test_the_user_commands_tests_pass_from_it(unpacked, tmp_path):
    modules = ["fcntl", "grp", "pwd", "resource", "termios"]
    for module, packages in importlib.metadata.packages_distributions().items():
        if SERVERS_ONLY & set(map(canonicalize_name, packages)):
            modules.append(module)
    (unpacked / "sitecustomize.py").write_text(TAKE_AWAY.format(modules=modules))
    for folder in ("tests", "deploy/examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *USER_TESTS],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(unpacked)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
