/* Page-locked host memory, and copies. */
#include <sys/mman.h>

#include "driver.h"

static void finish_host_memory(void *object) {
    struct range *range = object;
    if (range->object.kind == HOST_MEMORY) munmap(range->contents, range->size);
    range_remove(range);
}

static void add_host_memory(enum kind kind, CUcontext context, void *memory, size_t size) {
    struct range *range = object_create(sizeof *range, kind, context, finish_host_memory);
    range->contents = memory;
    range_insert(range, (CUdeviceptr)memory, size, ON_HOST);
}

static CUresult remove_host_memory(enum kind kind, void *memory, CUresult if_unknown) {
    ENTER();
    struct range *range = range_starting_at((CUdeviceptr)memory, kind);
    REQUIRE(range, if_unknown);
    object_destroy(range);
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **memory, size_t size, UNUSED unsigned flags) {
    ENTER_CONTEXT(context);
    VALID(memory);
    TRY(captures_allow_unsafe_call());
    *memory = size ? map_host_memory(size) : NULL;
    REQUIRE(*memory || !size, CUDA_ERROR_OUT_OF_MEMORY);
    if (size) add_host_memory(HOST_MEMORY, context, *memory, size);
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost_v2(void **memory, size_t size) { return cuMemHostAlloc(memory, size, 0); }

CUresult cuMemFreeHost(void *memory) {
    return remove_host_memory(HOST_MEMORY, memory,
                              memory ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS);
}

CUresult cuMemHostRegister_v2(void *memory, size_t size, UNUSED unsigned flags) {
    ENTER_CONTEXT(context);
    VALID(memory && size);
    TRY(captures_allow_unsafe_call());
    REQUIRE(!range_overlapping((CUdeviceptr)memory, size),
            CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    add_host_memory(REGISTERED_MEMORY, context, memory, size);
    return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *memory, size_t size, unsigned flags) {
    return cuMemHostRegister_v2(memory, size, flags);
}

CUresult cuMemHostUnregister(void *memory) {
    return remove_host_memory(REGISTERED_MEMORY, memory, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *address, void *memory, unsigned flags) {
    ENTER_CONTEXT(context);
    struct range *range = range_overlapping((CUdeviceptr)memory, 1);
    VALID(address && !flags && range && range->gpu == ON_HOST);
    *address = (CUdeviceptr)memory;
    return CUDA_SUCCESS;
}

CUresult contents_at(CUdeviceptr address, size_t size, char **contents) {
    struct range *range = range_overlapping(address, 1);
    VALID(range && size <= range->base + range->size - address);
    if (!range->contents) range->contents = map_host_memory(range->size);
    REQUIRE(range->contents, CUDA_ERROR_OUT_OF_MEMORY);
    *contents = (char *)range->contents + (address - range->base);
    return CUDA_SUCCESS;
}

#define ENTER_CONTENTS(name, address, size)                                                        \
    ENTER_CONTEXT(context);                                                                        \
    if (!size) return CUDA_SUCCESS;                                                                \
    char *name;                                                                                    \
    TRY(contents_at(address, size, &name))

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size) {
    ENTER_CONTENTS(contents, to, size);
    VALID(from);
    memmove(contents, from, size);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size) {
    ENTER_CONTENTS(contents, from, size);
    VALID(to);
    memmove(to, contents, size);
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t size) {
    ENTER_CONTENTS(contents, to, size);
    memset(contents, value, size);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD_v2_ptds(CUdeviceptr to, const void *from, size_t size) {
    return cuMemcpyHtoD_v2(to, from, size);
}

CUresult cuMemcpyDtoH_v2_ptds(void *to, CUdeviceptr from, size_t size) {
    return cuMemcpyDtoH_v2(to, from, size);
}

CUresult cuMemsetD8_v2_ptds(CUdeviceptr to, unsigned char value, size_t size) {
    return cuMemsetD8_v2(to, value, size);
}
