/* The unified address space. As on a real GPU, a freed address is soon given out again. */
#include <search.h>
#include <sys/mman.h>

#include "driver.h"

enum { SMALLEST_BLOCK_BITS = 9 };

struct spare {
    CUdeviceptr base;
    struct spare *next;
};

static CUdeviceptr untouched = 1ull << 45; /* far from anything that the kernel maps */
static struct spare *spares[64];
static void *by_address;

static int block_bits(uint64_t size, uint64_t alignment) {
    int bits = SMALLEST_BLOCK_BITS;
    while (1ull << bits < larger(size, alignment)) bits++;
    return bits;
}

CUdeviceptr addresses_take(uint64_t size, uint64_t alignment) {
    int bits = block_bits(size, alignment);
    struct spare *spare = spares[bits];
    CUdeviceptr base = spare ? spare->base : round_up(untouched, 1ull << bits);
    if (spare) spares[bits] = spare->next;
    else untouched = base + (1ull << bits);
    free(spare);
    return base;
}

void addresses_return(CUdeviceptr base, uint64_t size, uint64_t alignment) {
    struct spare **first = &spares[block_bits(size, alignment)], *spare = malloc(sizeof *spare);
    if (!spare) abort();
    *spare = (struct spare){base, *first};
    *first = spare;
}

/* Ranges that overlap compare equal. */
static int compare(const void *first, const void *second) {
    const struct range *a = first, *b = second;
    return a->base < b->base ? -(b->base - a->base >= a->size) : a->base - b->base >= b->size;
}

void range_insert(struct range *range, CUdeviceptr base, uint64_t size, int gpu) {
    range->base = base;
    range->size = size;
    range->gpu = gpu;
    if (!tsearch(range, &by_address, compare)) abort();
}

void range_remove(struct range *range) { tdelete(range, &by_address, compare); }

void range_take(struct range *range, uint64_t size, int gpu) {
    range_insert(range, addresses_take(size, 0), size, gpu);
}

void range_return(void *object) {
    struct range *range = object;
    if (range->contents) munmap(range->contents, range->size);
    range_remove(range);
    addresses_return(range->base, range->size, 0);
}

struct range *range_overlapping(CUdeviceptr base, uint64_t size) {
    struct range **found = tfind(&(struct range){.base = base, .size = size}, &by_address, compare);
    return found ? *found : NULL;
}

void *range_starting_at(CUdeviceptr base, enum kind kind) {
    struct range *range = range_overlapping(base, 1);
    return range && range->base == base && range->object.kind == kind ? range : NULL;
}

void *map_host_memory(uint64_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}
