#pragma once

#include "budget.h"

/* Charges for a primary context that was started by some way that we do not see. */
void gs_adopt_primary(struct gs_gpu *gpu, CUdevice device);

/* The GPU of the calling thread's context. */
static inline CUresult gs_current_gpu(struct gs_gpu **gpu)
{
    CUdevice device;
    GS_TRY(DRIVER(cuCtxGetDevice)(&device));
    GS_TRY(gs_gpu_of_device(device, gpu));
    if (!GS_LOAD((*gpu)->context_count))
        gs_adopt_primary(*gpu, device);
    return CUDA_SUCCESS;
}
