"""Compiles the hook's variants and the programs in programs/, each once in a test run."""

import functools
import runpy
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from gpushare.hook.files import COMPUTE_LIBRARY_NAME, library_path

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(__file__).with_name("programs")
FORMATS = ROOT / "tests/formats"
HOOK_SOURCE = ROOT / "native/hook"
BUILD = runpy.run_path(str(HOOK_SOURCE / "build.py"))

SANITIZERS = {
    "release": [],
    "asan": ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
    "tsan": ["-fsanitize=thread"],
}
SHARED = ("-shared", "-fPIC")
DRIVER = (*SHARED, "-Wl,-Bsymbolic", "-Wl,-soname,libcuda.so.1")


def tool(name: str, package: str) -> str:
    return shutil.which(name) or pytest.fail(f"{name} is missing: install Debian's {package}")


def output_of(command, environment=None, **options) -> str:
    """Of a command that must succeed."""
    done = run(command, environment, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run(command, environment=None, **options) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    return subprocess.run(
        words, env=environment, capture_output=True, text=True, timeout=300, check=False, **options
    )


@dataclass(frozen=True)
class Builds:
    folder: Path

    @functools.cache  # noqa: B019 - there is one for the whole run
    def program(self, source: str, *flags, name: str = "", compiler=("gcc",)) -> Path:
        output = self.folder / (name or source)
        output.parent.mkdir(exist_ok=True)
        warnings = ["-Wall", "-Wextra", "-Werror"]
        options = ["-std=gnu2x", "-D_GNU_SOURCE", "-O1", *warnings, *BUILD["nvidia_includes"]()]
        output_of([*compiler, *options, PROGRAMS / f"{source}.c", *flags, "-o", output])
        return output

    @functools.cache  # noqa: B019
    def hook(self, kind: str = "release") -> Path:
        if kind == "release":
            return library_path()
        output = self.folder / kind / "libgpushare.so"
        if kind == "aarch64":
            BUILD["build"](output, "aarch64")
        else:
            # Clang leaves the sanitizer's runtime to the program, where it may come after the hook.
            BUILD["build"](output, compiler=[tool("clang", "clang"), "-g", *SANITIZERS[kind]])
        return output

    @functools.cache  # noqa: B019
    def compute_hook(self, kind: str = "release") -> Path:
        if kind == "release":
            return library_path(COMPUTE_LIBRARY_NAME)
        output, sources = self.folder / kind / COMPUTE_LIBRARY_NAME, BUILD["COMPUTE_SOURCES"]
        if kind == "aarch64":
            BUILD["build"](output, "aarch64", sources=sources)
        else:
            compiler = [tool("clang", "clang"), "-g", *SANITIZERS[kind]]
            BUILD["build"](output, compiler=compiler, sources=sources)
        return output

    def puppet(self, kind: str = "release", source: str = "puppet") -> Path:
        compiler = ("gcc",) if kind == "release" else (tool("clang", "clang"),)
        flags = ["-rdynamic", "-pthread", "-ldl", *SANITIZERS[kind]]
        return self.program(source, *flags, name=f"{kind}/{source}", compiler=compiler)

    def free_driver(self, folder: str = "free", compiler=("gcc",)) -> Path:
        return self.program(
            "free_driver", *DRIVER, name=f"{folder}/libcuda.so.1", compiler=compiler
        )
