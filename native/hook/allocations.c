#include "allocations.h"

#include "overhead.h"
#include "reserves.h"
#include "unseen.h"

CUresult gs_start_record(uint64_t bytes, struct gs_record *record)
{
    CUcontext context;
    GS_TRY(gs_current_gpu(&record->gpu));
    GS_TRY(DRIVER(cuCtxGetCurrent)(&context));
    record->owner = context;
    record->bytes = bytes;
    return CUDA_SUCCESS;
}

CUresult gs_begin_allocation(uint64_t bytes, struct gs_record *record)
{
    GS_TRY(gs_start_record(bytes, record));
    gs_prepare_to_charge(record->gpu, bytes);
    return gs_charge(record->gpu, bytes, "this allocation");
}

/* A key that the driver hands out again was freed, whether or not we saw it. */
static bool file(struct gs_table *table, const struct gs_record *record)
{
    struct gs_record *place = gs_table_place(table, record->key);
    if (!place)
        return false;
    gs_release_locked(place->gpu, place->bytes);
    *place = *record;
    return true;
}

static bool file_now(struct gs_record *waiting)
{
    if (waiting->key && !file(&gs.pointers, waiting))
        return false;
    waiting->key = 0;
    return true;
}

void gs_file_newest(void)
{
    for (unsigned age = 0; age < GS_NEWEST; age++)
        file_now(&gs.newest[(gs.next_newest + age) % GS_NEWEST]);
}

/* Programs can hold more pointers than fit in the cache. So each waits for a few others before it
 * goes into the table, by when its place there has been fetched. */
static bool file_later(const struct gs_record *record)
{
    struct gs_record *oldest = &gs.newest[gs.next_newest % GS_NEWEST];
    if (!file_now(oldest))
        return false;
    *oldest = *record;
    gs.next_newest++;
    gs_table_prefetch(&gs.pointers, record->key);
    return true;
}

bool gs_take_pointer(uint64_t pointer, struct gs_record *taken)
{
    gs_table_prefetch(&gs.pointers, pointer);
    for (unsigned age = 1; pointer && age <= GS_NEWEST; age++) {
        struct gs_record *waiting = &gs.newest[(gs.next_newest - age) % GS_NEWEST];
        if (waiting->key == pointer) {
            *taken = *waiting;
            waiting->key = 0;
            return true;
        }
    }
    return gs_table_take(&gs.pointers, pointer, taken);
}

bool gs_end_allocation(CUresult result, struct gs_table *table, struct gs_record *record,
                       uint64_t key)
{
    record->key = key;
    gs_lock();
    bool filed = result == CUDA_SUCCESS &&
                 (table == &gs.pointers ? file_later(record) : file(table, record));
    if (!filed)
        gs_release_locked(record->gpu, record->bytes);
    gs_unlock();
    return filed || result != CUDA_SUCCESS;
}

CUresult gs_end_free(CUresult result, struct gs_table *table, struct gs_record *record)
{
    if (result == CUDA_SUCCESS) {
        gs_release(record->gpu, record->bytes);
        gs_recheck_after_free(record->gpu);
    } else {
        gs_put(table, *record);
    }
    return result;
}
