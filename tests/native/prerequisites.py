"""Others' software that the hook is tested against. Running this module installs it all."""

from pathlib import Path

from gpushare.sandbox.tools import conda_prefix

DRIVERS = ["575.57.08", "595.45.04"]


def real_driver(version: str) -> Path:
    """The folder of NVIDIA's own libcuda.so.1."""
    return conda_prefix(f"libcuda-{version}", [f"cuda-compat-impl={version}"]) / "cuda-compat"


def cuda_12_runtime() -> Path:
    """The folder of the shared and the static runtime."""
    prefix = conda_prefix("cudart-12.4", ["cuda-cudart=12.4", "cuda-cudart-static=12.4"])
    return next(prefix.glob("targets/*/lib"))


def torch_python() -> Path:
    return conda_prefix("pytorch-2.9", ["python=3.11", "pytorch=2.9=cpu_generic*"]) / "bin/python"


def oldest_glibc() -> Path:
    """The folder of glibc 2.17 and its loader."""
    prefix = conda_prefix("glibc-2.17", ["sysroot_linux-64=2.17"])
    return prefix / "x86_64-conda-linux-gnu/sysroot/lib64"


if __name__ == "__main__":
    for driver in DRIVERS:
        real_driver(driver)
    cuda_12_runtime()
    torch_python()
    oldest_glibc()
