/* Physical memory from cuMemCreate. It belongs to no context, and lives until its last handle and
 * its last mapping are gone. Imported handles are not recorded, and so not charged.
 *
 * No lock is held across the driver's calls: cuMemUnmap may wait for a kernel which itself waits
 * for another thread's cuMemCreate. */
#include "virtual_memory.h"

#include <stdlib.h>

#include "reserves.h"
#include "unseen.h"

struct physical {
    CUmemGenericAllocationHandle handle;
    struct gs_gpu *gpu;
    uint64_t bytes;
    unsigned handles;    /* that the program may still release */
    unsigned references; /* handles, mappings, and calls under way */
};

/* A part of a sparse array, or all of a deferred one, with memory mapped into it. */
struct tile {
    struct tile *next;
    struct physical *memory;
    CUarrayMapInfo place;
};

/* These two are called with the lock held. */
static struct physical *find(CUmemGenericAllocationHandle handle)
{
    struct gs_record *record = gs_table_find(&gs.handles, handle);
    return record ? record->owner : NULL;
}

static void let_go(struct physical *memory)
{
    struct gs_record unused;
    if (!memory || --memory->references)
        return;
    if (find(memory->handle) == memory)
        gs_table_take(&gs.handles, memory->handle, &unused);
    gs_release_locked(memory->gpu, memory->bytes);
    free(memory);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    struct gs_gpu *gpu;
    CUdevice device = properties ? gs_device_at(&properties->location) : -1;
    if (!handle || !bytes || device < 0)
        return DRIVER(cuMemCreate)(handle, bytes, properties, flags);
    GS_TRY(gs_gpu_of_device(device, &gpu));
    gs_prepare_to_charge(gpu, bytes);
    GS_TRY(gs_charge(gpu, bytes, "this allocation"));
    struct physical *memory = malloc(sizeof *memory);
    CUresult result =
        memory ? DRIVER(cuMemCreate)(handle, bytes, properties, flags) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result == CUDA_SUCCESS) {
        *memory = (struct physical){*handle, gpu, bytes, .handles = 1, .references = 1};
        if (gs_put(&gs.handles, (struct gs_record){.key = *handle, .owner = memory}))
            return result;
        DRIVER(cuMemRelease)(*handle);
        result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    free(memory);
    gs_release(gpu, bytes);
    return result;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    GS_TRY(DRIVER(cuMemRetainAllocationHandle)(handle, address));
    gs_lock();
    struct physical *memory = handle ? find(*handle) : NULL;
    if (memory)
        memory->handles++, memory->references++;
    gs_unlock();
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    gs_lock();
    struct physical *memory = find(handle);
    if (memory && memory->handles)
        memory->handles--;
    else
        memory = NULL;
    gs_unlock();
    CUresult result = DRIVER(cuMemRelease)(handle);
    gs_lock();
    if (result == CUDA_SUCCESS)
        let_go(memory);
    else if (memory)
        memory->handles++;
    gs_unlock();
    return result;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    gs_lock();
    struct physical *memory = find(handle);
    if (memory)
        memory->references++;
    gs_unlock();
    CUresult result = DRIVER(cuMemMap)(address, bytes, offset, handle, flags);
    gs_lock();
    /* A mapping that cannot be recorded keeps its reference: charged for ever, not uncharged. */
    struct gs_record *place = result == CUDA_SUCCESS ? gs_table_place(&gs.mappings, address) : NULL;
    if (place) {
        let_go(place->owner);
        *place = (struct gs_record){.key = address, .bytes = bytes, .owner = memory};
    } else if (result != CUDA_SUCCESS) {
        let_go(memory);
    }
    gs_unlock();
    if (result == CUDA_SUCCESS && !memory)
        gs_note_import(address, bytes);
    return result;
}

/* The mappings in one range, on their way out. */
struct unmapping {
    CUdeviceptr start, end;
    struct gs_table taken;
};

static bool move_if_in_range(struct gs_record *record, void *argument)
{
    struct unmapping *unmapping = argument;
    bool in_range = record->key >= unmapping->start && record->key < unmapping->end;
    struct gs_record *place = in_range ? gs_table_place(&unmapping->taken, record->key) : NULL;
    if (place)
        *place = *record;
    return place != NULL;
}

static bool let_go_of_mapping(struct gs_record *record, void *unused)
{
    (void)unused;
    let_go(record->owner);
    return true;
}

/* One call may unmap many neighbours, as PyTorch's expandable segments do. */
CUresult cuMemUnmap(CUdeviceptr address, size_t bytes)
{
    struct unmapping unmapping = {address, gs_plus(address, bytes), {0}};
    struct gs_record *next, moved;
    gs_lock();
    CUdeviceptr at = address;
    for (; (next = gs_table_find(&gs.mappings, at)) && move_if_in_range(next, &unmapping);
         at += moved.bytes)
        gs_table_take(&gs.mappings, at, &moved);
    if (at < unmapping.end) /* the range has a gap */
        gs_table_remove_if(&gs.mappings, move_if_in_range, &unmapping);
    gs_unlock();

    CUresult result = DRIVER(cuMemUnmap)(address, bytes);

    gs_lock();
    if (result == CUDA_SUCCESS) {
        gs_table_remove_if(&unmapping.taken, let_go_of_mapping, NULL);
        gs_forget_imports_locked(unmapping.start, unmapping.end);
    } else {
        struct unmapping back = {0, UINT64_MAX, gs.mappings};
        gs_table_remove_if(&unmapping.taken, move_if_in_range, &back);
        gs.mappings = back.taken;
    }
    gs_unlock();
    free(unmapping.taken.records);
    return result;
}

/* Whether an operation replaces all of a tile. One that is only partly replaced stays charged. */
static bool covers(const CUarrayMapInfo *new, const CUarrayMapInfo *old)
{
    if (new->subresourceType != old->subresourceType)
        return false;
    if (new->subresourceType == CU_ARRAY_SPARSE_SUBRESOURCE_TYPE_MIPTAIL) {
        __auto_type outer = new->subresource.miptail;
        __auto_type inner = old->subresource.miptail;
        return outer.layer == inner.layer && outer.offset <= inner.offset &&
               outer.offset + outer.size >= inner.offset + inner.size;
    }
    __auto_type outer = new->subresource.sparseLevel;
    __auto_type inner = old->subresource.sparseLevel;
#define SPANS(offset, extent) \
    (outer.offset <= inner.offset && outer.offset + outer.extent >= inner.offset + inner.extent)
    return outer.level == inner.level && outer.layer == inner.layer &&
           SPANS(offsetX, extentWidth) && SPANS(offsetY, extentHeight) &&
           SPANS(offsetZ, extentDepth);
}

/* Returns the list without the tiles that `operation` covers, or without any if that is NULL. */
static struct tile *without_covered(struct tile *first, const CUarrayMapInfo *operation)
{
    for (struct tile **link = &first, *tile; (tile = *link);) {
        if (operation && !covers(operation, &tile->place)) {
            link = &tile->next;
            continue;
        }
        *link = tile->next;
        let_go(tile->memory);
        free(tile);
    }
    return first;
}

static void note_tile(const CUarrayMapInfo *operation)
{
    bool maps = operation->memOperationType == CU_MEM_OPERATION_TYPE_MAP;
    struct physical *memory = maps ? find(operation->memHandle.memHandle) : NULL;
    if (memory)
        memory->references++;
    struct gs_record *record = gs_table_place(&gs.tiles, (uintptr_t)operation->resource.array);
    if (!record)
        return;
    record->owner = without_covered(record->owner, operation);
    struct tile *tile = memory ? malloc(sizeof *tile) : NULL;
    if (tile) {
        *tile = (struct tile){record->owner, memory, *operation};
        record->owner = tile;
    }
}

void gs_drop_tiles(uint64_t array)
{
    struct gs_record record;
    if (gs_table_take(&gs.tiles, array, &record))
        without_covered(record.owner, NULL);
}

#define MAP_ARRAY(name) \
    CUresult name(CUarrayMapInfo *operations, unsigned count, CUstream stream) \
    { \
        GS_TRY(DRIVER(name)(operations, count, stream)); \
        gs_lock(); \
        for (unsigned index = 0; operations && index < count; index++) \
            note_tile(&operations[index]); \
        gs_unlock(); \
        return CUDA_SUCCESS; \
    }

MAP_ARRAY(cuMemMapArrayAsync)
MAP_ARRAY(cuMemMapArrayAsync_ptsz)
