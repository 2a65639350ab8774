"""NVIDIA's own libcuda and CUDA runtime. With no GPU they cannot allocate, but lookups work."""

import re
from collections import defaultdict

import pytest

from tests.native import prerequisites
from tests.native.builds import BUILD, output_of, tool
from tests.native.lab import limited
from tests.native.symbols import base_name, compute_names, exports_of, hooked_names

MIGHT_ALLOCATE = re.compile(
    "Alloc|Create|Instantiate|Import|Open|Load|Map|Retain|Register|Reserve|Upload|Bind|Restore"
    "|SetLimit|Prefetch|Clone|AddNode|Launch|Init"
)
NOT_HOOKED = {
    "host memory": "MemAllocHost MemHostAlloc MemHostRegister Link.*",
    "addresses, with no memory behind them": "MemAddressReserve",
    "memory that its exporter is charged for": "IpcOpen.* MemImportFromShareableHandle "
    "MemPoolImport.* ImportExternal.* ExternalMemoryGetMapped.*",
    "memory of OpenGL, EGL or VDPAU, which is not CUDA's": "GL.* Graphics.* EGL.* VDPAU.*",
    "binds memory that is charged already": "Multicast.* TensorMap.* TexObjectCreate "
    "SurfObjectCreate TexRef.* MemPrefetch.* MemDiscardAndPrefetch.*",
    "charged when the graph is uploaded or launched": "GraphAddMemAllocNode GraphAddNode "
    "GraphCreate GraphClone GraphConditionalHandleCreate",
    "of a size that only the driver knows, so it is measured by NVML": "Init Module.*Load.* "
    "LibraryLoad.* FuncLoad Launch.* StreamCreate.* GreenCtxStreamCreate EventCreate.*",
    "takes back what a checkpoint held, which stayed charged": "CheckpointProcess.*",
    "allocates nothing on the GPU": "MemGetAllocation.* GraphMemAllocNodeGetParams FuncIsLoaded "
    "GraphNodeFindInClone .*UserObject.* .*Register.*(Callback|Notification) ProfilerInitialize "
    "ModuleGetLoadingMode dbg.*",
}


@pytest.fixture(params=prerequisites.DRIVERS)
def driver(request):
    return prerequisites.real_driver(request.param) / "libcuda.so.1"


def hooked_in(driver):
    return hooked_names() & set(exports_of(driver))


def test_every_variant_of_a_hooked_function_is_hooked(driver):
    families = {base_name(name) for name in hooked_names()}
    assert {n for n in exports_of(driver) if base_name(n) in families} == hooked_in(driver)


def test_every_export_that_might_allocate_is_hooked_or_listed_with_a_reason(driver):
    listed = re.compile("cu(" + "|".join(" ".join(NOT_HOOKED.values()).split()) + ")")
    others = {base_name(name) for name in set(exports_of(driver)) - hooked_names()}
    suspects = {name for name in others if MIGHT_ALLOCATE.search(name)}
    assert len(suspects) > 50
    assert {name for name in suspects if not listed.fullmatch(name)} == set()


def test_the_second_build_replaces_every_way_to_launch_a_kernel(driver):
    launches = {name for name in exports_of(driver) if re.match("cu(Graph)?Launch", name)}
    left = {base_name(name) for name in launches - hooked_names() - compute_names()}
    # The first runs on the host, and the second is a collective, which is never held.
    assert left == {"cuLaunchHostFunc", "cuLaunchCooperativeKernelMultiDevice"}
    assert compute_names() <= set(exports_of(driver))


@pytest.mark.parametrize("second_build", [False, True])
def test_every_lookup_gives_the_drivers_pointer_or_that_variants_wrapper(
    driver, builds, tmp_path, second_build
):
    hook = builds.compute_hook() if second_build else builds.hook()
    replaced = hooked_in(driver) | (compute_names() if second_build else set())
    exports = exports_of(driver)
    names = "\n".join(sorted({*exports, *map(base_name, exports), "cuNoSuchFunction"}))

    def answers(environment):
        lines = output_of([builds.program("lookups", "-ldl")], environment, input=names)
        rows = map(str.split, lines.splitlines())
        return {question: (file, int(offset)) for question, file, offset in rows}

    bare = answers({"LD_LIBRARY_PATH": str(driver.parent)})
    hooked = answers(limited(hook, tmp_path, LD_LIBRARY_PATH=driver.parent))

    wrapper_of = {
        (driver.name, exports[name]): (hook.name, exports_of(hook)[name]) for name in replaced
    }
    assert hooked == {question: wrapper_of.get(found, found) for question, found in bare.items()}

    found_for = defaultdict(set)
    for question, found in hooked.items():
        found_for[question.split("/")[0]].add(found[0])
    for family in {base_name(name) for name in hooked_in(driver)}:
        assert found_for[family] - {"none"} == {hook.name}, family
    assert found_for["cuLaunchKernel"] - {"none"} == {hook.name if second_build else driver.name}


@pytest.mark.parametrize("linking", ["static", "shared"])
@pytest.mark.parametrize(
    ("major", "version"), [(12, "575.57.08"), (12, "595.45.04"), (13, "595.45.04")]
)
def test_nvidias_runtime_receives_the_wrappers(builds, tmp_path, major, version, linking):
    if major == 12:
        folder = prerequisites.cuda_12_runtime()
    else:
        folder = BUILD["header_folder"]("nvidia-cuda-runtime", "libcudart_static.a")
    runtime = folder / ("libcudart_static.a" if linking == "static" else f"libcudart.so.{major}")
    flags = [runtime, "-ldl", "-lrt", "-pthread", f"-Wl,-rpath,{folder}"]
    program = builds.program("runtime_user", *flags, name=f"runtime-{major}-{linking}")
    driver = prerequisites.real_driver(version)
    environment = limited(builds.hook(), tmp_path, LD_LIBRARY_PATH=driver)

    # With root's powers, the driver would make /dev/nvidiactl and try to load its kernel module.
    powerless = [tool("unshare", "util-linux"), "--user"]
    lines = output_of([*powerless, program, "libcudart" * (linking == "shared")], environment)

    kept = {tuple(line.split()) for line in lines.splitlines()}
    wrapped = {name for name, file in kept if file == "libgpushare.so"}
    direct = {name for name, file in kept if file == "libcuda.so.1"}
    assert wrapped >= {"cuMemAlloc_v2", "cuMemAllocAsync_ptsz", "cuMemGetInfo_v2", "cuGraphLaunch"}
    assert "cuDevicePrimaryCtxRetain" in wrapped
    assert "cuLaunchKernel" in direct
    assert not direct & hooked_names()

    environment = limited(builds.compute_hook(), tmp_path, LD_LIBRARY_PATH=driver)
    lines = output_of([*powerless, program, "libcudart" * (linking == "shared")], environment)
    files = dict(line.split() for line in lines.splitlines())
    for name in ("cuLaunchKernel", "cuLaunchKernel_ptsz", "cuLaunchKernelEx", "cuEventRecord"):
        assert files[name] == builds.compute_hook().name
    assert not {name for name in compute_names() if f"{name} libcuda.so.1" in lines.splitlines()}
