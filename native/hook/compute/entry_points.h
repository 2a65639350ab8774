/* What the second build adds to ../entry_points.h. */
#pragma once

#define GS_COMPUTE_HOOKED(X) \
    X(cuLaunchKernel) X(cuLaunchKernel_ptsz) X(cuLaunchKernelEx) X(cuLaunchKernelEx_ptsz) \
    X(cuLaunchCooperativeKernel) X(cuLaunchCooperativeKernel_ptsz) \
    X(cuLaunch) X(cuLaunchGrid) X(cuLaunchGridAsync) \
    X(cuEventRecord) X(cuEventRecord_ptsz) \
    X(cuEventRecordWithFlags) X(cuEventRecordWithFlags_ptsz) \
    X(cuMemcpy) X(cuMemcpy_ptds) X(cuMemcpyAsync) X(cuMemcpyAsync_ptsz) \
    X(cuMemcpyDtoH_v2) X(cuMemcpyDtoH_v2_ptds) X(cuMemcpyDtoHAsync_v2) X(cuMemcpyDtoHAsync_v2_ptsz)

#define GS_COMPUTE_CALLED(X) \
    X(cuMemHostRegister_v2) X(cuMemHostGetDevicePointer_v2) X(cuStreamWriteValue32_v2) \
    X(cuStreamCreate) X(cuStreamDestroy_v2) X(cuStreamGetId)

/* The headers spell the per-thread variants only through macros. */
#define GS_TWIN(name, suffix) __attribute__((visibility("default"))) __typeof__(name) name##suffix;
GS_TWIN(cuLaunchKernel, _ptsz)
GS_TWIN(cuLaunchKernelEx, _ptsz)
GS_TWIN(cuLaunchCooperativeKernel, _ptsz)
GS_TWIN(cuEventRecord, _ptsz)
GS_TWIN(cuEventRecordWithFlags, _ptsz)
GS_TWIN(cuMemcpy, _ptds)
GS_TWIN(cuMemcpyAsync, _ptsz)
GS_TWIN(cuMemcpyDtoH_v2, _ptds)
GS_TWIN(cuMemcpyDtoHAsync_v2, _ptsz)
