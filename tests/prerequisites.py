"""Installs the programs that tests need beyond the sandbox's. `make test` runs this first."""

import sys

from gpushare.model.errors import GpushareError
from gpushare.sandbox import host, tools
from tests import released

PACKAGES = {
    "chromium": "chromium",
    "clang": "clang",
    "fonts-dejavu-core": "/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf",
    "gcc": "gcc",
    "git": "git",
    "libc6-arm64-cross": "/usr/aarch64-linux-gnu/lib/libc.so.6",
    "libc6-dev": "/usr/include/stdio.h",
    "libclang-rt-dev": "/usr/lib/llvm-*/lib/clang/*/lib/linux/libclang_rt.tsan*",
    "libgomp1": "/usr/lib/*/libgomp.so.1",
    "musl-tools": "musl-gcc",
    "qemu-user": "qemu-aarch64",
    "strace": "strace",
}

if __name__ == "__main__":
    try:
        host.ensure_packages(PACKAGES)
        tools.helm(3)
        tools.prometheus()
        released.image()
    except GpushareError as error:
        sys.exit(f"gpushare: {error}")
