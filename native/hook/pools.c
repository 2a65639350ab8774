/* Stream-ordered allocation. A pool is charged for what it holds, not for what it has handed out.
 * Older drivers cannot say where a pool is, so that is noted whenever a program is given one. */
#include "pools.h"

#include "overhead.h"
#include "pending_frees.h"
#include "reserves.h"

/* Where a pool's memory is, if not on a device of that number. */
enum { ON_HOST = -1, WHERE_FIRST_USED = -2 };

static void note_pool(CUmemoryPool pool, CUdevice place, bool managed)
{
    gs_put(&gs.pools,
           (struct gs_record){(uintptr_t)pool, (uint64_t)place, NULL, managed ? pool : NULL});
}

static bool is_managed(CUmemoryPool pool)
{
    struct gs_record record;
    return gs_get(&gs.pools, (uintptr_t)pool, &record) && record.owner;
}

static CUdevice place_of_pool(CUmemoryPool pool)
{
    struct gs_record record;
    return gs_get(&gs.pools, (uintptr_t)pool, &record) ? (CUdevice)record.bytes : WHERE_FIRST_USED;
}

/* Managed memory can move to a GPU, wherever it prefers to be. */
static CUdevice place_of(const CUmemLocation *location, CUmemAllocationType type)
{
    CUdevice device = gs_device_at(location);
    if (device >= 0)
        return device;
    return type == CU_MEM_ALLOCATION_TYPE_MANAGED ? WHERE_FIRST_USED : ON_HOST;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
    GS_TRY(DRIVER(cuMemPoolCreate)(pool, properties));
    CUmemAllocationType type = properties->allocType;
    note_pool(*pool, place_of(&properties->location, type), type == CU_MEM_ALLOCATION_TYPE_MANAGED);
    return CUDA_SUCCESS;
}

#define GET_BY_DEVICE(name) \
    CUresult name(CUmemoryPool *pool, CUdevice device) \
    { \
        GS_TRY(DRIVER(name)(pool, device)); \
        note_pool(*pool, device, is_managed(*pool)); \
        return CUDA_SUCCESS; \
    }

GET_BY_DEVICE(cuDeviceGetDefaultMemPool)
GET_BY_DEVICE(cuDeviceGetMemPool)

#define GET_BY_LOCATION(name) \
    CUresult name(CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type) \
    { \
        GS_TRY(DRIVER(name)(pool, location, type)); \
        CUdevice place = place_of(location, type); \
        note_pool(*pool, place == WHERE_FIRST_USED ? place_of_pool(*pool) : place, \
                  type == CU_MEM_ALLOCATION_TYPE_MANAGED); \
        return CUDA_SUCCESS; \
    }

GET_BY_LOCATION(cuMemGetDefaultMemPool)
GET_BY_LOCATION(cuMemGetMemPool)

/* A pool outlives this call while it has allocations, but can no longer be asked what it holds. */
CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    struct gs_gpu *gpu;
    CUdevice device = place_of_pool(pool);
    if (device < 0 || gs_gpu_of_device(device, &gpu) != CUDA_SUCCESS)
        return DRIVER(cuMemPoolDestroy)(pool);
    pthread_mutex_lock(&gpu->reserve_lock);
    struct gs_reserve *reserve = gs_reserve_of(gpu, device, pool);
    if (reserve && reserve->live)
        gs_trim(reserve);
    CUresult result = DRIVER(cuMemPoolDestroy)(pool);
    if (reserve && result == CUDA_SUCCESS)
        reserve->destroyed = true;
    pthread_mutex_unlock(&gpu->reserve_lock);
    gs_settle_reserves(gpu);
    return result;
}

/* A stream need not belong to the current context. */
static CUresult device_of_stream(CUstream stream, CUdevice *device)
{
    CUcontext its, current;
    GS_TRY(DRIVER(cuStreamGetCtx)(stream, &its));
    GS_TRY(DRIVER(cuCtxGetCurrent)(&current));
    if (its == current)
        return DRIVER(cuCtxGetDevice)(device);
    GS_TRY(DRIVER(cuCtxPushCurrent_v2)(its));
    CUresult result = DRIVER(cuCtxGetDevice)(device);
    DRIVER(cuCtxPopCurrent_v2)(&its);
    return result;
}

struct request {
    CUdeviceptr *pointer;
    size_t bytes;
    CUmemoryPool pool; /* NULL: the current pool of the stream's device */
    CUstream stream;
};

static CUresult ask_driver(const struct request *request)
{
    if (!request->pool)
        return DRIVER(cuMemAllocAsync)(request->pointer, request->bytes, request->stream);
    return DRIVER(cuMemAllocFromPoolAsync)(request->pointer, request->bytes, request->pool,
                                           request->stream);
}

/* A pool can let go of memory only once the host has seen its free complete. A busy stream is not
 * waited for, since it may itself be waiting for this thread. */
static void undo(const struct request *request)
{
    DRIVER(cuMemFreeAsync)(*request->pointer, request->stream);
    *request->pointer = 0;
    CUstreamCaptureMode mode = gs_relax_capture();
    if (DRIVER(cuStreamQuery)(request->stream) == CUDA_SUCCESS)
        DRIVER(cuStreamSynchronize)(request->stream);
    gs_restore_capture(mode);
}

static void reuse_pending_frees_if_short(struct gs_reserve *reserve, const struct request *request)
{
    if (reserve->charged <= reserve->live ||
        gs_surely_fits(reserve->gpu, gs_plus(request->bytes, GS_LARGEST_STEP)))
        return;
    int allowed = 0;
    CUstreamCaptureMode mode = gs_relax_capture();
    DRIVER(cuMemPoolGetAttribute)(reserve->pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES,
                                  &allowed);
    if (allowed)
        gs_wait_for_frees(reserve->gpu, request->stream ?: CU_STREAM_LEGACY);
    gs_restore_capture(mode);
}

static CUresult refuse(const struct gs_reserve *reserve, uint64_t bytes, const char *what)
{
    const char *advice = reserve->managed ? GS_MANAGED_ADVICE : "";
    return gs_refuse_with_advice(reserve->gpu, bytes, what, advice);
}

static CUresult allocate_from(struct gs_reserve *reserve, const struct request *request)
{
    if (!reserve->charged)
        reserve->managed = is_managed(reserve->pool);
    if (!gs_begin_growth(reserve, gs_plus(reserve->live, request->bytes)))
        return refuse(reserve, request->bytes, "this allocation");
    reuse_pending_frees_if_short(reserve, request);
    GS_TRY(ask_driver(request));
    struct gs_record record = {*request->pointer, request->bytes, reserve->gpu, reserve};
    bool fits = gs_end_growth(reserve);
    /* A card of the grant's size would have served this one, and to refuse it would give nothing
     * back any sooner. It stands, and the pool is overdrawn until the frees are done. */
    if ((fits || gs_grew_for_unordered_frees(reserve)) && gs_put(&gs.pooled, record)) {
        reserve->live += request->bytes;
        if (!fits)
            gs_take_back_growth(reserve);
        return CUDA_SUCCESS;
    }
    undo(request);
    gs_take_back_growth(reserve);
    return refuse(reserve, request->bytes, "this allocation, before the pool's rounding,");
}

/* A handle that we have not seen may be no pool at all. */
static CUresult check_pool(CUmemoryPool pool)
{
    cuuint64_t unused;
    CUstreamCaptureMode mode = gs_relax_capture();
    CUresult result =
        DRIVER(cuMemPoolGetAttribute)(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &unused);
    gs_restore_capture(mode);
    return result;
}

static CUresult allocate(struct request request)
{
    /* While capturing, this only adds a node, which is charged when its graph is launched. */
    if (!request.pointer || !request.bytes || gs_is_capturing(request.stream))
        return ask_driver(&request);
    CUmemoryPool pool = request.pool;
    CUdevice device = pool ? place_of_pool(pool) : WHERE_FIRST_USED;
    if (device == ON_HOST)
        return ask_driver(&request);
    if (device == WHERE_FIRST_USED) {
        if (pool)
            GS_TRY(check_pool(pool));
        GS_TRY(device_of_stream(request.stream, &device));
        if (!pool)
            GS_TRY(DRIVER(cuDeviceGetMemPool)(&pool, device));
        note_pool(pool, device, is_managed(pool));
    }
    struct gs_gpu *gpu;
    GS_TRY(gs_gpu_of_device(device, &gpu));
    pthread_mutex_lock(&gpu->reserve_lock);
    struct gs_reserve *reserve = gs_reserve_of(gpu, device, pool);
    CUresult result = reserve ? allocate_from(reserve, &request) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result != CUDA_SUCCESS)
        gs_settle_reserves(gpu);
    pthread_mutex_unlock(&gpu->reserve_lock);
    return result;
}

CUresult cuMemAllocAsync(CUdeviceptr *pointer, size_t bytes, CUstream stream)
{
    return allocate((struct request){pointer, bytes, NULL, stream});
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *pointer, size_t bytes, CUstream stream)
{
    return allocate((struct request){pointer, bytes, NULL, gs_per_thread(stream)});
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *pointer, size_t bytes, CUmemoryPool pool,
                                 CUstream stream)
{
    if (!pool)
        return DRIVER(cuMemAllocFromPoolAsync)(pointer, bytes, pool, stream);
    return allocate((struct request){pointer, bytes, pool, stream});
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *pointer, size_t bytes, CUmemoryPool pool,
                                      CUstream stream)
{
    if (!pool)
        return DRIVER(cuMemAllocFromPoolAsync_ptsz)(pointer, bytes, pool, stream);
    return allocate((struct request){pointer, bytes, pool, gs_per_thread(stream)});
}

void gs_end_pooled_free(const struct gs_record *record, CUstream stream)
{
    struct gs_reserve *reserve = record->owner;
    pthread_mutex_lock(&record->gpu->reserve_lock);
    reserve->live -= record->bytes;
    /* After a free in stream order, the pool gives nothing back before a synchronisation. */
    if (!stream)
        gs_settle_reserves(record->gpu);
    else if (!gs_mark_free(record->gpu, stream))
        reserve->unordered += record->bytes;
    pthread_mutex_unlock(&record->gpu->reserve_lock);
}
