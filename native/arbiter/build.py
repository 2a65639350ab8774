"""Builds gpushare-arbiter with the hook's compiler, for glibc 2.17 and later."""

import argparse
import platform
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

HERE = Path(__file__).resolve().parent
HOOK = runpy.run_path(str(HERE.parent / "hook/build.py"))
SOURCES = [*sorted(HERE.glob("*.c")), HERE.parent / "hook/limits_file.c"]


def build(output: Path, arch: str = platform.machine(), compiler: Sequence[str] = ()) -> None:
    """Tests pass a `compiler` with sanitizers."""
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
        draft = Path(scratch, output.name)
        command = [
            *(compiler or HOOK["release_compiler"](arch)),
            *["-std=c11", "-D_GNU_SOURCE", "-fPIE", "-pie"],
            *["-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Werror"],
            *map(str, SOURCES),
            *["-o", str(draft)],
        ]
        subprocess.run(command, check=True)
        # By rename, because the old one may be running.
        draft.replace(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--arch", choices=HOOK["FIRST_GLIBC"], default=platform.machine())
    args = parser.parse_args()
    try:
        build(args.output, args.arch)
    except subprocess.CalledProcessError:
        sys.exit("the arbiter did not compile")


if __name__ == "__main__":
    main()
