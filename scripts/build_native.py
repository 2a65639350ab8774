"""Compiles the C code into the package, if its source has changed. Warnings are errors.

Usage: build_native.py [hook] [arbiter] [simgpu]
"""

import hashlib
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OUTPUTS = {
    "hook": "gpushare/hook/libgpushare.so",
    "arbiter": "gpushare/hook/gpushare-arbiter",
    "simgpu": "gpushare/sandbox/hardware/lib",
}
ALSO_READS = {"arbiter": ["hook"]}


def build(name: str) -> None:
    source, output = ROOT / "native" / name, ROOT / OUTPUTS[name]
    digest = hashlib.sha256()
    folders = [source.with_name(folder) for folder in (name, *ALSO_READS.get(name, []))]
    for file in sorted(file for folder in folders for file in folder.rglob("*")):
        if file.is_file() and "__pycache__" not in file.parts:
            digest.update(file.name.encode() + file.read_bytes())
    stamp = ROOT / "build" / f"{name}.sha256"
    if output.exists() and stamp.exists() and stamp.read_text() == digest.hexdigest():
        return
    print(f"--> Compiling {source.relative_to(ROOT)}", file=sys.stderr)
    if subprocess.run([sys.executable, source / "build.py", output]).returncode:
        sys.exit(f"cannot compile {source.relative_to(ROOT)}; `make setup` installs the compiler")
    stamp.parent.mkdir(exist_ok=True)
    stamp.write_text(digest.hexdigest())


if __name__ == "__main__":
    for library in sys.argv[1:] or OUTPUTS:
        build(library)
