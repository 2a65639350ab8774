"""Packs `gpushare verify` and the built hook, to run on a bare Python with no network or compiler.

Usage: build_kit.py ARCHIVE
"""

import importlib
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROGRAM = """\
#!/usr/bin/env python3
import os
import runpy
import sys

if sys.version_info < (3, 11):
    sys.exit("gpushare: verify needs Python 3.11 or later: run it as `python3.11 verify`")
sys.dont_write_bytecode = True
sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)))
runpy.run_module("gpushare.verify", run_name="__main__")
"""


def needed_files() -> list[Path]:
    """The modules that verify imports. Call this before anything else of gpushare is loaded."""
    for entry in ("gpushare.verify.__main__", "gpushare.verify.worker"):
        importlib.import_module(entry)
    modules = [module for name, module in sys.modules.items() if name.startswith("gpushare")]
    files, arbiter = sys.modules["gpushare.hook.files"], sys.modules["gpushare.hook.arbiter"]
    built = map(
        files.library_path, (files.LIBRARY_NAME, files.COMPUTE_LIBRARY_NAME, arbiter.ARBITER_NAME)
    )
    return [*(Path(module.__file__) for module in modules), *built, ROOT / "LICENSE"]


def record_simulated_driver(kit: Path, folder: Path) -> None:
    from gpushare.sandbox.hardware import Machine, parse_gpus

    machine = Machine.create(folder, parse_gpus("1x81559Mi"))
    # An empty PATH keeps a real nvidia-smi away from the simulated driver.
    environment = {"PATH": os.devnull, **machine.env()}
    command = [sys.executable, "-I", "-S", kit / "verify", "-o", "json"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"the kit fails on the simulated driver:\n{done.stderr}")
    (kit / "simgpu.json").write_text(done.stdout)


def without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    entry.mode = 0o755 if entry.mode & 0o100 else 0o644
    return entry


def build(archive: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        kit = Path(folder, "gpushare-kit")
        for file in needed_files():
            target = kit / file.relative_to(ROOT)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, target)
        shutil.copy(ROOT / "docs/tasks/verifying-a-gpu.md", kit / "README.md")
        (kit / "verify").write_text(PROGRAM)
        (kit / "verify").chmod(0o755)
        record_simulated_driver(kit, Path(folder, "machine"))
        archive.parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(archive, "w:gz") as tar:
            tar.add(kit, kit.name, filter=without_owner)
    print(f"{archive}: {archive.stat().st_size // 1024} KiB")


if __name__ == "__main__":
    sys.path.insert(0, str(ROOT))
    build(Path(sys.argv[1]))
