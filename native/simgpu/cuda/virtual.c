/* Virtual memory management. None of it needs or belongs to a context. Physical memory lives until
 * its last handle, mapping and exported descriptor are gone, in every process. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

enum { GRANULARITY = 2 << 20 };

struct physical {
    struct object object;
    CUmemAllocationProp properties;
    int gpu;
    uint64_t size;
    unsigned handles, mappings;
    int descriptor; /* once shared, of the holder that has the memory; else -1 */
};

struct mapping {
    struct range range;
    struct physical *memory;
};

struct reservation {
    struct object object;
    CUdeviceptr base;
    uint64_t size, alignment;
};

/* An exported descriptor says what it stands for in its file offset, which its copies share. */
static off_t describe(const struct physical *memory) {
    return memory->size / GRANULARITY * (MAX_GPUS + 1) + (memory->gpu + 1);
}

static struct physical *create_physical(const CUmemAllocationProp *properties, int gpu,
                                        uint64_t size, int descriptor) {
    struct physical *memory = object_create(sizeof *memory, PHYSICAL_MEMORY, NULL, NULL);
    *memory = (struct physical){memory->object, *properties, gpu, size, 1, 0, descriptor};
    return memory;
}

static void end_if_unused(struct physical *memory) {
    if (memory->handles || memory->mappings) return;
    if (memory->descriptor >= 0) close(memory->descriptor);
    else refund(memory->gpu, memory->size);
    object_destroy(memory);
}

#define ENTER_PHYSICAL(name, handle)                                                               \
    ENTER();                                                                                       \
    struct physical *name = (struct physical *)handle;                                             \
    VALID(object_is(name, PHYSICAL_MEMORY) && name->handles)

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       UNUSED CUmemAllocationGranularity_flags option) {
    ENTER();
    VALID(granularity && properties);
    *granularity = GRANULARITY;
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags) {
    ENTER();
    int gpu;
    VALID(handle && size && size % GRANULARITY == 0 && !flags);
    VALID(properties && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED);
    TRY(gpu_at(&properties->location, &gpu));
    REQUIRE(size < TOO_LARGE, CUDA_ERROR_OUT_OF_MEMORY);
    TRY(charge(gpu, size));
    *handle = (uintptr_t)create_physical(properties, gpu, size, -1);
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    ENTER_PHYSICAL(memory, handle);
    memory->handles--;
    end_if_unused(memory);
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address) {
    ENTER();
    struct mapping *mapping = (struct mapping *)range_overlapping((CUdeviceptr)address, 1);
    VALID(handle && object_is(mapping, MAPPING));
    mapping->memory->handles++;
    *handle = (uintptr_t)mapping->memory;
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties,
                                                CUmemGenericAllocationHandle handle) {
    ENTER_PHYSICAL(memory, handle);
    VALID(properties);
    *properties = memory->properties;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment,
                             UNUSED CUdeviceptr hint, unsigned long long flags) {
    ENTER();
    VALID(address && size && size % GRANULARITY == 0 && !(alignment & (alignment - 1)) && !flags);
    REQUIRE(larger(size, alignment) < TOO_LARGE, CUDA_ERROR_OUT_OF_MEMORY);
    struct reservation *made = object_create(sizeof *made, RESERVATION, NULL, NULL);
    *made = (struct reservation){made->object, addresses_take(size, alignment), size, alignment};
    *address = made->base;
    return CUDA_SUCCESS;
}

static struct reservation *reservation_around(CUdeviceptr address, uint64_t size) {
    FOR_EACH(struct reservation, reservation, RESERVATION) {
        uint64_t offset = address - reservation->base;
        if (offset < reservation->size && size <= reservation->size - offset) return reservation;
    }
    return NULL;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
    ENTER();
    struct reservation *reservation = reservation_around(address, size);
    VALID(reservation && reservation->size == size && !range_overlapping(address, size));
    addresses_return(address, size, reservation->alignment);
    object_destroy(reservation);
    return CUDA_SUCCESS;
}

static void finish_mapping(void *object) {
    struct mapping *mapping = object;
    if (mapping->range.contents) munmap(mapping->range.contents, mapping->range.size);
    range_remove(&mapping->range);
    mapping->memory->mappings--;
    end_if_unused(mapping->memory);
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
    ENTER_PHYSICAL(memory, handle);
    VALID(size && size <= memory->size && (address | size) % GRANULARITY == 0 && !offset && !flags);
    VALID(reservation_around(address, size) && !range_overlapping(address, size));
    struct mapping *mapping = object_create(sizeof *mapping, MAPPING, NULL, finish_mapping);
    mapping->memory = memory;
    memory->mappings++;
    range_insert(&mapping->range, address, size, memory->gpu);
    return CUDA_SUCCESS;
}

/* Whether the addresses are whole mappings, one or several, with no gap. */
static bool is_mapped(CUdeviceptr address, uint64_t size) {
    uint64_t covered = 0;
    for (struct range *next; covered < size; covered += next->size)
        if (!(next = range_starting_at(address + covered, MAPPING))) return false;
    return size && covered == size;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
    ENTER();
    VALID(is_mapped(address, size));
    for (struct range *next; (next = range_overlapping(address, size));) object_destroy(next);
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                        size_t count) {
    ENTER();
    VALID(access && count && is_mapped(address, size));
    int gpu;
    for (size_t i = 0; i < count; i++) TRY(gpu_at(&access[i].location, &gpu));
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *shareable, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
    ENTER_PHYSICAL(memory, handle);
    VALID(shareable && !flags && type & memory->properties.requestedHandleTypes);
    REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, CUDA_ERROR_NOT_SUPPORTED);
    if (memory->descriptor < 0) {
        int holder = holder_create(&memory->descriptor);
        REQUIRE(holder >= 0, CUDA_ERROR_OUT_OF_MEMORY);
        lseek(memory->descriptor, describe(memory), SEEK_SET);
        if (memory->gpu != ON_HOST) holder_transfer(own_holder, holder, memory->gpu, memory->size);
    }
    int descriptor = fcntl(memory->descriptor, F_DUPFD_CLOEXEC, 0);
    REQUIRE(descriptor >= 0, CUDA_ERROR_OPERATING_SYSTEM);
    *(int *)shareable = descriptor;
    return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shareable,
                                        CUmemAllocationHandleType type) {
    ENTER();
    REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, CUDA_ERROR_NOT_SUPPORTED);
    int descriptor = (intptr_t)shareable;
    VALID(handle && state_is_same_file(descriptor));
    off_t description = lseek(descriptor, 0, SEEK_CUR);
    int gpu = description % (MAX_GPUS + 1) - 1;
    uint64_t size = description / (MAX_GPUS + 1) * GRANULARITY;
    VALID(size);
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .requestedHandleTypes = type,
                                      .location.type = CU_MEM_LOCATION_TYPE_HOST_NUMA};
    if (gpu != ON_HOST) {
        properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
        properties.location.id = device_of(gpu);
        REQUIRE(properties.location.id != CU_DEVICE_INVALID, CUDA_ERROR_INVALID_DEVICE);
    }
    descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    REQUIRE(descriptor >= 0, CUDA_ERROR_OPERATING_SYSTEM);
    *handle = (uintptr_t)create_physical(&properties, gpu, size, descriptor);
    return CUDA_SUCCESS;
}

struct array_mapping {
    struct object object;
    CUarrayMapInfo place;
    struct physical *memory;
};

static void finish_array_mapping(void *object) {
    struct physical *memory = ((struct array_mapping *)object)->memory;
    memory->mappings--;
    end_if_unused(memory);
}

void physical_unmap_array(const void *array) {
    FOR_EACH(struct array_mapping, mapping, ARRAY_MAPPING)
        if (mapping->place.resource.array == array) object_destroy(mapping);
}

/* Regions are told apart only by being equal, not by overlapping. */
static CUresult change_array_mapping(const CUarrayMapInfo *place) {
    VALID(object_is(place->resource.array, ARRAY) || object_is(place->resource.mipmap, MIPMAP));
    bool maps = place->memOperationType == CU_MEM_OPERATION_TYPE_MAP;
    struct physical *memory = (struct physical *)place->memHandle.memHandle;
    VALID(!maps || (object_is(memory, PHYSICAL_MEMORY) && memory->handles));
    FOR_EACH(struct array_mapping, old, ARRAY_MAPPING)
        if (old->place.resource.array == place->resource.array &&
            !memcmp(&old->place.subresource, &place->subresource, sizeof place->subresource))
            object_destroy(old);
    if (!maps) return CUDA_SUCCESS;
    struct array_mapping *made =
        object_create(sizeof *made, ARRAY_MAPPING, NULL, finish_array_mapping);
    *made = (struct array_mapping){made->object, *place, memory};
    memory->mappings++;
    return CUDA_SUCCESS;
}

CUresult cuMemMapArrayAsync(CUarrayMapInfo *places, unsigned count, UNUSED CUstream stream) {
    ENTER();
    VALID(places && count);
    for (unsigned i = 0; i < count; i++) TRY(change_array_mapping(&places[i]));
    return CUDA_SUCCESS;
}

CUresult cuMemMapArrayAsync_ptsz(CUarrayMapInfo *places, unsigned count, CUstream stream) {
    return cuMemMapArrayAsync(places, count, per_thread(stream));
}
