"""What the hook says that it replaces, and what libraries really export."""

import functools
import re

from tests.native.builds import HOOK_SOURCE, output_of


def hooked_names() -> set[str]:
    lists = (HOOK_SOURCE / "entry_points.h").read_text().split("#define ")
    hooked = "".join(text for text in lists if text.startswith("GS_HOOKED"))
    return set(re.findall(r"\bX\((\w+)\)", hooked))


def compute_names() -> set[str]:
    """Those that only the second build replaces."""
    hooked = (HOOK_SOURCE / "compute/entry_points.h").read_text().split("#define ")[1]
    return set(re.findall(r"\bX\((\w+)\)", hooked))


@functools.cache
def exports_of(library) -> dict[str, int]:
    """Offsets by name."""
    rows = map(str.split, output_of(["nm", "-D", "--defined-only", library]).splitlines())
    return {name.split("@")[0]: int(offset, 16) for offset, kind, name in rows if kind != "A"}


def base_name(name: str) -> str:
    return re.sub(r"(_v\d+)?(_pt[sd][sz])?$", "", name)
