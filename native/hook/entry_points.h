/* Every function of NVIDIA's that the hook replaces or calls. This is the only such list: to hook
 * one more, name it here and define it. */
#pragma once

#ifdef GS_COMPUTE
#include "compute/entry_points.h"
#else
#define GS_COMPUTE_HOOKED(X)
#define GS_COMPUTE_CALLED(X) X(cuEventRecord) /* which the second build replaces */
#endif

#define GS_HOOKED_CUDA(X) \
    X(cuGetProcAddress) X(cuGetProcAddress_v2) \
    /* queries.c */ \
    X(cuMemGetInfo) X(cuMemGetInfo_v2) X(cuDeviceTotalMem) X(cuDeviceTotalMem_v2) \
    /* memory.c */ \
    X(cuMemAlloc) X(cuMemAlloc_v2) X(cuMemAllocPitch) X(cuMemAllocPitch_v2) X(cuMemAllocManaged) \
    X(cuMemFree) X(cuMemFree_v2) X(cuMemFreeAsync) X(cuMemFreeAsync_ptsz) \
    /* contexts.c */ \
    X(cuCtxCreate) X(cuCtxCreate_v2) X(cuCtxCreate_v3) X(cuCtxCreate_v4) \
    X(cuCtxDestroy) X(cuCtxDestroy_v2) X(cuCtxAttach) X(cuCtxDetach) \
    X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) X(cuDevicePrimaryCtxRelease_v2) \
    X(cuDevicePrimaryCtxReset) X(cuDevicePrimaryCtxReset_v2) \
    X(cuGreenCtxCreate) X(cuGreenCtxDestroy) \
    /* context_limits.c */ \
    X(cuCtxSetLimit) \
    /* unseen.c */ \
    X(cuIpcOpenMemHandle) X(cuIpcOpenMemHandle_v2) X(cuIpcCloseMemHandle) \
    X(cuMemPoolImportPointer) \
    /* arrays.c */ \
    X(cuArrayCreate) X(cuArrayCreate_v2) X(cuArray3DCreate) X(cuArray3DCreate_v2) \
    X(cuMipmappedArrayCreate) X(cuArrayDestroy) X(cuMipmappedArrayDestroy) \
    /* virtual_memory.c */ \
    X(cuMemCreate) X(cuMemRelease) X(cuMemRetainAllocationHandle) X(cuMemMap) X(cuMemUnmap) \
    X(cuMemMapArrayAsync) X(cuMemMapArrayAsync_ptsz) \
    /* pools.c */ \
    X(cuMemPoolCreate) X(cuMemPoolDestroy) \
    X(cuDeviceGetDefaultMemPool) X(cuDeviceGetMemPool) \
    X(cuMemGetDefaultMemPool) X(cuMemGetMemPool) \
    X(cuMemAllocAsync) X(cuMemAllocAsync_ptsz) \
    X(cuMemAllocFromPoolAsync) X(cuMemAllocFromPoolAsync_ptsz) \
    /* reserves.c */ \
    X(cuStreamSynchronize) X(cuStreamSynchronize_ptsz) X(cuEventSynchronize) \
    X(cuCtxSynchronize) X(cuCtxSynchronize_v2) X(cuMemPoolTrimTo) X(cuDeviceGraphMemTrim) \
    /* graphs.c */ \
    X(cuGraphInstantiate) X(cuGraphInstantiate_v2) X(cuGraphInstantiateWithFlags) \
    X(cuGraphInstantiateWithParams) X(cuGraphInstantiateWithParams_ptsz) \
    X(cuGraphExecUpdate) X(cuGraphExecUpdate_v2) X(cuGraphExecDestroy) \
    X(cuGraphUpload) X(cuGraphUpload_ptsz) X(cuGraphLaunch) X(cuGraphLaunch_ptsz) \
    GS_COMPUTE_HOOKED(X)

#define GS_CALLED_CUDA(X) \
    X(cuCtxGetCurrent) X(cuCtxGetDevice) X(cuCtxPushCurrent_v2) X(cuCtxPopCurrent_v2) \
    X(cuDeviceGetUuid) X(cuDeviceGetUuid_v2) X(cuDeviceGetAttribute) X(cuDevicePrimaryCtxGetState) \
    X(cuArrayGetMemoryRequirements) X(cuMipmappedArrayGetMemoryRequirements) \
    X(cuStreamGetCtx) X(cuStreamQuery) X(cuStreamIsCapturing) \
    X(cuThreadExchangeStreamCaptureMode) X(cuMemPoolGetAttribute) X(cuDeviceGetGraphMemAttribute) \
    X(cuEventCreate) X(cuEventQuery) X(cuEventDestroy_v2) X(cuStreamWaitEvent) \
    X(cuPointerGetAttribute) \
    X(cuGraphGetNodes) X(cuGraphNodeGetType) X(cuGraphMemAllocNodeGetParams) \
    X(cuGraphMemFreeNodeGetParams) X(cuGraphChildGraphNodeGetGraph) \
    GS_COMPUTE_CALLED(X)

#define GS_HOOKED_NVML(X) \
    X(nvmlDeviceGetMemoryInfo) X(nvmlDeviceGetMemoryInfo_v2) \
    X(nvmlDeviceGetComputeRunningProcesses) X(nvmlDeviceGetComputeRunningProcesses_v2) \
    X(nvmlDeviceGetComputeRunningProcesses_v3) \
    X(nvmlDeviceGetGraphicsRunningProcesses) X(nvmlDeviceGetGraphicsRunningProcesses_v2) \
    X(nvmlDeviceGetGraphicsRunningProcesses_v3) \
    X(nvmlDeviceGetMPSComputeRunningProcesses) X(nvmlDeviceGetMPSComputeRunningProcesses_v2) \
    X(nvmlDeviceGetMPSComputeRunningProcesses_v3)

#define GS_CALLED_NVML(X) X(nvmlDeviceGetUUID) X(nvmlInit_v2) X(nvmlDeviceGetHandleByUUID)
