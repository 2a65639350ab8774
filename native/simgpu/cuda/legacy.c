/* The 32-bit calls from before CUDA 3.2. The driver still exports them under the plain names, and
 * they refuse contexts of the 64-bit API, which are all that there are here. */
#include "driver.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
#define REFUSED { ENTER(); return CUDA_ERROR_INVALID_CONTEXT; }

CUresult cuMemGetInfo(unsigned *free_bytes, unsigned *total_bytes) REFUSED
CUresult cuMemAlloc(CUdeviceptr_v1 *address, unsigned size) REFUSED
CUresult cuMemAllocPitch(CUdeviceptr_v1 *address, unsigned *pitch, unsigned width, unsigned height,
                         unsigned element_size) REFUSED
CUresult cuMemFree(CUdeviceptr_v1 address) REFUSED
CUresult cuMemAllocHost(void **memory, unsigned size) REFUSED
CUresult cuArrayCreate(CUarray *array, const CUDA_ARRAY_DESCRIPTOR_v1 *shape) REFUSED
CUresult cuArray3DCreate(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR_v1 *shape) REFUSED

CUresult cuDeviceTotalMem(unsigned *bytes, CUdevice device) {
    size_t total;
    TRY(cuDeviceTotalMem_v2(bytes ? &total : NULL, device));
    *bytes = smaller(total, UINT32_MAX);
    return CUDA_SUCCESS;
}
