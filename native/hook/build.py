"""Builds libgpushare.so, with -compute.so and -exec.so beside it, for glibc 2.17 and later.

Needs only the Python packages ziglang, nvidia-cuda-runtime and nvidia-nvml-dev.
"""

import argparse
import importlib.metadata
import platform
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

SOURCES = sorted(Path(__file__).parent.glob("*.c"))
COMPUTE_SOURCES = SOURCES + sorted(Path(__file__).parent.glob("compute/*.c"))
EXEC_SOURCES = [Path(__file__).parent / "exec/keep_preload.c"]
# The first version of dlsym on each processor.
FIRST_GLIBC = {"x86_64": "GLIBC_2.2.5", "aarch64": "GLIBC_2.17"}
ZIG_CC = [sys.executable, "-m", "ziglang", "cc"]


def header_folder(package: str, header: str) -> Path:
    try:
        files = importlib.metadata.files(package) or []
    except importlib.metadata.PackageNotFoundError:
        files = []
    for file in files:
        if file.name == header:
            return Path(str(file.locate())).parent
    sys.exit(f"cannot find {header}: pip install {package}")


def nvidia_includes() -> list[str]:
    folders = [
        header_folder("nvidia-cuda-runtime", "cuda.h"),
        header_folder("nvidia-nvml-dev", "nvml.h"),
    ]
    return [word for folder in folders for word in ("-isystem", str(folder))]


def release_compiler(arch: str) -> list[str]:
    return [*ZIG_CC, "-target", f"{arch}-linux-gnu.2.17", "-O2", "-flto", "-s"]


def build(
    output: Path,
    arch: str = platform.machine(),
    compiler: Sequence[str] = (),
    sources: Sequence[Path] = SOURCES,
) -> None:
    """Tests pass a `compiler` with sanitizers, and the benchmark `sources` that do nothing."""
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
        versions = Path(scratch, "versions.map")
        versions.write_text(f"{FIRST_GLIBC[arch]} {{ local: gs_*; _*; }};\nGLIBC_2.34 {{ }};\n")
        draft = Path(scratch, output.name)
        command = [
            *(compiler or release_compiler(arch)),
            *["-std=c11", "-D_GNU_SOURCE", "-shared", "-fPIC", "-fvisibility=hidden"],
            *["-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Werror"],
            *(["-mcx16"] if arch == "x86_64" else []),
            *(["-DGS_COMPUTE"] if sources == COMPUTE_SOURCES else []),
            *nvidia_includes(),
            *["-Wl,-Bsymbolic", "-Wl,-z,nodelete", f"-Wl,--version-script={versions}"],
            *map(str, sources),
            *["-ldl", "-o", str(draft)],
        ]
        subprocess.run(command, check=True)
        # By rename, because running programs may have the old one mapped.
        draft.replace(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--arch", choices=FIRST_GLIBC, default=platform.machine())
    args = parser.parse_args()
    if args.arch not in FIRST_GLIBC:
        sys.exit(f"the hook supports {' and '.join(FIRST_GLIBC)}, not {args.arch}")
    try:
        build(args.output, args.arch)
        build(args.output.with_name("libgpushare-compute.so"), args.arch, sources=COMPUTE_SOURCES)
        build(args.output.with_name("libgpushare-exec.so"), args.arch, sources=EXEC_SOURCES)
    except subprocess.CalledProcessError:
        sys.exit("the hook did not compile")


if __name__ == "__main__":
    main()
