/* Contexts: each is charged an overhead, and takes its allocations with it when it goes.
 *
 * Only those from cuCtxCreate are recorded. Any other is the GPU's primary context, or a green
 * context, which lives inside the primary one. */
#include "allocations.h"
#include "compute.h"
#include "overhead.h"
#include "reserves.h"
#include "unseen.h"
#include "virtual_memory.h"

struct ended {
    struct gs_gpu *gpu;
    CUcontext context; /* NULL for the primary one */
};

static bool release_if_ended(struct gs_record *record, void *argument)
{
    const struct ended *ended = argument;
    bool its = ended->context ? record->owner == ended->context
                              : !gs_table_find(&gs.contexts, (uintptr_t)record->owner);
    if (!its || record->gpu != ended->gpu)
        return false;
    gs_release_locked(record->gpu, record->bytes);
    return true;
}

static bool release_array_if_ended(struct gs_record *record, void *argument)
{
    if (!release_if_ended(record, argument))
        return false;
    gs_drop_tiles(record->key);
    return true;
}

static bool release_managed_if_ended(struct gs_record *record, void *argument)
{
    if (!release_if_ended(record, argument))
        return false;
    gs_count_managed_locked(record->gpu, 0, record->bytes);
    return true;
}

static void count_ending(void)
{
    __atomic_add_fetch(&gs.context_endings, 1, __ATOMIC_ACQ_REL);
}

/* Pools and physical memory belong to no context, and stay. */
static void release_memory_of(struct gs_gpu *gpu, CUcontext context)
{
    struct ended ended = {gpu, context};
    count_ending();
    gs_context_ended(gpu, context);
    gs_lock();
    gs_file_newest();
    gs_table_remove_if(&gs.pointers, release_if_ended, &ended);
    gs_table_remove_if(&gs.managed, release_managed_if_ended, &ended);
    gs_table_remove_if(&gs.context_limits, release_if_ended, &ended);
    gs_table_remove_if(&gs.arrays, release_array_if_ended, &ended);
    gs_unlock();
    gs_settle_reserves(gpu);
}

static CUresult lock_contexts_of(CUdevice device, struct gs_gpu **gpu)
{
    GS_TRY(gs_gpu_of_device(device, gpu));
    gs_open_nvml();
    pthread_mutex_lock(&(*gpu)->context_lock);
    return CUDA_SUCCESS;
}

static CUresult unlock_contexts(struct gs_gpu *gpu, CUresult result)
{
    pthread_mutex_unlock(&gpu->context_lock);
    return result;
}

static CUresult begin_create(CUdevice device, struct gs_gpu **gpu)
{
    GS_TRY(lock_contexts_of(device, gpu));
    CUresult result = gs_charge_overhead(*gpu, device);
    return result == CUDA_SUCCESS ? result : unlock_contexts(*gpu, result);
}

static CUresult end_create(CUresult result, struct gs_gpu *gpu, CUcontext *context)
{
    if (result == CUDA_SUCCESS &&
        !gs_put(&gs.contexts, (struct gs_record){(uintptr_t)*context, 1, gpu, NULL})) {
        DRIVER(cuCtxDestroy_v2)(*context);
        result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    if (result == CUDA_SUCCESS) {
        gs_count_context(gpu);
        gs_context_began(gpu, *context, false);
    } else {
        gs_release(gpu, gpu->overhead);
    }
    return unlock_contexts(gpu, result);
}

#define CREATE(name, ...) \
    if (!context) \
        return DRIVER(name)(context, __VA_ARGS__); \
    struct gs_gpu *gpu; \
    GS_TRY(begin_create(device, &gpu)); \
    return end_create(DRIVER(name)(context, __VA_ARGS__), gpu, context)

CUresult cuCtxCreate(CUcontext *context, unsigned flags, CUdevice device)
{
    CREATE(cuCtxCreate, flags, device);
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device)
{
    CREATE(cuCtxCreate_v2, flags, device);
}

CUresult cuCtxCreate_v3(CUcontext *context, CUexecAffinityParam *affinities, int count,
                        unsigned flags, CUdevice device)
{
    CREATE(cuCtxCreate_v3, affinities, count, flags, device);
}

CUresult cuCtxCreate_v4(CUcontext *context, CUctxCreateParams *parameters, unsigned flags,
                        CUdevice device)
{
    CREATE(cuCtxCreate_v4, parameters, flags, device);
}

/* Adds to a context's usage count, and returns it. */
static uint64_t add_usage(CUcontext context, int change)
{
    gs_lock();
    struct gs_record *record = gs_table_find(&gs.contexts, (uintptr_t)context);
    uint64_t usage = record ? record->bytes += (uint64_t)change : 0;
    gs_unlock();
    return usage;
}

static CUresult destroy(__typeof__(&cuCtxDestroy_v2) call, CUcontext context, bool only_if_unused)
{
    struct gs_record record;
    if (!gs_get(&gs.contexts, (uintptr_t)context, &record))
        return call(context);
    struct gs_gpu *gpu = record.gpu;
    pthread_mutex_lock(&gpu->context_lock);
    count_ending(); /* before other threads could use an event that is just going */
    CUresult result = call(context);
    if (result == CUDA_SUCCESS && (!only_if_unused || add_usage(context, -1) == 0)) {
        release_memory_of(gpu, context);
        /* The driver may have given the handle to a new context on another GPU already. */
        gs_lock();
        struct gs_record *now = gs_table_find(&gs.contexts, (uintptr_t)context);
        if (now && now->gpu == gpu)
            gs_table_take(&gs.contexts, (uintptr_t)context, &record);
        gs_unlock();
        gs_discount_context(gpu);
    }
    return unlock_contexts(gpu, result);
}

CUresult cuCtxDestroy(CUcontext context)
{
    return destroy(DRIVER(cuCtxDestroy), context, false);
}

CUresult cuCtxDestroy_v2(CUcontext context)
{
    return destroy(DRIVER(cuCtxDestroy_v2), context, false);
}

/* Deprecated, but it is how PyCUDA ends its contexts. */
CUresult cuCtxDetach(CUcontext context)
{
    return destroy(DRIVER(cuCtxDetach), context, true);
}

CUresult cuCtxAttach(CUcontext *context, unsigned flags)
{
    GS_TRY(DRIVER(cuCtxAttach)(context, flags));
    add_usage(*context, 1);
    return CUDA_SUCCESS;
}

/* Each GPU's primary context, which the CUDA runtime uses, and the green contexts inside it. */
static CUresult begin_retain(CUdevice device, struct gs_gpu **gpu)
{
    GS_TRY(lock_contexts_of(device, gpu));
    CUresult result = (*gpu)->has_primary ? CUDA_SUCCESS : gs_charge_overhead(*gpu, device);
    return result == CUDA_SUCCESS ? result : unlock_contexts(*gpu, result);
}

/* `primary` is NULL for a green context. */
static CUresult end_retain(CUresult result, struct gs_gpu *gpu, const CUcontext *primary)
{
    if (!gpu->has_primary && result == CUDA_SUCCESS) {
        gpu->has_primary = true;
        gs_count_context(gpu);
    } else if (!gpu->has_primary) {
        gs_release(gpu, gpu->overhead);
    }
    if (result == CUDA_SUCCESS && primary)
        gs_context_began(gpu, *primary, true);
    return unlock_contexts(gpu, result);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    if (!context)
        return DRIVER(cuDevicePrimaryCtxRetain)(context, device);
    struct gs_gpu *gpu;
    GS_TRY(begin_retain(device, &gpu));
    return end_retain(DRIVER(cuDevicePrimaryCtxRetain)(context, device), gpu, context);
}

/* The driver counts the references, so it is asked whether that was the last. */
static CUresult end_release(CUresult result, struct gs_gpu *gpu, CUdevice device, bool was_reset)
{
    if (result != CUDA_SUCCESS || !gpu->has_primary)
        return unlock_contexts(gpu, result);
    bool ended = gs_primary_is_inactive(device);
    if (ended || was_reset)
        release_memory_of(gpu, NULL);
    if (ended) {
        gpu->has_primary = false;
        gs_discount_context(gpu);
    }
    return unlock_contexts(gpu, result);
}

#define RELEASE(name, was_reset) \
    CUresult name(CUdevice device) \
    { \
        struct gs_gpu *gpu; \
        GS_TRY(lock_contexts_of(device, &gpu)); \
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
    GS_TRY(end_retain(DRIVER(cuGreenCtxCreate)(green, resources, device, flags), gpu, NULL));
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
