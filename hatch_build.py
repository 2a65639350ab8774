"""On Linux, adds the compiled libraries and what the sandbox builds from to the wheel.

Elsewhere, or with GPUSHARE_PURE_WHEEL=1, the wheel is pure Python and installs on any system.
"""

import os
import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LIBRARIES = [
    "gpushare/hook/libgpushare*.so",
    "gpushare/hook/gpushare-arbiter",
    "gpushare/sandbox/hardware/lib/*",
]
SANDBOX_SOURCES = ["Dockerfile", "charts/gpushare", "native/arbiter", "native/hook", "requirements"]


class NativeBuildHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if sys.platform != "linux" or os.environ.get("GPUSHARE_PURE_WHEEL") == "1":
            return
        subprocess.run([sys.executable, Path(self.root, "scripts/build_native.py")], check=True)
        if version == "editable":
            return
        # The libraries do not use Python, and are linked against glibc 2.17.
        build_data["tag"] = f"py3-none-manylinux_2_17_{platform.machine()}"
        build_data["pure_python"] = False
        build_data["artifacts"] += LIBRARIES
        for source in SANDBOX_SOURCES:
            build_data["force_include"][source] = f"gpushare/sandbox/bundled/{source}"
