/* The nodes are replayed in the order in which they were made, which is one order that they may run
 * in. So the most that is live at any point is the least that the driver can make do with. */
#include "graph_needs.h"

#include <stdlib.h>

struct replay {
    struct gs_table allocations; /* owner: its device's place in `live` */
    uint64_t live[GS_MAX_DEVICES], peak[GS_MAX_DEVICES];
};

static CUresult add_allocation(CUgraphNode node, struct replay *replay)
{
    CUDA_MEM_ALLOC_NODE_PARAMS allocation = {0};
    GS_TRY(DRIVER(cuGraphMemAllocNodeGetParams)(node, &allocation));
    CUdevice device = gs_device_at(&allocation.poolProps.location);
    if (device < 0)
        return CUDA_SUCCESS;
    struct gs_record *record = gs_table_place(&replay->allocations, allocation.dptr);
    if (!record || device >= GS_MAX_DEVICES)
        return CUDA_ERROR_OUT_OF_MEMORY;
    record->bytes = allocation.bytesize;
    record->owner = &replay->live[device];
    replay->live[device] += allocation.bytesize;
    replay->peak[device] = gs_most(replay->peak[device], replay->live[device]);
    return CUDA_SUCCESS;
}

static CUresult add_free(CUgraphNode node, struct replay *replay)
{
    CUdeviceptr pointer;
    struct gs_record record;
    GS_TRY(DRIVER(cuGraphMemFreeNodeGetParams)(node, &pointer));
    if (gs_table_take(&replay->allocations, pointer, &record))
        *(uint64_t *)record.owner -= record.bytes;
    return CUDA_SUCCESS;
}

static CUresult add_graph(CUgraph graph, struct replay *replay);

static CUresult add_node(CUgraphNode node, struct replay *replay)
{
    CUgraphNodeType type;
    CUgraph child;
    /* A node of a kind that the driver will not name is no allocation. */
    if (DRIVER(cuGraphNodeGetType)(node, &type) != CUDA_SUCCESS)
        return CUDA_SUCCESS;
    if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
        return add_allocation(node, replay);
    if (type == CU_GRAPH_NODE_TYPE_MEM_FREE)
        return add_free(node, replay);
    if (type != CU_GRAPH_NODE_TYPE_GRAPH)
        return CUDA_SUCCESS;
    GS_TRY(DRIVER(cuGraphChildGraphNodeGetGraph)(node, &child));
    return add_graph(child, replay);
}

static CUresult add_graph(CUgraph graph, struct replay *replay)
{
    size_t count = 0;
    GS_TRY(DRIVER(cuGraphGetNodes)(graph, NULL, &count));
    if (!count)
        return CUDA_SUCCESS;
    CUgraphNode *nodes = calloc(count, sizeof *nodes);
    CUresult result =
        nodes ? DRIVER(cuGraphGetNodes)(graph, nodes, &count) : CUDA_ERROR_OUT_OF_MEMORY;
    for (size_t index = 0; result == CUDA_SUCCESS && index < count; index++)
        result = add_node(nodes[index], replay);
    free(nodes);
    return result;
}

static CUresult list_needs(const struct replay *replay, struct gs_needs **listed)
{
    struct gs_needs needs = {0};
    for (CUdevice device = 0; device < GS_MAX_DEVICES; device++) {
        struct gs_gpu *gpu;
        if (!replay->peak[device])
            continue;
        GS_TRY(gs_gpu_of_device(device, &gpu));
        needs.on[needs.count++] = (struct gs_need){gpu, device, replay->peak[device]};
    }
    if (!needs.count)
        return CUDA_SUCCESS;
    if (!(*listed = malloc(sizeof needs)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    **listed = needs;
    return CUDA_SUCCESS;
}

CUresult gs_measure_graph(CUgraph graph, struct gs_needs **needs)
{
    *needs = NULL;
    /* Allocation nodes came with CUDA 11.4. */
    if (!gs_driver_has(GS_cuGraphMemAllocNodeGetParams))
        return CUDA_SUCCESS;
    struct replay replay = {0};
    CUresult result = add_graph(graph, &replay);
    free(replay.allocations.records);
    return result == CUDA_SUCCESS ? list_needs(&replay, needs) : result;
}
