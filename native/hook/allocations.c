#include "allocations.h"

#include "contexts.h"
#include "reserves.h"

CUresult gs_charge(struct gs_gpu *gpu, uint64_t bytes, const char *what)
{
    if (gs_try_charge(gpu, bytes) || (gs_trim_pools(gpu) && gs_try_charge(gpu, bytes)))
        return CUDA_SUCCESS;
    return gs_refuse(gpu, bytes, what);
}

CUresult gs_begin_allocation(uint64_t bytes, struct gs_record *record)
{
    CUcontext context;
    GS_TRY(gs_current_gpu(&record->gpu));
    GS_TRY(DRIVER(cuCtxGetCurrent)(&context));
    record->owner = context;
    record->bytes = bytes;
    return gs_charge(record->gpu, bytes, "this allocation");
}

bool gs_end_allocation(CUresult result, struct gs_table *table, struct gs_record *record,
                       uint64_t key)
{
    record->key = key;
    gs_lock();
    struct gs_record *place = result == CUDA_SUCCESS ? gs_table_place(table, key) : NULL;
    /* A key that the driver hands out again was freed, whether or not we saw it. */
    const struct gs_record *gone = place ? place : record;
    gs_release_locked(gone->gpu, gone->bytes);
    if (place)
        *place = *record;
    gs_unlock();
    return place || result != CUDA_SUCCESS;
}

CUresult gs_end_free(CUresult result, struct gs_table *table, struct gs_record *record)
{
    if (result == CUDA_SUCCESS)
        gs_release(record->gpu, record->bytes);
    else
        gs_put(table, *record);
    return result;
}
