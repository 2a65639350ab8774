/* What the simulated driver does not model: one from before CUDA 11.6, which cannot size an array,
 * with 32-bit calls that work, a pitch of its own, and a context that no hooked call started. */
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <string.h>

static unsigned last_handle;

#define GIVES(name, output, ...) \
    CUresult name(output *made, __VA_ARGS__) \
    { \
        return *made = (output)(size_t)++last_handle, CUDA_SUCCESS; \
    }

GIVES(cuMemAlloc, CUdeviceptr_v1, unsigned)
GIVES(cuArrayCreate, CUarray, const CUDA_ARRAY_DESCRIPTOR_v1 *)
GIVES(cuArray3DCreate, CUarray, const CUDA_ARRAY3D_DESCRIPTOR_v1 *)
GIVES(cuArray3DCreate_v2, CUarray, const CUDA_ARRAY3D_DESCRIPTOR *)
GIVES(cuMipmappedArrayCreate, CUmipmappedArray, const CUDA_ARRAY3D_DESCRIPTOR *, unsigned)

CUresult cuCtxGetDevice(CUdevice *device) { return *device = 0, CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = (CUcontext)8, CUDA_SUCCESS; }
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice) { return memset(uuid, 1, 16), CUDA_SUCCESS; }
CUresult cuDeviceTotalMem(unsigned *total, CUdevice) { return *total = -1, CUDA_SUCCESS; }
CUresult cuMemGetInfo(unsigned *free, unsigned *total) { return *free = *total = -1, CUDA_SUCCESS; }
CUresult cuMemFree(CUdeviceptr_v1) { return CUDA_SUCCESS; }
CUresult cuArrayDestroy(CUarray) { return CUDA_ERROR_ARRAY_IS_MAPPED; }

/* Rows are rounded up to 256 times the element size. */
CUresult cuMemAllocPitch(CUdeviceptr_v1 *pointer, unsigned *pitch, unsigned width, unsigned,
                         unsigned element)
{
    unsigned step = 256 * element;
    *pitch = (width + step - 1) / step * step;
    return cuMemAlloc(pointer, 0);
}
