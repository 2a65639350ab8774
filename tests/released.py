"""An earlier release, made from git's history, for the test that upgrades from it."""

import os
import subprocess
import tempfile
from pathlib import Path

from gpushare.sandbox import images
from gpushare.sandbox.commands import SandboxError

# The first release differs most. The variable names another.
COMMIT = os.environ.get("GPUSHARE_UPGRADE_FROM", "b4c47224c505957bbe3370b64008cb78ae9dc8d0")
CHECKOUT = Path(__file__).resolve().parents[1]


def unpack(folder: Path) -> Path:
    archive = ["git", "-C", CHECKOUT, "-c", "tar.umask=022", "archive", COMMIT]
    done = subprocess.run(archive, capture_output=True)
    if done.returncode:
        raise SandboxError(
            f"cannot read the release {COMMIT[:7]}; in a shallow clone, run "
            f"`git fetch --unshallow`: {done.stderr.decode().strip()}"
        )
    subprocess.run(["tar", "--extract", "--directory", folder], input=done.stdout, check=True)
    return folder


def image() -> str:
    """Its name in every sandbox that starts from now on. It is built once for a machine."""
    with tempfile.TemporaryDirectory() as scratch:
        return images.ensure_one("gpushare-released", unpack(Path(scratch)), "gpushare")
