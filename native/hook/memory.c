/* Plain, pitched and managed memory, and freeing any pointer.
 *
 * Calls that cannot allocate, for a NULL output or a size of 0, go straight to the driver, which
 * has its own answers to them. The variants without `_v2` take 32-bit sizes and addresses. */
#include "allocations.h"
#include "pools.h"
#include "reserves.h"

/* What drivers round a row up to. The pitch that they report has the last word. */
enum { USUAL_PITCH = 512 };

static CUresult end_pointer(CUresult result, struct gs_record *record, CUdeviceptr pointer)
{
    if (gs_end_allocation(result, &gs.pointers, record, pointer))
        return result;
    DRIVER(cuMemFree_v2)(pointer);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemAlloc_v2(CUdeviceptr *pointer, size_t bytes)
{
    if (!pointer || !bytes)
        return DRIVER(cuMemAlloc_v2)(pointer, bytes);
    struct gs_record record;
    GS_TRY(gs_begin_allocation(bytes, &record));
    CUresult result = DRIVER(cuMemAlloc_v2)(pointer, bytes);
    return end_pointer(result, &record, *pointer);
}

CUresult cuMemAlloc(CUdeviceptr_v1 *pointer, unsigned bytes)
{
    if (!pointer || !bytes)
        return DRIVER(cuMemAlloc)(pointer, bytes);
    struct gs_record record;
    GS_TRY(gs_begin_allocation(bytes, &record));
    CUresult result = DRIVER(cuMemAlloc)(pointer, bytes);
    return end_pointer(result, &record, *pointer);
}

/* Charged in full: any of it can move to the GPU without another call. */
CUresult cuMemAllocManaged(CUdeviceptr *pointer, size_t bytes, unsigned flags)
{
    if (!pointer || !bytes)
        return DRIVER(cuMemAllocManaged)(pointer, bytes, flags);
    struct gs_record record;
    GS_TRY(gs_start_record(bytes, &record));
    gs_prepare_to_charge(record.gpu, bytes);
    if (!gs_charge_if_room(record.gpu, bytes))
        return gs_refuse_with_advice(record.gpu, bytes, "this allocation", GS_MANAGED_ADVICE);
    CUresult result = DRIVER(cuMemAllocManaged)(pointer, bytes, flags);
    if (!gs_end_allocation(result, &gs.managed, &record, *pointer)) {
        DRIVER(cuMemFree_v2)(*pointer);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    if (result == CUDA_SUCCESS)
        gs_count_managed(record.gpu, bytes, 0);
    return result;
}

static CUresult begin_pitched(uint64_t width, uint64_t height, struct gs_record *record)
{
    uint64_t pitch = gs_plus(width, USUAL_PITCH - 1) / USUAL_PITCH * USUAL_PITCH;
    return gs_begin_allocation(gs_times(pitch, height), record);
}

static CUresult end_pitched(CUresult result, struct gs_record *record, CUdeviceptr pointer,
                            uint64_t bytes)
{
    if (result == CUDA_SUCCESS && bytes > record->bytes) {
        result = gs_charge(record->gpu, bytes - record->bytes, "this allocation's padding");
        if (result == CUDA_SUCCESS)
            record->bytes = bytes;
        else
            DRIVER(cuMemFree_v2)(pointer);
    } else if (result == CUDA_SUCCESS && bytes < record->bytes) {
        gs_release(record->gpu, record->bytes - bytes);
        record->bytes = bytes;
    }
    return end_pointer(result, record, pointer);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *pointer, size_t *pitch, size_t width, size_t height,
                            unsigned element)
{
    if (!pointer || !pitch || !width || !height)
        return DRIVER(cuMemAllocPitch_v2)(pointer, pitch, width, height, element);
    struct gs_record record;
    GS_TRY(begin_pitched(width, height, &record));
    CUresult result = DRIVER(cuMemAllocPitch_v2)(pointer, pitch, width, height, element);
    return end_pitched(result, &record, *pointer, gs_times(*pitch, height));
}

CUresult cuMemAllocPitch(CUdeviceptr_v1 *pointer, unsigned *pitch, unsigned width, unsigned height,
                         unsigned element)
{
    if (!pointer || !pitch || !width || !height)
        return DRIVER(cuMemAllocPitch)(pointer, pitch, width, height, element);
    struct gs_record record;
    GS_TRY(begin_pitched(width, height, &record));
    CUresult result = DRIVER(cuMemAllocPitch)(pointer, pitch, width, height, element);
    return end_pitched(result, &record, *pointer, gs_times(*pitch, height));
}

/* Each way of freeing takes pointers from each way of allocating, and some that we never saw. */
struct freeing {
    struct gs_table *table;
    struct gs_record record;
};

static struct gs_table *take_record(CUdeviceptr pointer, struct gs_record *record)
{
    if (gs_take_pointer(pointer, record))
        return &gs.pointers;
    struct gs_table *others[] = {&gs.pooled, &gs.managed, &gs.imports};
    for (size_t index = 0; index < sizeof others / sizeof *others; index++)
        if (gs_table_take(others[index], pointer, record))
            return others[index];
    return NULL;
}

static void begin_free(CUdeviceptr pointer, struct freeing *freeing)
{
    gs_lock();
    freeing->table = take_record(pointer, &freeing->record);
    gs_unlock();
}

/* `stream` is NULL for a free that is not in stream order. */
static CUresult end_free(CUresult result, struct freeing *freeing, CUstream stream)
{
    if (freeing->table == &gs.managed && result == CUDA_SUCCESS)
        gs_count_managed(freeing->record.gpu, 0, freeing->record.bytes);
    if (freeing->table == &gs.pointers || freeing->table == &gs.managed)
        return gs_end_free(result, freeing->table, &freeing->record);
    if (freeing->table && result != CUDA_SUCCESS)
        gs_put(freeing->table, freeing->record);
    else if (freeing->table == &gs.pooled)
        gs_end_pooled_free(&freeing->record, stream);
    return result;
}

CUresult cuMemFree_v2(CUdeviceptr pointer)
{
    struct freeing freeing;
    begin_free(pointer, &freeing);
    return end_free(DRIVER(cuMemFree_v2)(pointer), &freeing, NULL);
}

CUresult cuMemFree(CUdeviceptr_v1 pointer)
{
    struct freeing freeing;
    begin_free(pointer, &freeing);
    return end_free(DRIVER(cuMemFree)(pointer), &freeing, NULL);
}

CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream stream)
{
    struct freeing freeing;
    begin_free(pointer, &freeing);
    return end_free(DRIVER(cuMemFreeAsync)(pointer, stream), &freeing, stream ?: CU_STREAM_LEGACY);
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr pointer, CUstream stream)
{
    struct freeing freeing;
    begin_free(pointer, &freeing);
    return end_free(DRIVER(cuMemFreeAsync_ptsz)(pointer, stream), &freeing, gs_per_thread(stream));
}
