"""The library as a file, and as a guest in programs of every kind."""

import graphlib
import platform
import re
import shutil

import pytest
from elftools.elf.elffile import ELFFile

from tests.native import prerequisites
from tests.native.builds import BUILD, FORMATS, HOOK_SOURCE, SHARED, output_of, run, tool
from tests.native.lab import limited
from tests.native.symbols import compute_names, exports_of, hooked_names

# The grant in MiB, then: allowed, refused, and refused through dlsym.
LIMIT_HOLDS = "1024 0 2 2\n"
both_processors = pytest.mark.parametrize("kind", ["release", "aarch64"])


def zig(target):
    return (*BUILD["ZIG_CC"], "-target", target)


def linked(builds, folder="free", compiler=("gcc",)):
    driver = builds.free_driver(folder, compiler)
    return builds.program("linked", driver, "-ldl", name=f"{folder}/linked", compiler=compiler)


def bystander(builds, folder, compiler, *flags):
    options = {"compiler": compiler}
    libraries = [
        builds.program(
            "neighbour", *SHARED, f"-DPOSITION={n}", "-ldl", name=f"{folder}/lib{n}.so", **options
        )
        for n in (1, 2)
    ]
    flags = ["-Wl,--no-as-needed", *libraries, "-ldl", *flags]
    return builds.program("bystander", *flags, name=f"{folder}/bystander", **options)


def assert_undisturbed(command, hook):
    without, hooked = run(command, {}), run(command, {"LD_PRELOAD": str(hook)})
    assert "next after a library: 2" in without.stdout
    assert (hooked.returncode, hooked.stdout, hooked.stderr) == (0, without.stdout, "")


@both_processors
def test_only_the_hooked_symbols_are_exported(builds, kind):
    assert set(exports_of(builds.hook(kind))) == hooked_names() | {"dlsym"}


def test_only_the_second_build_replaces_launches(builds):
    assert "cuLaunchKernel" in compute_names() - set(exports_of(builds.hook()))
    assert set(exports_of(builds.compute_hook())) == hooked_names() | compute_names() | {"dlsym"}


@both_processors
@pytest.mark.parametrize("build", ["hook", "compute_hook"])
def test_it_needs_only_glibc_2_17_and_runs_nothing_when_loaded(builds, kind, build):
    with getattr(builds, build)(kind).open("rb") as file:
        elf = ELFFile(file)
        tags = list(elf.get_section_by_name(".dynamic").iter_tags())
        needs = elf.get_section_by_name(".gnu.version_r").iter_versions()
        versions = {version.name for _, each in needs for version in each}
    assert {t.needed for t in tags if t.entry.d_tag == "DT_NEEDED"} == {"libc.so.6", "libdl.so.2"}
    assert max([int(n) for n in v.removeprefix("GLIBC_").split(".")] for v in versions) <= [2, 17]
    assert not [t for t in tags if re.match("DT_(PRE)?(INIT|FINI)", t.entry.d_tag)]


def test_the_hooks_files_use_each_other_in_no_circle(tmp_path):
    flags = ["-D_GNU_SOURCE", "-fPIC", *BUILD["nvidia_includes"]()]
    for source in BUILD["SOURCES"]:
        output_of([*BUILD["ZIG_CC"], "-c", *flags, source, "-o", tmp_path / f"{source.stem}.o"])

    def symbols(module, *options):
        return output_of(["nm", "--format=just-symbols", *options, f"{module}.o"], cwd=tmp_path)

    modules = [source.stem for source in BUILD["SOURCES"]]
    home = {name: m for m in modules for name in symbols(m, "-g", "--defined-only").split()}
    uses = {m: {home[name] for name in symbols(m, "-u").split() if name in home} for m in modules}
    for file in HOOK_SOURCE.glob("*.[ch]"):
        included = set(re.findall(r'#include "(\w+)\.h"', file.read_text()))
        uses.setdefault(file.stem, set()).update(included - {file.stem})
    assert "budget" in uses["reserves"]
    graphlib.TopologicalSorter(uses).prepare()


def test_every_version_of_this_systems_dlsym_is_replaced(builds):
    def versions(library):
        return set(re.findall(r" dlsym@+(\S+)", output_of(["nm", "-D", "--defined-only", library])))

    libraries = [output_of(["gcc", f"-print-file-name={n}"]) for n in ("libc.so.6", "libdl.so.2")]
    systems = set().union(*(versions(path.strip()) for path in libraries))
    assert systems
    assert systems <= versions(builds.hook())


def test_a_program_without_cuda_notices_nothing(builds):
    assert_undisturbed([bystander(builds, "glibc", ("gcc",))], builds.hook())


def test_a_program_without_cuda_opens_none_of_our_files(builds, tmp_path):
    preload = f"LD_PRELOAD={builds.hook()}"
    output_of([tool("strace", "strace"), "-o", tmp_path / "trace", "-E", preload, "/bin/true"])
    ours = [line for line in (tmp_path / "trace").read_text().splitlines() if "gpushare" in line]
    assert len(ours) == 1
    assert "libgpushare.so" in ours[0]


@pytest.mark.parametrize("build", ["hook", "compute_hook"])
def test_a_musl_program_starts_even_when_the_library_is_forced_on_it(builds, build):
    compiler = (tool("musl-gcc", "musl-tools"),)
    assert_undisturbed([bystander(builds, "musl", compiler)], getattr(builds, build)())


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_a_sanitized_program_can_use_dlsym_while_it_starts(builds, sanitizer):
    program = bystander(builds, sanitizer, (tool("clang", "clang"),), f"-fsanitize={sanitizer}")
    assert "next after a library: 2" in output_of([program], {"LD_PRELOAD": str(builds.hook())})


def test_an_openmp_program_runs(builds, tmp_path):
    done = run([builds.program("openmp", "-fopenmp")], limited(builds.hook(), tmp_path))
    assert (done.stdout, done.stderr) == ("4 500500\n", "")


def test_torch_imports_and_computes(builds, tmp_path):
    script = "import torch; print(int((torch.ones(300, 300) @ torch.ones(300, 300)).sum()))"
    command = [prerequisites.torch_python(), "-c", script]
    done = run(command, limited(builds.hook(), tmp_path))
    assert done.stdout == f"{300**3}\n", done.stderr
    assert "gpushare:" not in done.stderr


def test_the_limit_holds_for_a_linked_program(builds, tmp_path):
    program = linked(builds)
    environment = limited(builds.hook(), tmp_path, LD_LIBRARY_PATH=program.parent)
    assert output_of([program], environment) == LIMIT_HOLDS


def test_the_limit_holds_on_glibc_2_17(builds, tmp_path):
    assert platform.machine() == "x86_64"
    glibc, compiler = prerequisites.oldest_glibc(), zig("x86_64-linux-gnu.2.17")
    program = linked(builds, "old", compiler)
    loader = [glibc / "ld-linux-x86-64.so.2", "--library-path", f"{glibc}:{program.parent}"]
    assert output_of([*loader, program], limited(builds.hook(), tmp_path)) == LIMIT_HOLDS
    assert_undisturbed([*loader, bystander(builds, "old", compiler)], builds.hook())


def test_the_limit_holds_on_emulated_aarch64(builds, tmp_path):
    compiler = zig("aarch64-linux-gnu.2.17")
    program = linked(builds, "arm", compiler)
    variables = limited(builds.hook("aarch64"), tmp_path, LD_LIBRARY_PATH=program.parent)
    preload = f"LD_PRELOAD={variables.pop('LD_PRELOAD')}"
    qemu = [tool("qemu-aarch64", "qemu-user"), "-L", "/usr/aarch64-linux-gnu"]
    assert output_of([*qemu, "-E", preload, program], variables) == LIMIT_HOLDS
    other = bystander(builds, "arm", compiler)
    assert output_of([*qemu, "-E", preload, other], {}) == output_of([*qemu, other], {})


def test_a_tracer_in_front_of_the_hook_still_sees_its_calls(builds, tmp_path):
    program, tracer = linked(builds), builds.program("tracer", *SHARED, "-ldl")
    variables = {"LD_LIBRARY_PATH": program.parent, "LD_PRELOAD": tracer}
    done = run([program], limited(builds.hook(), tmp_path, **variables))
    assert (done.stdout, done.stderr.count("traced")) == (LIMIT_HOLDS, 2)


def test_two_copies_of_the_hook_charge_once(builds, tmp_path):
    program, copy = linked(builds), shutil.copy(builds.hook(), tmp_path)
    variables = {"LD_LIBRARY_PATH": program.parent, "LD_PRELOAD": copy}
    assert output_of([program], limited(builds.hook(), tmp_path, **variables)) == LIMIT_HOLDS


def test_allocating_and_freeing_make_no_system_call(builds, tmp_path):
    def calls_for(pairs):
        environment = limited(builds.hook(), tmp_path, LD_LIBRARY_PATH=builds.free_driver().parent)
        trace = [tool("strace", "strace"), "-o", tmp_path / "trace"]
        trace += [word for item in environment.items() for word in ("-E", "=".join(item))]
        answer = output_of([*trace, builds.puppet(), "dlsym"], input=f"pairs {pairs}\n")
        assert answer == f"{pairs}\n"
        return len((tmp_path / "trace").read_text().splitlines())

    calls_for(1)  # makes the account
    assert calls_for(100_000) == calls_for(1)


def test_the_limits_parser_survives_fuzzing(builds, tmp_path):
    flags = ["-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all", f"-I{HOOK_SOURCE}"]
    compiler = (tool("clang", "clang"),)
    fuzzer = builds.program("fuzz_limits", HOOK_SOURCE / "limits_file.c", *flags, compiler=compiler)
    for sample in FORMATS.glob("hook-limits-*"):
        shutil.copy(sample, tmp_path)
    done = run([fuzzer, "-seed=1", "-runs=100000", tmp_path], cwd=tmp_path)
    assert (done.returncode, "Done 100000 runs" in done.stderr) == (0, True), done.stderr
