/* Arrays and mipmapped arrays: their elements, packed, and rounded up to pages. */
#include "driver.h"

enum { MAX_EXTENT = 1 << 17, MAX_DEPTH = 1 << 14, MAX_LEVELS = 18, TILE_BYTES = 1 << 16 };
#define MAPPED_LATER (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)

struct array {
    struct object object;
    CUDA_ARRAY3D_DESCRIPTOR shape;
    uint64_t bytes, charged;
    bool is_level;
    unsigned level_count;
    struct array *levels[MAX_LEVELS];
};

/* 0 for a format that is not modelled. */
static unsigned element_bits(CUarray_format format, unsigned channels) {
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
    case CU_AD_FORMAT_UNORM_INT8X1 ... CU_AD_FORMAT_UNORM_INT8X4:
    case CU_AD_FORMAT_SNORM_INT8X1 ... CU_AD_FORMAT_SNORM_INT8X4: return 8 * channels;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
    case CU_AD_FORMAT_UNORM_INT16X1 ... CU_AD_FORMAT_UNORM_INT16X4:
    case CU_AD_FORMAT_SNORM_INT16X1 ... CU_AD_FORMAT_SNORM_INT16X4: return 16 * channels;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT: return 32 * channels;
    case CU_AD_FORMAT_BC1_UNORM ... CU_AD_FORMAT_BC1_UNORM_SRGB:
    case CU_AD_FORMAT_BC4_UNORM ... CU_AD_FORMAT_BC4_SNORM: return 4;
    case CU_AD_FORMAT_BC2_UNORM ... CU_AD_FORMAT_BC3_UNORM_SRGB:
    case CU_AD_FORMAT_BC5_UNORM ... CU_AD_FORMAT_BC7_UNORM_SRGB: return 8;
    case CU_AD_FORMAT_NV12: return 12;
    case CU_AD_FORMAT_UNORM_INT_101010_2: return 32;
    default: return 0;
    }
}

static bool has_layers(const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    return shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
}

static CUresult check_shape(const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    VALID(shape && shape->Width && larger(shape->Width, shape->Height) <= MAX_EXTENT);
    VALID(shape->Depth <= MAX_DEPTH && element_bits(shape->Format, 1));
    bool three_channels = shape->Format == CU_AD_FORMAT_NV12 ||
                          shape->Format == CU_AD_FORMAT_BC6H_UF16 ||
                          shape->Format == CU_AD_FORMAT_BC6H_SF16;
    unsigned channels = shape->NumChannels;
    VALID(three_channels ? channels == 3 : channels == 1 || channels == 2 || channels == 4);
    VALID(has_layers(shape) ? shape->Depth > 0 : shape->Height || !shape->Depth);
    if (shape->Flags & CUDA_ARRAY3D_CUBEMAP) {
        VALID(shape->Width == shape->Height);
        VALID(shape->Flags & CUDA_ARRAY3D_LAYERED ? shape->Depth % 6 == 0 : shape->Depth == 6);
    }
    return CUDA_SUCCESS;
}

static CUDA_ARRAY3D_DESCRIPTOR level_shape(CUDA_ARRAY3D_DESCRIPTOR shape, unsigned level) {
    shape.Width = larger(shape.Width >> level, 1);
    if (shape.Height) shape.Height = larger(shape.Height >> level, 1);
    if (shape.Depth && !has_layers(&shape)) shape.Depth = larger(shape.Depth >> level, 1);
    return shape;
}

static uint64_t shape_bytes(CUDA_ARRAY3D_DESCRIPTOR shape) {
    uint64_t elements = shape.Width * larger(shape.Height, 1) * larger(shape.Depth, 1);
    return round_up(elements * element_bits(shape.Format, shape.NumChannels), 8) / 8;
}

static void finish_array(void *object) {
    struct array *array = object;
    physical_unmap_array(array);
    if (array->charged) refund(array->object.owner->gpu, array->charged);
    for (unsigned level = 0; level < array->level_count; level++)
        if (array->levels[level]) object_destroy(array->levels[level]);
}

static CUresult create(void *handle, enum kind kind, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                       unsigned levels) {
    ENTER_CONTEXT(context);
    VALID(handle);
    TRY(check_shape(shape));
    TRY(captures_allow_unsafe_call());
    uint64_t longest = larger(shape->Width, shape->Height);
    if (!has_layers(shape)) longest = larger(longest, shape->Depth);
    levels = larger(1, smaller(levels, 64 - __builtin_clzll(longest)));
    uint64_t bytes = 0;
    for (unsigned level = 0; level < levels; level++)
        bytes += shape_bytes(level_shape(*shape, level));
    uint64_t charged = shape->Flags & MAPPED_LATER ? 0 : round_up(bytes, state->page_bytes);
    TRY(charge(context->gpu, charged));
    struct array *array = object_create(sizeof *array, kind, context, finish_array);
    array->shape = *shape;
    array->bytes = bytes;
    array->charged = charged;
    array->level_count = levels;
    memcpy(handle, &array, sizeof array);
    return CUDA_SUCCESS;
}

#define ENTER_ARRAY(name, handle, kind)                                                            \
    ENTER();                                                                                       \
    REQUIRE(object_is(handle, kind), CUDA_ERROR_INVALID_HANDLE);                                   \
    struct array *name = (struct array *)handle

static CUresult destroy(void *handle, enum kind kind) {
    ENTER_ARRAY(array, handle, kind);
    VALID(!array->is_level);
    object_destroy(array);
    return CUDA_SUCCESS;
}

static CUresult get_requirements(CUDA_ARRAY_MEMORY_REQUIREMENTS *needs, void *handle,
                                 enum kind kind) {
    ENTER_ARRAY(array, handle, kind);
    VALID(needs && array->shape.Flags & CUDA_ARRAY3D_DEFERRED_MAPPING);
    needs->alignment = smaller(TILE_BYTES, state->page_bytes);
    needs->size = round_up(array->bytes, needs->alignment);
    return CUDA_SUCCESS;
}

CUresult cuArrayCreate_v2(CUarray *handle, const CUDA_ARRAY_DESCRIPTOR *flat) {
    CUDA_ARRAY3D_DESCRIPTOR shape = {0};
    if (flat)
        shape = (typeof(shape)){flat->Width, flat->Height, 0, flat->Format, flat->NumChannels, 0};
    return create(handle, ARRAY, &shape, 1);
}

CUresult cuArray3DCreate_v2(CUarray *handle, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    return create(handle, ARRAY, shape, 1);
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *handle, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                                unsigned levels) {
    return create(handle, MIPMAP, shape, levels);
}

CUresult cuArrayDestroy(CUarray handle) { return destroy(handle, ARRAY); }
CUresult cuMipmappedArrayDestroy(CUmipmappedArray handle) { return destroy(handle, MIPMAP); }

CUresult cuArray3DGetDescriptor_v2(CUDA_ARRAY3D_DESCRIPTOR *shape, CUarray handle) {
    ENTER_ARRAY(array, handle, ARRAY);
    VALID(shape);
    *shape = array->shape;
    return CUDA_SUCCESS;
}

CUresult cuMipmappedArrayGetLevel(CUarray *level_handle, CUmipmappedArray handle, unsigned level) {
    ENTER_ARRAY(mipmap, handle, MIPMAP);
    VALID(level_handle && level < mipmap->level_count);
    if (!mipmap->levels[level]) {
        struct array *view = object_create(sizeof *view, ARRAY, NULL, NULL);
        view->shape = level_shape(mipmap->shape, level);
        view->is_level = true;
        mipmap->levels[level] = view;
    }
    *level_handle = (CUarray)mipmap->levels[level];
    return CUDA_SUCCESS;
}

CUresult cuArrayGetMemoryRequirements(CUDA_ARRAY_MEMORY_REQUIREMENTS *needs, CUarray handle,
                                      UNUSED CUdevice device) {
    return get_requirements(needs, handle, ARRAY);
}

CUresult cuMipmappedArrayGetMemoryRequirements(CUDA_ARRAY_MEMORY_REQUIREMENTS *needs,
                                               CUmipmappedArray handle, UNUSED CUdevice device) {
    return get_requirements(needs, handle, MIPMAP);
}
