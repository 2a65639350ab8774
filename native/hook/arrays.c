/* Arrays and mipmaps. Only the driver knows how it lays one out, and it tells for an array whose
 * memory is deferred. So we make such a twin, which takes no memory, and ask about that. */
#include "allocations.h"
#include "virtual_memory.h"

enum { NOT_MIPMAPPED = 0, MOST_LEVELS = 32, LARGEST_ELEMENT = 16 };

static uint64_t element_bytes(const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    switch (shape->Format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
    case CU_AD_FORMAT_NV12:
        return shape->NumChannels;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
        return 2 * (uint64_t)shape->NumChannels;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        return 4 * (uint64_t)shape->NumChannels;
    default: /* the other formats are hardly older than the driver's own answer */
        return LARGEST_ELEMENT;
    }
}

/* For drivers before CUDA 11.6, and arrays that cannot be deferred. It leaves out padding. */
static uint64_t estimate(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels)
{
    bool depth_shrinks = !(shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP));
    uint64_t elements = 0;
    for (unsigned level = 0; level == 0 || level < gs_least(levels, MOST_LEVELS); level++) {
        uint64_t width = gs_most(shape->Width >> level, 1);
        uint64_t height = gs_most(shape->Height >> level, 1);
        uint64_t depth = gs_most(shape->Depth >> (depth_shrinks ? level : 0), 1);
        elements = gs_plus(elements, gs_times(gs_times(width, height), depth));
    }
    return gs_times(elements, element_bytes(shape));
}

static bool ask_driver(CUDA_ARRAY3D_DESCRIPTOR twin, unsigned levels, uint64_t *bytes)
{
    CUDA_ARRAY_MEMORY_REQUIREMENTS needs = {0};
    CUdevice device;
    CUarray array;
    CUmipmappedArray mipmap;
    if (!gs_driver_has(GS_cuArrayGetMemoryRequirements) ||
        DRIVER(cuCtxGetDevice)(&device) != CUDA_SUCCESS)
        return false;
    twin.Flags |= CUDA_ARRAY3D_DEFERRED_MAPPING;
    if (levels == NOT_MIPMAPPED) {
        if (DRIVER(cuArray3DCreate_v2)(&array, &twin) != CUDA_SUCCESS)
            return false;
        DRIVER(cuArrayGetMemoryRequirements)(&needs, array, device);
        DRIVER(cuArrayDestroy)(array);
    } else {
        if (DRIVER(cuMipmappedArrayCreate)(&mipmap, &twin, levels) != CUDA_SUCCESS)
            return false;
        DRIVER(cuMipmappedArrayGetMemoryRequirements)(&needs, mipmap, device);
        DRIVER(cuMipmappedArrayDestroy)(mipmap);
    }
    *bytes = needs.size;
    return needs.size != 0;
}

static CUresult begin_array(CUDA_ARRAY3D_DESCRIPTOR shape, unsigned levels,
                            struct gs_record *record)
{
    /* Sparse and deferred arrays are backed by memory from cuMemCreate, which is charged there. */
    uint64_t bytes = 0;
    if (!(shape.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)) &&
        !ask_driver(shape, levels, &bytes))
        bytes = estimate(&shape, levels);
    return gs_begin_allocation(bytes, record);
}

static CUresult end_array(CUresult result, struct gs_record *record, const CUarray *array)
{
    if (gs_end_allocation(result, &gs.arrays, record, (uintptr_t)*array))
        return result;
    DRIVER(cuArrayDestroy)(*array);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

#define CREATE(name, type, depth, flags) \
    CUresult name(CUarray *array, const type *shape) \
    { \
        if (!array || !shape) \
            return DRIVER(name)(array, shape); \
        struct gs_record record; \
        CUDA_ARRAY3D_DESCRIPTOR whole = {shape->Width,  shape->Height,      depth, \
                                         shape->Format, shape->NumChannels, flags}; \
        GS_TRY(begin_array(whole, NOT_MIPMAPPED, &record)); \
        return end_array(DRIVER(name)(array, shape), &record, array); \
    }

CREATE(cuArrayCreate, CUDA_ARRAY_DESCRIPTOR_v1, 0, 0)
CREATE(cuArrayCreate_v2, CUDA_ARRAY_DESCRIPTOR, 0, 0)
CREATE(cuArray3DCreate, CUDA_ARRAY3D_DESCRIPTOR_v1, shape->Depth, shape->Flags)
CREATE(cuArray3DCreate_v2, CUDA_ARRAY3D_DESCRIPTOR, shape->Depth, shape->Flags)

CUresult cuMipmappedArrayCreate(CUmipmappedArray *mipmap, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                                unsigned levels)
{
    if (!mipmap || !shape)
        return DRIVER(cuMipmappedArrayCreate)(mipmap, shape, levels);
    struct gs_record record;
    GS_TRY(begin_array(*shape, levels ? levels : 1, &record));
    CUresult result = DRIVER(cuMipmappedArrayCreate)(mipmap, shape, levels);
    if (gs_end_allocation(result, &gs.arrays, &record, (uintptr_t)*mipmap))
        return result;
    DRIVER(cuMipmappedArrayDestroy)(*mipmap);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult end_destroy(CUresult result, struct gs_record *record)
{
    if (result == CUDA_SUCCESS) {
        gs_lock();
        gs_drop_tiles(record->key);
        gs_unlock();
    }
    return gs_end_free(result, &gs.arrays, record);
}

#define DESTROY(name, type) \
    CUresult name(type array) \
    { \
        struct gs_record record; \
        if (!gs_take(&gs.arrays, (uintptr_t)array, &record)) \
            return DRIVER(name)(array); \
        return end_destroy(DRIVER(name)(array), &record); \
    }

DESTROY(cuArrayDestroy, CUarray)
DESTROY(cuMipmappedArrayDestroy, CUmipmappedArray)
