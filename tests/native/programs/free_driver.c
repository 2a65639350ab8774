/* A libcuda.so.1 whose calls cost next to nothing and take no lock, so that only the hook is
 * timed or stepped through. It has one GPU of 1 TiB, and a context that is always current. */
#include <cuda.h>
#include <string.h>

static CUdeviceptr next_address = 0x7f0000000000;

CUresult cuCtxGetDevice(CUdevice *device) { return *device = 0, CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = (CUcontext)8, CUDA_SUCCESS; }
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice) { return memset(uuid, 1, 16), CUDA_SUCCESS; }
CUresult cuMemFree(CUdeviceptr) { return CUDA_SUCCESS; }

/* Addresses never repeat, which is the worst case for the hook's table. */
CUresult cuMemAlloc(CUdeviceptr *pointer, size_t bytes)
{
    *pointer = next_address;
    next_address += bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *free, size_t *total)
{
    *free = *total = (size_t)1 << 40;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, CUstream, void **, void **)
{
    return CUDA_SUCCESS;
}

/* What the hook's second build needs in order to take a context under control. */
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice) { return cuCtxGetCurrent(context); }
CUresult cuCtxPushCurrent(CUcontext) { return CUDA_SUCCESS; }
CUresult cuMemHostRegister(void *, size_t, unsigned) { return CUDA_SUCCESS; }
CUresult cuStreamCreate(CUstream *stream, unsigned) { return *stream = NULL, CUDA_SUCCESS; }
CUresult cuStreamGetId(CUstream, unsigned long long *id) { return *id = 1, CUDA_SUCCESS; }
CUresult cuStreamGetCtx(CUstream, CUcontext *context) { return cuCtxGetCurrent(context); }

CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus *status)
{
    return *status = CU_STREAM_CAPTURE_STATUS_NONE, CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *memory, unsigned)
{
    return *address = (CUdeviceptr)memory, CUDA_SUCCESS;
}

CUresult cuStreamWriteValue32(CUstream, CUdeviceptr word, cuuint32_t value, unsigned)
{
    return *(cuuint32_t *)word = value, CUDA_SUCCESS;
}

/* The way round the hook. */
void *bare_functions[] = {cuMemAlloc, cuMemFree};
void *bare_launch = cuLaunchKernel;
