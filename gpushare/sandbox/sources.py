"""Finds the Dockerfile, the chart and the hook's source, in a checkout or in an installed wheel."""

import shutil
import sys
from pathlib import Path

from gpushare.sandbox.commands import run

_PACKAGE = Path(__file__).resolve().parents[1]
_BUNDLED = _PACKAGE / "sandbox" / "bundled"

ROOT = _BUNDLED if _BUNDLED.is_dir() else _PACKAGE.parent
CHART = ROOT / "charts" / "gpushare"


def refresh_simulated_driver() -> None:
    """In a checkout, compiles it again if its source has changed. A wheel brings it along."""
    if ROOT != _BUNDLED:
        run([sys.executable, ROOT / "scripts/build_native.py", "simgpu"])


def stage_build_context(folder: Path) -> None:
    """Copies what the Dockerfile reads. A checkout and its wheel give the same files."""
    built = ["__pycache__", "*.so", "*.so.*", "gpushare-arbiter", ".*"]
    # The image has no use for the sandbox, so a change here does not rebuild it.
    shutil.copytree(_PACKAGE, folder / "gpushare", ignore=shutil.ignore_patterns(*built, "sandbox"))
    for name in ("native/arbiter", "native/hook"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns(*built))
    (folder / "requirements").mkdir()
    for name in ("Dockerfile", "requirements/compiler.txt", "requirements/image.txt"):
        shutil.copyfile(ROOT / name, folder / name)
    for path in folder.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)
