"""The parts of cuda.h and nvml.h that we use. A test compiles all of it against those headers."""

import ctypes
from ctypes import c_char, c_int, c_size_t, c_ubyte, c_uint, c_uint64
from enum import IntEnum
from typing import Any

# An address that pickle can carry between processes.
_Pointer = c_uint64


class Constant(IntEnum):
    CUDA_ERROR_OUT_OF_MEMORY = 2
    CUDA_ERROR_NOT_READY = 600
    CUDA_ERROR_NOT_SUPPORTED = 801
    CU_AD_FORMAT_FLOAT = 0x20
    CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16
    CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR = 39
    CU_DEV_RESOURCE_TYPE_SM = 1
    CU_EVENT_DISABLE_TIMING = 2
    CU_GET_PROC_ADDRESS_LEGACY_STREAM = 1
    CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM = 2
    CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT = 2
    CU_GREEN_CTX_DEFAULT_STREAM = 1
    CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS = 1
    CU_LIMIT_STACK_SIZE = 0
    CU_LIMIT_PRINTF_FIFO_SIZE = 1
    CU_LIMIT_MALLOC_HEAP_SIZE = 2
    CU_MEMHOSTREGISTER_DEVICEMAP = 2
    CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT = 5
    CU_MEM_ACCESS_FLAGS_PROT_READWRITE = 3
    CU_MEM_ALLOCATION_TYPE_PINNED = 1
    CU_MEM_ATTACH_GLOBAL = 1
    CU_MEM_LOCATION_TYPE_DEVICE = 1
    CU_POINTER_ATTRIBUTE_RANGE_SIZE = 12
    CU_STREAM_CAPTURE_MODE_GLOBAL = 0
    CU_STREAM_CAPTURE_MODE_RELAXED = 2
    CU_STREAM_NON_BLOCKING = 1
    CUDA_ARRAY3D_LAYERED = 1
    CUDA_ARRAY3D_DEFERRED_MAPPING = 0x80
    NVML_COMPUTEMODE_DEFAULT = 0
    NVML_DEVICE_MIG_ENABLE = 1
    NVML_ERROR_NOT_SUPPORTED = 3
    nvmlMemory_v2 = 0x02000028


class Location(ctypes.Structure):
    _fields_ = (("type", c_int), ("id", c_int))


class AllocationProperties(ctypes.Structure):
    _fields_ = (
        ("type", c_int),
        ("requestedHandleTypes", c_int),
        ("location", Location),
        ("_rest", c_uint64 * 2),
    )


class PoolProperties(ctypes.Structure):
    _fields_ = (
        ("allocType", c_int),
        ("handleTypes", c_int),
        ("location", Location),
        ("_rest", c_uint64 * 9),
    )


class Access(ctypes.Structure):
    _fields_ = (("location", Location), ("flags", c_int))


class FlatArrayShape(ctypes.Structure):
    _fields_ = (
        ("Width", c_size_t),
        ("Height", c_size_t),
        ("Format", c_int),
        ("NumChannels", c_uint),
    )


class ArrayShape(ctypes.Structure):
    _fields_ = (
        ("Width", c_size_t),
        ("Height", c_size_t),
        ("Depth", c_size_t),
        ("Format", c_int),
        ("NumChannels", c_uint),
        ("Flags", c_uint),
    )


class ArrayNeeds(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("_rest", c_uint64 * 3))


class AllocationNode(ctypes.Structure):
    _fields_ = (("_all", c_uint64 * 15),)


class DeviceResource(ctypes.Structure):
    _fields_ = (("_all", c_uint64 * 18),)


class IpcHandle(ctypes.Structure):
    _fields_ = (("reserved", c_ubyte * 64),)


class Uuid(ctypes.Structure):
    _fields_ = (("bytes", c_ubyte * 16),)


class Memory(ctypes.Structure):
    _fields_ = (("total", c_uint64), ("free", c_uint64), ("used", c_uint64))


class MemoryV2(ctypes.Structure):
    _fields_ = (
        ("version", c_uint),
        ("total", c_uint64),
        ("reserved", c_uint64),
        ("free", c_uint64),
        ("used", c_uint64),
    )


class ProcessInfo(ctypes.Structure):
    _fields_ = (("pid", c_uint), ("usedGpuMemory", c_uint64), ("_rest", c_uint * 2))


_ENUMS = """CUdevice CUdevice_attribute CUdevResourceType CUgraphMem_attribute CUgraphNodeType
    CUlimit CUmemPool_attribute CUpointer_attribute CUstreamCaptureMode CUstreamCaptureStatus
    nvmlComputeMode_t"""
_HANDLES = """CUarray CUcontext CUdevResourceDesc CUevent CUfunction CUgraph CUgraphExec CUgraphNode
    CUgreenCtx CUmemoryPool CUmipmappedArray CUmodule CUstream nvmlDevice_t"""

TYPES: dict[str, Any] = {
    **dict.fromkeys(_ENUMS.split(), c_int),
    **dict.fromkeys(_HANDLES.split(), _Pointer),
    "char": c_char,
    "int": c_int,
    "size_t": c_size_t,
    "unsigned": c_uint,
    "unsigned char": c_ubyte,
    "unsigned long long": c_uint64,
    "cuuint32_t": c_uint,
    "cuuint64_t": c_uint64,
    # Every attribute that we ask for is 64 bits wide.
    "void": c_uint64,
    "void*": _Pointer,
    "CUdeviceptr": c_uint64,
    "CUmemGenericAllocationHandle": c_uint64,
    "CUDA_ARRAY_DESCRIPTOR": FlatArrayShape,
    "CUDA_ARRAY3D_DESCRIPTOR": ArrayShape,
    "CUDA_ARRAY_MEMORY_REQUIREMENTS": ArrayNeeds,
    "CUDA_MEM_ALLOC_NODE_PARAMS": AllocationNode,
    "CUdevResource": DeviceResource,
    "CUipcMemHandle": IpcHandle,
    "CUmemAccessDesc": Access,
    "CUmemAllocationProp": AllocationProperties,
    "CUmemLocation": Location,
    "CUmemPoolProps": PoolProperties,
    "CUuuid": Uuid,
    "nvmlMemory_t": Memory,
    "nvmlMemory_v2_t": MemoryV2,
    "nvmlProcessInfo_t": ProcessInfo,
}

# A word before a type makes it a pointer: `in` is read, `out` is returned, and `inout` is both.
# For `array`, the caller gives a length and gets that many. `const char*` takes bytes.
SIGNATURES = {
    "cuArray3DCreate_v2": "out CUarray, in CUDA_ARRAY3D_DESCRIPTOR",
    "cuArrayCreate_v2": "out CUarray, in CUDA_ARRAY_DESCRIPTOR",
    "cuArrayDestroy": "CUarray",
    "cuArrayGetMemoryRequirements": "out CUDA_ARRAY_MEMORY_REQUIREMENTS, CUarray, CUdevice",
    "cuCtxCreate_v2": "out CUcontext, unsigned, CUdevice",
    "cuCtxDestroy_v2": "CUcontext",
    "cuCtxFromGreenCtx": "out CUcontext, CUgreenCtx",
    "cuCtxGetCurrent": "out CUcontext",
    "cuCtxGetDevice": "out CUdevice",
    "cuCtxGetLimit": "out size_t, CUlimit",
    "cuCtxPopCurrent_v2": "out CUcontext",
    "cuCtxPushCurrent_v2": "CUcontext",
    "cuCtxSetCurrent": "CUcontext",
    "cuCtxSetLimit": "CUlimit, size_t",
    "cuCtxSynchronize": "",
    "cuDevResourceGenerateDesc": "out CUdevResourceDesc, inout CUdevResource, unsigned",
    "cuDevSmResourceSplitByCount": "out CUdevResource, inout unsigned, in CUdevResource, "
    "out CUdevResource, unsigned, unsigned",
    "cuDeviceGetAttribute": "out int, CUdevice_attribute, CUdevice",
    "cuDeviceGetDevResource": "CUdevice, out CUdevResource, CUdevResourceType",
    "cuDeviceGetGraphMemAttribute": "CUdevice, CUgraphMem_attribute, out void",
    "cuDeviceGetMemPool": "out CUmemoryPool, CUdevice",
    "cuDeviceGetUuid": "out CUuuid, CUdevice",
    "cuDeviceGetUuid_v2": "out CUuuid, CUdevice",
    "cuDeviceGraphMemTrim": "CUdevice",
    "cuDevicePrimaryCtxGetState": "CUdevice, out unsigned, out int",
    "cuDevicePrimaryCtxRelease_v2": "CUdevice",
    "cuDevicePrimaryCtxRetain": "out CUcontext, CUdevice",
    "cuDeviceTotalMem_v2": "out size_t, CUdevice",
    "cuDriverGetVersion": "out int",
    "cuEventCreate": "out CUevent, unsigned",
    "cuEventDestroy_v2": "CUevent",
    "cuEventQuery": "CUevent",
    "cuEventRecord": "CUevent, CUstream",
    "cuGetProcAddress": "const char*, out void*, int, cuuint64_t",
    "cuGraphAddChildGraphNode": "out CUgraphNode, CUgraph, in CUgraphNode, size_t, CUgraph",
    "cuGraphAddMemFreeNode": "out CUgraphNode, CUgraph, in CUgraphNode, size_t, CUdeviceptr",
    "cuGraphChildGraphNodeGetGraph": "CUgraphNode, out CUgraph",
    "cuGraphCreate": "out CUgraph, unsigned",
    "cuGraphDestroy": "CUgraph",
    "cuGraphExecDestroy": "CUgraphExec",
    "cuGraphGetNodes": "CUgraph, array CUgraphNode, inout size_t",
    "cuGraphInstantiateWithFlags": "out CUgraphExec, CUgraph, unsigned long long",
    "cuGraphLaunch": "CUgraphExec, CUstream",
    "cuGraphMemAllocNodeGetParams": "CUgraphNode, out CUDA_MEM_ALLOC_NODE_PARAMS",
    "cuGraphMemFreeNodeGetParams": "CUgraphNode, out CUdeviceptr",
    "cuGraphNodeGetType": "CUgraphNode, out CUgraphNodeType",
    "cuGraphUpload": "CUgraphExec, CUstream",
    "cuGreenCtxCreate": "out CUgreenCtx, CUdevResourceDesc, CUdevice, unsigned",
    "cuGreenCtxDestroy": "CUgreenCtx",
    "cuInit": "unsigned",
    "cuIpcCloseMemHandle": "CUdeviceptr",
    "cuIpcGetMemHandle": "out CUipcMemHandle, CUdeviceptr",
    "cuIpcOpenMemHandle_v2": "out CUdeviceptr, CUipcMemHandle, unsigned",
    "cuLaunchKernel": "CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, "
    "unsigned, CUstream, void**, void**",
    "cuMemAddressFree": "CUdeviceptr, size_t",
    "cuMemAddressReserve": "out CUdeviceptr, size_t, size_t, CUdeviceptr, unsigned long long",
    "cuMemAllocAsync": "out CUdeviceptr, size_t, CUstream",
    "cuMemAllocFromPoolAsync": "out CUdeviceptr, size_t, CUmemoryPool, CUstream",
    "cuMemAllocHost_v2": "out void*, size_t",
    "cuMemAllocManaged": "out CUdeviceptr, size_t, unsigned",
    "cuMemAllocPitch_v2": "out CUdeviceptr, out size_t, size_t, size_t, unsigned",
    "cuMemAlloc_v2": "out CUdeviceptr, size_t",
    "cuMemCreate": "out CUmemGenericAllocationHandle, size_t, in CUmemAllocationProp, "
    "unsigned long long",
    "cuMemFreeAsync": "CUdeviceptr, CUstream",
    "cuMemFree_v2": "CUdeviceptr",
    "cuMemGetInfo_v2": "out size_t, out size_t",
    "cuMemHostGetDevicePointer_v2": "out CUdeviceptr, void*, unsigned",
    "cuMemHostRegister_v2": "void*, size_t, unsigned",
    "cuMemHostUnregister": "void*",
    "cuMemMap": "CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long",
    "cuMemPoolCreate": "out CUmemoryPool, in CUmemPoolProps",
    "cuMemPoolDestroy": "CUmemoryPool",
    "cuMemPoolGetAttribute": "CUmemoryPool, CUmemPool_attribute, out void",
    "cuMemPoolTrimTo": "CUmemoryPool, size_t",
    "cuMemRelease": "CUmemGenericAllocationHandle",
    "cuMemSetAccess": "CUdeviceptr, size_t, in CUmemAccessDesc, size_t",
    "cuMemUnmap": "CUdeviceptr, size_t",
    "cuMemsetD8_v2": "CUdeviceptr, unsigned char, size_t",
    "cuMipmappedArrayCreate": "out CUmipmappedArray, in CUDA_ARRAY3D_DESCRIPTOR, unsigned",
    "cuMipmappedArrayDestroy": "CUmipmappedArray",
    "cuMipmappedArrayGetMemoryRequirements": "out CUDA_ARRAY_MEMORY_REQUIREMENTS, "
    "CUmipmappedArray, CUdevice",
    "cuModuleGetFunction": "out CUfunction, CUmodule, const char*",
    "cuModuleLoadData": "out CUmodule, const void*",
    "cuPointerGetAttribute": "out void, CUpointer_attribute, CUdeviceptr",
    "cuStreamBeginCapture_v2": "CUstream, CUstreamCaptureMode",
    "cuStreamCreate": "out CUstream, unsigned",
    "cuStreamDestroy_v2": "CUstream",
    "cuStreamEndCapture": "CUstream, out CUgraph",
    "cuStreamGetCtx": "CUstream, out CUcontext",
    "cuStreamIsCapturing": "CUstream, out CUstreamCaptureStatus",
    "cuStreamQuery": "CUstream",
    "cuStreamSynchronize": "CUstream",
    "cuStreamWaitEvent": "CUstream, CUevent, unsigned",
    "cuStreamWriteValue32_v2": "CUstream, CUdeviceptr, cuuint32_t, unsigned",
    "cuThreadExchangeStreamCaptureMode": "inout CUstreamCaptureMode",
    "nvmlDeviceGetComputeMode": "nvmlDevice_t, out nvmlComputeMode_t",
    "nvmlDeviceGetComputeRunningProcesses_v3": "nvmlDevice_t, inout unsigned, "
    "array nvmlProcessInfo_t",
    "nvmlDeviceGetHandleByIndex_v2": "unsigned, out nvmlDevice_t",
    "nvmlDeviceGetHandleByUUID": "const char*, out nvmlDevice_t",
    "nvmlDeviceGetMemoryInfo": "nvmlDevice_t, out nvmlMemory_t",
    "nvmlDeviceGetMemoryInfo_v2": "nvmlDevice_t, inout nvmlMemory_v2_t",
    "nvmlDeviceGetMigMode": "nvmlDevice_t, out unsigned, out unsigned",
    "nvmlDeviceGetName": "nvmlDevice_t, array char, unsigned",
    "nvmlDeviceGetUUID": "nvmlDevice_t, array char, unsigned",
    "nvmlInit_v2": "",
    "nvmlSystemGetDriverVersion": "array char, unsigned",
}


def parameters_of(function: str) -> list[tuple[str, str]]:
    """Each as its direction, which is empty for a plain value, and its C type."""
    parameters = []
    for text in filter(None, SIGNATURES[function].split(", ")):
        word, _, rest = text.partition(" ")
        parameters.append((word, rest) if word in ("in", "out", "inout", "array") else ("", text))
    return parameters
