/* Stream-ordered allocation. A pool grows in chunks, keeps what is freed, and gives it back only
 * at a synchronisation (above its release threshold), at a trim, or when the card is full.
 * Pools and their allocations belong to no context. */
#include "driver.h"

struct CUmemPoolHandle_st {
    struct object object;
    CUmemPoolProps properties;
    int gpu;
    bool is_default, destroyed;
    int reuse[CU_MEMPOOL_ATTR_RELEASE_THRESHOLD];
    uint64_t threshold, reserved, reserved_high, used, used_high;
    uint64_t pending; /* freed in a stream, but not yet seen to be by the host */
};

struct pool_memory {
    struct range range;
    CUmemoryPool pool;
};

/* With busy streams, a free stays in its stream until the next synchronisation. The pool gives that
 * memory to another stream only if it has waited for the free, or once the card is full. */
struct pending_free {
    struct object object;
    CUmemoryPool pool;
    uint64_t size;
    struct moment moment;
};

static uint64_t frees;

struct moment pools_moment(CUstream stream) { return (struct moment){stream, frees}; }

void pools_follow(CUstream stream, struct moment moment) {
    FOR_EACH(struct pending_free, freed, PENDING_FREE)
        if (freed->moment.stream == moment.stream && freed->moment.frees <= moment.frees)
            freed->moment = (struct moment){stream, ++frees};
}

static uint64_t pending_elsewhere(CUmemoryPool pool, CUstream stream) {
    uint64_t bytes = 0;
    FOR_EACH(struct pending_free, freed, PENDING_FREE)
        if (freed->pool == pool && freed->moment.stream != stream) bytes += freed->size;
    return bytes;
}

/* Returns how much of `size` came from the pending frees of `stream`, or of any if `any`. */
static uint64_t reuse(CUmemoryPool pool, CUstream stream, bool any, uint64_t size) {
    uint64_t reused = 0;
    FOR_EACH(struct pending_free, freed, PENDING_FREE) {
        if (freed->pool != pool || (!any && freed->moment.stream != stream)) continue;
        uint64_t part = smaller(freed->size, size - reused);
        reused += part;
        if (!(freed->size -= part)) object_destroy(freed);
    }
    return reused;
}

/* By GPU, then the host; and by whether the memory is managed. */
static struct choice {
    CUmemoryPool standard, current;
} choices[MAX_GPUS + 1][2];

static CUmemoryPool growing; /* has nothing to spare for its own growth */

static bool is_pool(CUmemoryPool pool) { return object_is(pool, POOL) && !pool->destroyed; }

static void resize(CUmemoryPool pool, uint64_t reserved) {
    if (pool->gpu != ON_HOST && pool->properties.allocType == CU_MEM_ALLOCATION_TYPE_MANAGED)
        state->managed[pool->gpu][own_holder] += reserved - pool->reserved;
    pool->reserved = reserved;
}

static void shrink(CUmemoryPool pool, uint64_t keep) {
    keep = larger(smaller(keep, pool->reserved), pool->used + pool->pending);
    keep = smaller(round_up(keep, state->pool_chunk_bytes), pool->reserved);
    refund(pool->gpu, pool->reserved - keep);
    resize(pool, keep);
}

void pools_synchronised(void) {
    FOR_EACH(struct pending_free, freed, PENDING_FREE) object_destroy(freed);
    FOR_EACH(struct CUmemPoolHandle_st, pool, POOL) {
        pool->pending = 0;
        shrink(pool, pool->threshold - pool->threshold % state->pool_chunk_bytes);
    }
}

void pools_release_unused(int gpu) {
    FOR_EACH(struct CUmemPoolHandle_st, pool, POOL)
        if (pool->gpu == gpu && pool != growing) shrink(pool, 0);
}

/* A destroyed pool lasts until its last allocation is freed. */
static void end_if_unused(CUmemoryPool pool) {
    if (!pool->destroyed || pool->used) return;
    refund(pool->gpu, pool->reserved);
    resize(pool, 0);
    reuse(pool, NULL, true, UINT64_MAX);
    object_destroy(pool);
}

void pool_free(struct range *memory, bool in_stream_order) {
    CUmemoryPool pool = ((struct pool_memory *)memory)->pool;
    pool->used -= memory->size;
    if (in_stream_order) pool->pending += memory->size;
    object_destroy(memory);
    end_if_unused(pool);
}

static CUresult grow(CUmemoryPool pool, uint64_t needed) {
    REQUIRE(!pool->properties.maxSize || needed <= pool->properties.maxSize,
            CUDA_ERROR_OUT_OF_MEMORY);
    if (needed <= pool->reserved) return CUDA_SUCCESS;
    uint64_t reserved = round_up(needed, state->pool_chunk_bytes);
    growing = pool;
    CUresult result = charge(pool->gpu, reserved - pool->reserved);
    growing = NULL;
    TRY(result);
    resize(pool, reserved);
    pool->reserved_high = larger(pool->reserved_high, reserved);
    return CUDA_SUCCESS;
}

static CUmemoryPool create_pool(const CUmemPoolProps *properties, int gpu) {
    CUmemoryPool pool = object_create(sizeof *pool, POOL, NULL, NULL);
    pool->properties = *properties;
    pool->gpu = gpu;
    for (int i = 0; i < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD; i++) pool->reuse[i] = 1;
    return pool;
}

static CUresult check_place(const CUmemLocation *location, CUmemAllocationType type, int *gpu) {
    VALID(type == CU_MEM_ALLOCATION_TYPE_PINNED || type == CU_MEM_ALLOCATION_TYPE_MANAGED);
    *gpu = ON_HOST;
    bool anywhere = location && location->type == CU_MEM_LOCATION_TYPE_NONE;
    VALID((anywhere && type == CU_MEM_ALLOCATION_TYPE_MANAGED) || !gpu_at(location, gpu));
    return CUDA_SUCCESS;
}

static CUresult choice_at(const CUmemLocation *location, CUmemAllocationType type,
                          struct choice **found) {
    int gpu;
    TRY(check_place(location, type, &gpu));
    struct choice *choice =
        &choices[gpu == ON_HOST ? MAX_GPUS : gpu][type == CU_MEM_ALLOCATION_TYPE_MANAGED];
    if (!choice->standard) {
        choice->standard =
            create_pool(&(CUmemPoolProps){.allocType = type, .location = *location}, gpu);
        choice->standard->is_default = true;
    }
    if (!choice->current) choice->current = choice->standard;
    *found = choice;
    return CUDA_SUCCESS;
}

#define ON_DEVICE(device)                                                                          \
    &(CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device},                           \
        CU_MEM_ALLOCATION_TYPE_PINNED

/* With no pool, from the current pool of the stream's device. */
static CUresult allocate(CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream stream) {
    CUcontext context;
    struct capture *capture;
    TRY(stream_use(stream, &context, &capture));
    VALID(address);
    REQUIRE(size < TOO_LARGE, CUDA_ERROR_OUT_OF_MEMORY);
    if (!pool) {
        struct choice *choice;
        TRY(choice_at(ON_DEVICE(device_of(context->gpu)), &choice));
        pool = choice->current;
    }
    if (!size) {
        *address = 0;
        return CUDA_SUCCESS;
    }
    if (capture) return graph_add_allocation(capture_graph(capture), pool->gpu, size, address);
    uint64_t elsewhere = pending_elsewhere(pool, stream);
    bool full = elsewhere && grow(pool, pool->used + elsewhere + size) != CUDA_SUCCESS;
    TRY(grow(pool, pool->used + size));
    uint64_t reused = state->busy_streams ? reuse(pool, stream, full, size) : size;
    pool->pending -= smaller(pool->pending, reused);
    pool->used += size;
    pool->used_high = larger(pool->used_high, pool->used);
    struct pool_memory *memory = object_create(sizeof *memory, POOL_MEMORY, NULL, range_return);
    memory->pool = pool;
    range_take(&memory->range, size, pool->gpu);
    *address = memory->range.base;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream) {
    ENTER();
    return allocate(address, size, NULL, stream);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size, CUmemoryPool pool,
                                 CUstream stream) {
    ENTER();
    VALID(is_pool(pool));
    return allocate(address, size, pool, stream);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    ENTER();
    CUcontext context;
    struct capture *capture;
    TRY(stream_use(stream, &context, &capture));
    if (capture && address) return graph_add_free(capture_graph(capture), address);
    struct pool_memory *memory = range_starting_at(address, POOL_MEMORY);
    if (memory && state->busy_streams) {
        struct pending_free *freed = object_create(sizeof *freed, PENDING_FREE, NULL, NULL);
        *freed = (struct pending_free){freed->object, memory->pool, memory->range.size,
                                       {stream, ++frees}};
    }
    return memory_free(address, true);
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *address, size_t size, CUstream stream) {
    return cuMemAllocAsync(address, size, per_thread(stream));
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *address, size_t size, CUmemoryPool pool,
                                      CUstream stream) {
    return cuMemAllocFromPoolAsync(address, size, pool, per_thread(stream));
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream) {
    return cuMemFreeAsync(address, per_thread(stream));
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties) {
    ENTER();
    int gpu;
    VALID(pool && properties);
    TRY(check_place(&properties->location, properties->allocType, &gpu));
    *pool = create_pool(properties, gpu);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool) {
    ENTER();
    VALID(is_pool(pool) && !pool->is_default);
    for (int place = 0; place <= MAX_GPUS; place++)
        for (int managed = 0; managed < 2; managed++)
            if (choices[place][managed].current == pool) choices[place][managed].current = NULL;
    pool->destroyed = true;
    end_if_unused(pool);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep) {
    ENTER();
    VALID(is_pool(pool));
    TRY(captures_allow_unsafe_call());
    shrink(pool, keep);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *access, size_t count) {
    ENTER();
    VALID(is_pool(pool) && (access || !count));
    return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    ENTER();
    VALID(is_pool(pool) && value);
    TRY(captures_allow_unsafe_call());
    uint64_t *bytes = value;
    int *number = value;
    switch (attribute) {
    case CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES ... CU_MEMPOOL_ATTR_RELEASE_THRESHOLD - 1:
        *number = pool->reuse[attribute];
        break;
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: *bytes = pool->threshold; break;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: *bytes = pool->reserved; break;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH: *bytes = pool->reserved_high; break;
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT: *bytes = pool->used; break;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH: *bytes = pool->used_high; break;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    ENTER();
    VALID(is_pool(pool) && value);
    const uint64_t *bytes = value;
    switch (attribute) {
    case CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES ... CU_MEMPOOL_ATTR_RELEASE_THRESHOLD - 1:
        pool->reuse[attribute] = *(int *)value;
        break;
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: pool->threshold = *bytes; break;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
        VALID(*bytes == 0);
        pool->reserved_high = pool->reserved;
        break;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
        VALID(*bytes == 0);
        pool->used_high = pool->used;
        break;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

#define ENTER_CHOICE(name, location, type)                                                         \
    ENTER();                                                                                       \
    struct choice *name;                                                                           \
    TRY(choice_at(location, type, &name))

CUresult cuMemGetDefaultMemPool(CUmemoryPool *pool, CUmemLocation *at, CUmemAllocationType type) {
    ENTER_CHOICE(choice, at, type);
    VALID(pool);
    *pool = choice->standard;
    return CUDA_SUCCESS;
}

CUresult cuMemGetMemPool(CUmemoryPool *pool, CUmemLocation *at, CUmemAllocationType type) {
    ENTER_CHOICE(choice, at, type);
    VALID(pool);
    *pool = choice->current;
    return CUDA_SUCCESS;
}

CUresult cuMemSetMemPool(CUmemLocation *at, CUmemAllocationType type, CUmemoryPool pool) {
    ENTER_CHOICE(choice, at, type);
    VALID(is_pool(pool) && pool->gpu == choice->standard->gpu);
    VALID(pool->properties.allocType == type);
    choice->current = pool;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device) {
    return cuMemGetDefaultMemPool(pool, ON_DEVICE(device));
}

CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice device) {
    return cuMemGetMemPool(pool, ON_DEVICE(device));
}

CUresult cuDeviceSetMemPool(CUdevice device, CUmemoryPool pool) {
    return cuMemSetMemPool(ON_DEVICE(device), pool);
}
