/* Allocations whose lifetimes do not overlap share addresses within a graph. So what it needs is
 * the size of the addresses that its nodes cover, not the sum of their sizes. */
#include "graph_needs.h"

#include <stdlib.h>

struct range {
    CUdevice device;
    uint64_t start, end;
};

struct ranges {
    struct range *items;
    size_t count, capacity;
};

static CUresult add_allocation(CUgraphNode node, struct ranges *ranges)
{
    CUDA_MEM_ALLOC_NODE_PARAMS allocation = {0};
    GS_TRY(DRIVER(cuGraphMemAllocNodeGetParams)(node, &allocation));
    CUdevice device = gs_device_at(&allocation.poolProps.location);
    if (device < 0)
        return CUDA_SUCCESS;
    if (ranges->count == ranges->capacity) {
        ranges->capacity = 2 * ranges->capacity + 16;
        struct range *items = realloc(ranges->items, ranges->capacity * sizeof *items);
        if (!items)
            return CUDA_ERROR_OUT_OF_MEMORY;
        ranges->items = items;
    }
    ranges->items[ranges->count++] =
        (struct range){device, allocation.dptr, gs_plus(allocation.dptr, allocation.bytesize)};
    return CUDA_SUCCESS;
}

static CUresult add_graph(CUgraph graph, struct ranges *ranges);

static CUresult add_node(CUgraphNode node, struct ranges *ranges)
{
    CUgraphNodeType type;
    CUgraph child;
    /* A node of a kind that the driver will not name is no allocation. */
    if (DRIVER(cuGraphNodeGetType)(node, &type) != CUDA_SUCCESS)
        return CUDA_SUCCESS;
    if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
        return add_allocation(node, ranges);
    if (type != CU_GRAPH_NODE_TYPE_GRAPH)
        return CUDA_SUCCESS;
    GS_TRY(DRIVER(cuGraphChildGraphNodeGetGraph)(node, &child));
    return add_graph(child, ranges);
}

static CUresult add_graph(CUgraph graph, struct ranges *ranges)
{
    size_t count = 0;
    GS_TRY(DRIVER(cuGraphGetNodes)(graph, NULL, &count));
    if (!count)
        return CUDA_SUCCESS;
    CUgraphNode *nodes = calloc(count, sizeof *nodes);
    CUresult result =
        nodes ? DRIVER(cuGraphGetNodes)(graph, nodes, &count) : CUDA_ERROR_OUT_OF_MEMORY;
    for (size_t index = 0; result == CUDA_SUCCESS && index < count; index++)
        result = add_node(nodes[index], ranges);
    free(nodes);
    return result;
}

static int by_device_and_start(const void *left, const void *right)
{
    const struct range *one = left, *other = right;
    if (one->device != other->device)
        return one->device - other->device;
    return (one->start > other->start) - (one->start < other->start);
}

static CUresult add_up(struct ranges *ranges, struct gs_needs *needs)
{
    qsort(ranges->items, ranges->count, sizeof *ranges->items, by_device_and_start);
    struct gs_need *need = NULL;
    uint64_t covered_to = 0;
    for (struct range *range = ranges->items; range < ranges->items + ranges->count; range++) {
        if (!need || need->device != range->device) {
            struct gs_gpu *gpu;
            GS_TRY(gs_gpu_of_device(range->device, &gpu));
            need = &needs->on[needs->count++];
            *need = (struct gs_need){gpu, range->device, 0};
            covered_to = 0;
        }
        need->bytes += gs_minus(range->end, gs_most(range->start, covered_to));
        covered_to = gs_most(covered_to, range->end);
    }
    return CUDA_SUCCESS;
}

CUresult gs_measure_graph(CUgraph graph, struct gs_needs **needs)
{
    *needs = NULL;
    /* Allocation nodes came with CUDA 11.4. */
    if (!gs_driver_has(GS_cuGraphMemAllocNodeGetParams))
        return CUDA_SUCCESS;
    struct ranges ranges = {0};
    CUresult result = add_graph(graph, &ranges);
    if (result == CUDA_SUCCESS && ranges.count) {
        size_t devices = gs_least(ranges.count, GS_MAX_DEVICES);
        *needs = calloc(1, sizeof **needs + devices * sizeof(struct gs_need));
        result = *needs ? add_up(&ranges, *needs) : CUDA_ERROR_OUT_OF_MEMORY;
    }
    free(ranges.items);
    if (result != CUDA_SUCCESS) {
        free(*needs);
        *needs = NULL;
    }
    return result;
}
