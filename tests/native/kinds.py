"""Every way of getting GPU memory. Each takes whole MiB, and returns how to give them back."""

import struct
from functools import partial

from tests.native.puppet import MI, OUT, CudaError

ON_DEVICE, ON_HOST, ON_NUMA_NODE, IN_LOCALITY_DOMAIN = 1, 2, 3, 6
PINNED, MANAGED = 1, 2
FLOAT, HALF, BYTE, BC1 = 0x20, 0x10, 0x01, 0x91
LAYERED, CUBEMAP, SPARSE, DEFERRED = 0x01, 0x04, 0x40, 0x80
RELEASE_THRESHOLD = 4
UPLOAD_FLAG = 2
RELAXED, GLOBAL = 2, 0


def shape(width, height=0, depth=0, form=FLOAT, channels=1, flags=0):
    return struct.pack("<QQQIII4x", width, height, depth, form, channels, flags)


def physical_properties(place=ON_DEVICE, device=0):
    return struct.pack("<IIII16x", PINNED, 0, place, device)


def pool_properties(place=ON_DEVICE, device=0, kind=PINNED):
    return struct.pack("<IIII72x", kind, 0, place, device)


def current_device(puppet):
    return puppet.cuCtxGetDevice(OUT)


def keep_everything(puppet, pool):
    puppet.cuMemPoolSetAttribute(pool, RELEASE_THRESHOLD, b"\xff" * 8)
    return pool


def plain(puppet, size):
    return partial(puppet.cuMemFree_v2, puppet.allocate(size))


def plain_freed_in_stream(puppet, size):
    return partial(puppet.cuMemFreeAsync, puppet.allocate(size), 0)


def managed(puppet, size):
    return partial(puppet.cuMemFree_v2, puppet.cuMemAllocManaged(OUT, size, 1))


def pitched(puppet, size):
    pointer, pitch = puppet.cuMemAllocPitch_v2(OUT, OUT, 1000, size // 1024, 4)
    assert pitch == 1024
    return partial(puppet.cuMemFree_v2, pointer)


def array(puppet, size):
    flat = struct.pack("<QQII", 16384, size // MI * 4, FLOAT, 4)
    return partial(puppet.cuArrayDestroy, puppet.cuArrayCreate_v2(OUT, flat))


def array_3d(puppet, size):
    handle = puppet.cuArray3DCreate_v2(OUT, shape(512, 512, size // MI))
    return partial(puppet.cuArrayDestroy, handle)


def mipmap(puppet, size):
    handle = puppet.cuMipmappedArrayCreate(OUT, shape(512, 512, size // MI, flags=LAYERED), 1)
    return partial(puppet.cuMipmappedArrayDestroy, handle)


def physical(puppet, size):
    handle = puppet.cuMemCreate(OUT, size, physical_properties(device=current_device(puppet)), 0)
    return partial(puppet.cuMemRelease, handle)


def mapped(puppet, size):
    release = physical(puppet, size)
    address = puppet.cuMemAddressReserve(OUT, size, 0, 0, 0)
    puppet.cuMemMap(address, size, 0, release.args[-1], 0)
    release()
    return partial(puppet.cuMemUnmap, address, size)


def _free_in_stream(puppet, pointer, suffix):
    puppet.call(f"cuMemFreeAsync{suffix}", pointer, 0)
    puppet.call(f"cuStreamSynchronize{suffix}", 0)


def stream_ordered(puppet, size, suffix=""):
    pointer = puppet.call(f"cuMemAllocAsync{suffix}", OUT, size, 0)
    return partial(_free_in_stream, puppet, pointer, suffix)


def from_own_pool(puppet, size, suffix=""):
    pool = puppet.cuMemPoolCreate(OUT, pool_properties(device=current_device(puppet)))
    pointer = puppet.call(f"cuMemAllocFromPoolAsync{suffix}", OUT, size, pool, 0)

    def give_back():
        puppet.cuMemPoolDestroy(pool)
        _free_in_stream(puppet, pointer, suffix)

    return give_back


def captured(puppet, *steps, mode=RELAXED):
    """A graph of allocations by size, where 0 frees the latest; and the addresses left live."""
    stream, live = puppet.cuStreamCreate(OUT, 1), []
    puppet.cuStreamBeginCapture_v2(stream, mode)
    for size in steps:
        if size:
            live.append(puppet.cuMemAllocAsync(OUT, size, stream))
        else:
            puppet.cuMemFreeAsync(live.pop(), stream)
    return puppet.cuStreamEndCapture(stream, OUT), live


def _end_graph(puppet, executable, live, device):
    for pointer in live:
        puppet.cuMemFreeAsync(pointer, 0)
    puppet.cuGraphExecDestroy(executable)
    puppet.cuDeviceGraphMemTrim(device)


def launched_graph(puppet, size, suffix="", instantiate=("cuGraphInstantiateWithFlags", 0)):
    graph, live = captured(puppet, size)
    executable = puppet.call(instantiate[0], OUT, graph, *instantiate[1:])
    puppet.call(f"cuGraphLaunch{suffix}", executable, 0)
    return partial(_end_graph, puppet, executable, live, current_device(puppet))


def uploaded_graph(puppet, size, suffix=""):
    executable = puppet.cuGraphInstantiateWithFlags(OUT, captured(puppet, size)[0], 0)
    puppet.call(f"cuGraphUpload{suffix}", executable, 0)
    return partial(_end_graph, puppet, executable, [], current_device(puppet))


def graph_uploaded_at_birth(puppet, size, suffix=""):
    name, graph = f"cuGraphInstantiateWithParams{suffix}", captured(puppet, size)[0]
    code, [handle, parameters] = puppet.raw(name, OUT, graph, struct.pack("<Q24x", UPLOAD_FLAG))
    assert struct.unpack("<Q16xI4x", parameters) == (UPLOAD_FLAG, int(code != 0))
    if code:
        raise CudaError(name, code)
    executable = int.from_bytes(handle, "little")
    return partial(_end_graph, puppet, executable, [], current_device(puppet))


IN_CONTEXT = [plain, plain_freed_in_stream, managed, pitched, array, array_3d, mipmap]
IN_STREAMS = [
    stream_ordered,
    from_own_pool,
    launched_graph,
    uploaded_graph,
    graph_uploaded_at_birth,
]
KINDS = (
    {kind.__name__: kind for kind in [*IN_CONTEXT, physical, mapped, *IN_STREAMS]}
    | {f"{kind.__name__}_ptsz": partial(kind, suffix="_ptsz") for kind in IN_STREAMS}
    | {
        f"graph_of_{name}": partial(launched_graph, instantiate=(name, 0, 0, 0))
        for name in ("cuGraphInstantiate", "cuGraphInstantiate_v2")
    }
)
