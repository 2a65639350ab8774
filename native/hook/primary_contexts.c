/* Each GPU's primary context, which the CUDA runtime uses, and the green contexts inside it. */
#include "contexts.h"

static bool primary_is_inactive(CUdevice device)
{
    unsigned flags;
    int active;
    return DRIVER(cuDevicePrimaryCtxGetState)(device, &flags, &active) == CUDA_SUCCESS && !active;
}

void gs_adopt_primary(struct gs_gpu *gpu, CUdevice device)
{
    /* This fails in a profiler's callback from a context that this thread is just starting. */
    if (pthread_mutex_lock(&gpu->context_lock) != 0)
        return;
    if (gpu->context_count == 0 && gs_is_usable(gpu) && !primary_is_inactive(device)) {
        gs_force_charge(gpu, gs_overhead());
        gpu->has_primary = true;
        gs_count_context(gpu);
    }
    pthread_mutex_unlock(&gpu->context_lock);
}

static CUresult begin_retain(CUdevice device, struct gs_gpu **gpu)
{
    GS_TRY(gs_lock_contexts_of(device, gpu));
    CUresult result = (*gpu)->has_primary ? CUDA_SUCCESS : gs_charge_overhead(*gpu);
    return result == CUDA_SUCCESS ? result : gs_unlock_contexts(*gpu, result);
}

static CUresult end_retain(CUresult result, struct gs_gpu *gpu)
{
    if (!gpu->has_primary && result == CUDA_SUCCESS) {
        gpu->has_primary = true;
        gs_count_context(gpu);
    } else if (!gpu->has_primary) {
        gs_release(gpu, gs_overhead());
    }
    return gs_unlock_contexts(gpu, result);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    if (!context)
        return DRIVER(cuDevicePrimaryCtxRetain)(context, device);
    struct gs_gpu *gpu;
    GS_TRY(begin_retain(device, &gpu));
    return end_retain(DRIVER(cuDevicePrimaryCtxRetain)(context, device), gpu);
}

/* The driver counts the references, so it is asked whether that was the last. */
static CUresult end_release(CUresult result, struct gs_gpu *gpu, CUdevice device, bool was_reset)
{
    if (result != CUDA_SUCCESS || !gpu->has_primary)
        return gs_unlock_contexts(gpu, result);
    bool ended = primary_is_inactive(device);
    if (ended || was_reset)
        gs_release_memory_of(gpu, NULL);
    if (ended) {
        gpu->has_primary = false;
        gs_discount_context(gpu);
    }
    return gs_unlock_contexts(gpu, result);
}

#define RELEASE(name, was_reset) \
    CUresult name(CUdevice device) \
    { \
        struct gs_gpu *gpu; \
        GS_TRY(gs_lock_contexts_of(device, &gpu)); \
        return end_release(DRIVER(name)(device), gpu, device, was_reset); \
    }

RELEASE(cuDevicePrimaryCtxRelease, false)
RELEASE(cuDevicePrimaryCtxRelease_v2, false)
RELEASE(cuDevicePrimaryCtxReset, true)
RELEASE(cuDevicePrimaryCtxReset_v2, true)

CUresult cuGreenCtxCreate(CUgreenCtx *green, CUdevResourceDesc resources, CUdevice device,
                          unsigned flags)
{
    if (!green)
        return DRIVER(cuGreenCtxCreate)(green, resources, device, flags);
    struct gs_gpu *gpu;
    GS_TRY(begin_retain(device, &gpu));
    GS_TRY(end_retain(DRIVER(cuGreenCtxCreate)(green, resources, device, flags), gpu));
    gs_put(&gs.green_contexts, (struct gs_record){(uintptr_t)*green, (uint64_t)device, gpu, NULL});
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxDestroy(CUgreenCtx green)
{
    struct gs_record record;
    if (!gs_take(&gs.green_contexts, (uintptr_t)green, &record))
        return DRIVER(cuGreenCtxDestroy)(green);
    pthread_mutex_lock(&record.gpu->context_lock);
    CUresult result = DRIVER(cuGreenCtxDestroy)(green);
    if (result != CUDA_SUCCESS)
        gs_put(&gs.green_contexts, record);
    return end_release(result, record.gpu, (CUdevice)record.bytes, false);
}
