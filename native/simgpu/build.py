"""Build the simulated libcuda.so.1 and libnvidia-ml.so.1: `python build.py OUTDIR`."""

import argparse
import importlib.metadata
import platform
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
FLAGS = [
    *("-std=gnu11", "-D_GNU_SOURCE", "-O1", "-s", "-fPIC", "-shared", "-fvisibility=hidden"),
    *("-Wall", "-Wextra", "-Werror", "-Wl,-Bsymbolic", "-Wl,-z,nodelete", "-Wl,-z,defs"),
    *("-target", f"{platform.machine()}-linux-gnu.2.17", "-lpthread"),
]


def header(package: str, name: str) -> Path:
    for file in importlib.metadata.files(package) or ():
        if file.name == name:
            return Path(str(file.locate()))
    raise SystemExit(f"the package {package} has no {name}")


def error_list(cuda_header: Path) -> str:
    """Every CUresult, from the header, as lines of an X macro."""
    names = re.findall(r"^\s*(CUDA_SUCCESS|CUDA_ERROR_\w+)\s*=", cuda_header.read_text(), re.M)
    return "".join(f"RESULT({name})\n" for name in names)


def compile_library(output: Path, folder: str, includes: list[Path]) -> int:
    sources = [*sorted(HERE.glob("*.c")), *sorted((HERE / folder).glob("*.c"))]
    command = [sys.executable, "-m", "ziglang", "cc", *FLAGS, f"-Wl,-soname,{output.name}"]
    command += [f"-I{HERE}", *(f"-isystem{include}" for include in includes)]
    return subprocess.run([*command, "-o", output, *sources], check=False).returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("outdir", type=Path)
    outdir = parser.parse_args().outdir
    outdir.mkdir(parents=True, exist_ok=True)
    cuda, nvml = header("nvidia-cuda-runtime", "cuda.h"), header("nvidia-nvml-dev", "nvml.h")
    with tempfile.TemporaryDirectory() as generated, ThreadPoolExecutor() as pool:
        Path(generated, "results.inc").write_text(error_list(cuda))
        cuda_includes = [cuda.parent, Path(generated)]
        builds = [
            pool.submit(compile_library, outdir / "libcuda.so.1", "cuda", cuda_includes),
            pool.submit(compile_library, outdir / "libnvidia-ml.so.1", "nvml", [nvml.parent]),
        ]
        return int(any(build.result() for build in builds))


if __name__ == "__main__":
    sys.exit(main())
