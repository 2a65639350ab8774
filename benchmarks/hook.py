"""What the hook costs, on a driver whose calls cost nothing: python benchmarks/hook.py

Needs gcc, and strace to count system calls. Exits 1 if a target is missed.
`--against LIBRARY` also compares with another build of the hook, such as the last release's.
"""

import argparse
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from gpushare.hook.arbiter import ACTIVITY_NAME, EMPTY_GATE, GATE_NAME, Arbiter, TimeTenant
from gpushare.hook.files import COMPUTE_LIBRARY_NAME, EVERY_GPU, format_limits
from gpushare.hook.run import hooked_environment

HERE = Path(__file__).resolve().parent
BUILD = runpy.run_path(str(HERE.parent / "native/hook/build.py"))
FREE_DRIVER = HERE.parent / "tests/native/programs/free_driver.c"
ROUNDS = 31
STARTS = 2000
PATTERNS = [("replace", 1), ("replace", 100_000), ("drain", 100_000)]
TURNS = 15
FREE_DRIVERS_GPU = "GPU-01010101-0101-0101-0101-010101010101"


def compile_c(source: Path, output: Path, *flags: str) -> Path:
    options = ["-std=gnu2x", "-O2", "-Wall", "-Wextra", "-Werror", *BUILD["nvidia_includes"]()]
    subprocess.run(["gcc", *options, source, *flags, "-o", output], check=True)
    return output


def columns(command: list[object], environment: dict[str, str]) -> list[tuple[float, ...]]:
    words = [str(word) for word in command]
    output = subprocess.run(words, env=environment, check=True, stdout=subprocess.PIPE).stdout
    return list(zip(*(map(float, line.split()) for line in output.splitlines()), strict=True))


def report(what: str, details: str, figure: float, target: float) -> bool:
    print(f"{what}: {figure:.2f} (target: at most {target:g})\n    {details}")
    return figure <= target


def time_allocations(
    measure: Path, environment: dict[str, str], pattern: str, live: int, target: int
) -> bool:
    rounds = columns([measure, pattern, ROUNDS, live], environment)
    mutex, without, hooked = map(statistics.median, rounds)
    return report(
        f"mutex pairs added to an allocate-and-free pair, with {live:,} live ({pattern})",
        f"{hooked:.1f} ns with the hook, {without:.1f} ns without; a mutex pair is {mutex:.1f} ns",
        (hooked - without) / mutex,
        target,
    )


def compare(measure: Path, environments: list[dict[str, str]], pattern: str, live: int) -> bool:
    """In turns, and by each one's best round, since a busy machine only ever adds time."""
    turns = [
        [min(columns([measure, pattern, 5, live], each)[2]) for each in environments]
        for _ in range(TURNS)
    ]
    ours, theirs = map(min, zip(*turns, strict=True))
    what = f"a pair against the other build, as a ratio, with {live:,} live ({pattern})"
    return report(what, f"{ours:.1f} ns against {theirs:.1f} ns", ours / theirs, 1.1)


def time_launches(measure: Path, environment: dict[str, str], folder: Path) -> bool:
    """Under the second build and a running arbiter, which watches a container that has a cap."""

    def added(limit_percent: int | None) -> tuple[float, float]:
        tenant = TimeTenant(
            "only", (FREE_DRIVERS_GPU,), folder, ACTIVITY_NAME, GATE_NAME, 50, limit_percent
        )
        with Arbiter() as arbiter:
            arbiter.set_tenants([tenant])
            rounds = columns([measure, "launch", 3 * ROUNDS, 0], environment)
        mutex, without, hooked = map(statistics.median, rounds)
        return hooked - without, mutex

    (alone, mutex), (watched, _) = added(None), added(99)
    details = (
        f"{alone:.1f} ns, or {watched:.0f} ns while watched, besides the driver's own calls; "
        f"a mutex pair is {mutex:.1f} ns"
    )
    return report("mutex pairs added to a lone container's launch", details, alone / mutex, 2)


def count_system_calls(
    measure: Path, environment: dict[str, str], folder: Path, pattern: str, what: str
) -> bool:
    def calls_in(rounds: int) -> int:
        trace = ["strace", "-o", folder / "trace", "-e", "trace=!clock_gettime"]
        columns([*trace, measure, pattern, rounds, 1], environment)
        return len((folder / "trace").read_text().splitlines())

    calls_in(1)  # makes the shared files
    few, many = calls_in(1), calls_in(11)
    details = f"{few} in a run of 100,000, {many} in one of 1,100,000"
    return report(f"system calls in a million more {what}", details, many - few, 0)


def time_starts(measure: Path, hook: Path, folder: Path) -> bool:
    # Like the hook, it needs libc and libdl.
    source, empty = folder / "empty.c", folder / "libempty.so"
    source.write_text(
        "#include <dlfcn.h>\n#include <stdlib.h>\n"
        "__attribute__((used, retain)) void *gs_needed[] = {dlerror, free};\n"
    )
    BUILD["build"](empty, sources=[source])
    without, hooked = map(statistics.median, columns([measure, "starts", STARTS, empty, hook], {}))
    details = f"{hooked / 1000:.0f} us with the hook, {without / 1000:.0f} us with an empty library"
    return report("start of /bin/true, as a ratio", details, hooked / without, 1.1)


def compare_starts(measure: Path, hook: Path, other: Path) -> bool:
    theirs, ours = map(statistics.median, columns([measure, "starts", STARTS, other, hook], {}))
    details = f"{ours / 1000:.0f} us against {theirs / 1000:.0f} us"
    return report("a start against the other build, as a ratio", details, ours / theirs, 1.1)


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--against", type=Path, metavar="LIBRARY")
    other = parser.parse_args().against
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        hook = folder / "libgpushare.so"
        BUILD["build"](hook)
        shared = ["-shared", "-fPIC", "-Wl,-Bsymbolic", "-Wl,-soname,libcuda.so.1"]
        compile_c(FREE_DRIVER, folder / "libcuda.so.1", *shared)
        measure = compile_c(HERE / "hook_measure.c", folder / "measure", "-ldl", "-pthread")
        base = {"PATH": os.environ["PATH"], "LD_LIBRARY_PATH": scratch}
        limits = format_limits({EVERY_GPU: 16384}, 0)
        environment = hooked_environment(base, hook, limits, folder / "account")
        met = [
            time_allocations(measure, environment, "replace", live=1, target=8),
            time_allocations(measure, environment, "replace", live=100_000, target=20),
            time_allocations(measure, environment, "drain", live=100_000, target=20),
            count_system_calls(measure, environment, folder, "replace", "pairs"),
            time_starts(measure, hook, folder),
        ]
        second = folder / COMPUTE_LIBRARY_NAME
        BUILD["build"](second, sources=BUILD["COMPUTE_SOURCES"])
        (folder / GATE_NAME).write_bytes(EMPTY_GATE)
        gated = hooked_environment(base, second, limits, folder / "account")
        met.append(count_system_calls(measure, gated, folder, "launch", "launches"))
        met.append(time_launches(measure, gated, folder))
        if other:
            theirs = hooked_environment(base, other.resolve(), limits, folder / "other")
            met += [compare(measure, [environment, theirs], *each) for each in PATTERNS]
            met.append(compare_starts(measure, hook, other.resolve()))
    print("kernel launch under the first build: programs get the driver's own pointer")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
