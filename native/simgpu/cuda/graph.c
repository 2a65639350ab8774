/* Graphs, of which only the memory nodes are kept, in the order in which they were added.
 * An allocation node has its address at once, and memory from the first upload or launch. That
 * memory stays with the device, even after the graph is destroyed, until cuDeviceGraphMemTrim. */
#include "driver.h"

struct graph_memory {
    struct range range;
    unsigned nodes;
    bool live;
};

struct CUgraphNode_st {
    struct object object;
    struct graph_memory *memory;
    bool frees;
    CUgraphNode next;
};

/* An executable graph is a copy of its graph. */
struct CUgraph_st {
    struct object object;
    CUgraphNode first, last;
    bool frees_on_launch;
};

static struct footprint {
    uint64_t live, used, used_high, reserved, reserved_high;
} footprints[MAX_GPUS];

static void end_if_unused(struct graph_memory *memory) {
    if (!memory->nodes && !memory->live) object_destroy(memory);
}

static void set_live(struct graph_memory *memory, bool live) {
    if (memory->live != live)
        footprints[memory->range.gpu].live += live ? memory->range.size : -memory->range.size;
    memory->live = live;
}

CUresult graph_memory_free(struct range *range) {
    struct graph_memory *memory = (struct graph_memory *)range;
    VALID(memory->live);
    set_live(memory, false);
    end_if_unused(memory);
    return CUDA_SUCCESS;
}

static void finish_graph(void *object) {
    for (CUgraphNode node = ((CUgraph)object)->first, next; node; node = next) {
        next = node->next;
        node->memory->nodes--;
        end_if_unused(node->memory);
        object_destroy(node);
    }
}

CUgraph graph_create(void) {
    return object_create(sizeof(struct CUgraph_st), GRAPH, NULL, finish_graph);
}

static void append(CUgraph graph, struct graph_memory *memory, bool frees) {
    CUgraphNode node = object_create(sizeof *node, GRAPH_NODE, NULL, NULL);
    *node = (struct CUgraphNode_st){node->object, memory, frees, NULL};
    memory->nodes++;
    *(graph->last ? &graph->last->next : &graph->first) = node;
    graph->last = node;
}

CUresult graph_add_allocation(CUgraph graph, int gpu, uint64_t size, CUdeviceptr *address) {
    REQUIRE(gpu != ON_HOST, CUDA_ERROR_NOT_SUPPORTED);
    REQUIRE(size < TOO_LARGE, CUDA_ERROR_OUT_OF_MEMORY);
    struct graph_memory *memory = object_create(sizeof *memory, GRAPH_MEMORY, NULL, range_return);
    range_take(&memory->range, size, gpu);
    append(graph, memory, false);
    *address = memory->range.base;
    return CUDA_SUCCESS;
}

CUresult graph_add_free(CUgraph graph, CUdeviceptr address) {
    struct graph_memory *memory = range_starting_at(address, GRAPH_MEMORY);
    VALID(memory);
    for (CUgraphNode node = graph->first; node; node = node->next)
        VALID(node->memory != memory || !node->frees);
    append(graph, memory, true);
    return CUDA_SUCCESS;
}

/* The most that is live on a GPU at any point of a launch. */
static uint64_t peak_bytes(CUgraph graph, int gpu) {
    int64_t live = footprints[gpu].live, peak = live;
    for (CUgraphNode node = graph->first; node; node = node->next) {
        const struct range *range = &node->memory->range;
        if (range->gpu != gpu || (!node->frees && node->memory->live)) continue;
        live += node->frees ? -range->size : range->size;
        if (live > peak) peak = live;
    }
    return peak;
}

static CUresult map_memory(CUgraph graph) {
    for (uint32_t gpu = 0; graph->first && gpu < state->gpu_count; gpu++) {
        struct footprint *footprint = &footprints[gpu];
        uint64_t peak = peak_bytes(graph, gpu), needed = round_up(peak, state->pool_chunk_bytes);
        if (needed > footprint->reserved) {
            TRY(charge(gpu, needed - footprint->reserved));
            footprint->reserved = needed;
        }
        footprint->used = larger(footprint->used, peak);
        footprint->used_high = larger(footprint->used_high, footprint->used);
        footprint->reserved_high = larger(footprint->reserved_high, footprint->reserved);
    }
    return CUDA_SUCCESS;
}

static CUresult submit(CUgraphExec handle, CUstream stream, bool launch) {
    ENTER();
    CUcontext context;
    struct capture *capture;
    VALID(object_is(handle, GRAPH_EXEC));
    TRY(stream_use(stream, &context, &capture));
    REQUIRE(!capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    CUgraph graph = (CUgraph)handle;
    for (CUgraphNode node = graph->first; launch && node; node = node->next)
        VALID(node->frees || !node->memory->live || graph->frees_on_launch);
    TRY(map_memory(graph));
    for (CUgraphNode node = graph->first; launch && node; node = node->next)
        set_live(node->memory, !node->frees);
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) { return submit(graph, stream, true); }
CUresult cuGraphUpload(CUgraphExec graph, CUstream stream) { return submit(graph, stream, false); }

CUresult cuGraphLaunch_ptsz(CUgraphExec graph, CUstream stream) {
    return submit(graph, per_thread(stream), true);
}

CUresult cuGraphUpload_ptsz(CUgraphExec graph, CUstream stream) {
    return submit(graph, per_thread(stream), false);
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
    ENTER();
    VALID(graph && !flags);
    *graph = graph_create();
    return CUDA_SUCCESS;
}

static CUresult destroy(void *graph, enum kind kind) {
    ENTER();
    VALID(object_is(graph, kind));
    object_destroy(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) { return destroy(graph, GRAPH); }
CUresult cuGraphExecDestroy(CUgraphExec graph) { return destroy(graph, GRAPH_EXEC); }

CUresult cuGraphAddMemAllocNode(CUgraphNode *node, CUgraph graph, UNUSED const CUgraphNode *after,
                                UNUSED size_t count, CUDA_MEM_ALLOC_NODE_PARAMS *parameters) {
    ENTER();
    int gpu;
    VALID(node && object_is(graph, GRAPH) && parameters && parameters->bytesize);
    VALID(parameters->poolProps.allocType == CU_MEM_ALLOCATION_TYPE_PINNED);
    TRY(gpu_at(&parameters->poolProps.location, &gpu));
    TRY(graph_add_allocation(graph, gpu, parameters->bytesize, &parameters->dptr));
    *node = graph->last;
    return CUDA_SUCCESS;
}

CUresult cuGraphAddMemFreeNode(CUgraphNode *node, CUgraph graph, UNUSED const CUgraphNode *after,
                               UNUSED size_t count, CUdeviceptr address) {
    ENTER();
    VALID(node && object_is(graph, GRAPH));
    TRY(graph_add_free(graph, address));
    *node = graph->last;
    return CUDA_SUCCESS;
}

CUresult cuGraphAddNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                        CUgraphNodeParams *parameters) {
    VALID(parameters);
    if (parameters->type == CU_GRAPH_NODE_TYPE_MEM_FREE)
        return cuGraphAddMemFreeNode(node, graph, after, count, parameters->free.dptr);
    REQUIRE(parameters->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC, CUDA_ERROR_NOT_SUPPORTED);
    CUDA_MEM_ALLOC_NODE_PARAMS allocation = {.poolProps = parameters->alloc.poolProps,
                                             .bytesize = parameters->alloc.bytesize};
    TRY(cuGraphAddMemAllocNode(node, graph, after, count, &allocation));
    parameters->alloc.dptr = allocation.dptr;
    return CUDA_SUCCESS;
}

CUresult cuGraphAddNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                           UNUSED const CUgraphEdgeData *edges, size_t count,
                           CUgraphNodeParams *parameters) {
    return cuGraphAddNode(node, graph, after, count, parameters);
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    ENTER();
    VALID(object_is(graph, GRAPH) && count);
    size_t found = 0;
    for (CUgraphNode node = graph->first; node; node = node->next, found++)
        if (nodes && found < *count) nodes[found] = node;
    for (size_t i = found; nodes && i < *count; i++) nodes[i] = NULL;
    *count = nodes ? smaller(found, *count) : found;
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) {
    ENTER();
    VALID(object_is(node, GRAPH_NODE) && type);
    *type = node->frees ? CU_GRAPH_NODE_TYPE_MEM_FREE : CU_GRAPH_NODE_TYPE_MEM_ALLOC;
    return CUDA_SUCCESS;
}

CUresult cuGraphMemAllocNodeGetParams(CUgraphNode node, CUDA_MEM_ALLOC_NODE_PARAMS *parameters) {
    ENTER();
    VALID(object_is(node, GRAPH_NODE) && !node->frees && parameters);
    const struct range *range = &node->memory->range;
    *parameters = (CUDA_MEM_ALLOC_NODE_PARAMS){.bytesize = range->size, .dptr = range->base};
    parameters->poolProps.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    parameters->poolProps.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    parameters->poolProps.location.id = device_of(range->gpu);
    return CUDA_SUCCESS;
}

CUresult cuGraphMemFreeNodeGetParams(CUgraphNode node, CUdeviceptr *address) {
    ENTER();
    VALID(object_is(node, GRAPH_NODE) && node->frees && address);
    *address = node->memory->range.base;
    return CUDA_SUCCESS;
}

CUresult cuGraphAddNode_v3(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                           const CUgraphEdgeData *edges, size_t count,
                           CUgraphNodeParams *parameters) {
    return cuGraphAddNode_v2(node, graph, after, edges, count, parameters);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *handle, CUgraph graph, unsigned long long flags) {
    ENTER();
    VALID(handle && object_is(graph, GRAPH));
    CUgraph copy = object_create(sizeof *copy, GRAPH_EXEC, NULL, finish_graph);
    copy->frees_on_launch = flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    for (CUgraphNode node = graph->first; node; node = node->next)
        append(copy, node->memory, node->frees);
    *handle = (CUgraphExec)copy;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate(CUgraphExec *handle, CUgraph graph, UNUSED CUgraphNode *failed,
                            UNUSED char *log, UNUSED size_t log_size) {
    return cuGraphInstantiateWithFlags(handle, graph, 0);
}

CUresult cuGraphInstantiate_v2(CUgraphExec *handle, CUgraph graph, UNUSED CUgraphNode *failed,
                               UNUSED char *log, UNUSED size_t log_size) {
    return cuGraphInstantiateWithFlags(handle, graph, 0);
}

static CUresult instantiate(CUgraphExec *handle, CUgraph graph,
                            CUDA_GRAPH_INSTANTIATE_PARAMS *parameters, CUstream null_stream) {
    VALID(parameters);
    parameters->hErrNode_out = NULL;
    parameters->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
    TRY(cuGraphInstantiateWithFlags(handle, graph, parameters->flags));
    CUresult result = CUDA_SUCCESS;
    if (parameters->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD)
        result = cuGraphUpload(*handle, parameters->hUploadStream ?: null_stream);
    if (result == CUDA_SUCCESS) parameters->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
    else cuGraphExecDestroy(*handle);
    return result;
}

CUresult cuGraphInstantiateWithParams(CUgraphExec *handle, CUgraph graph,
                                      CUDA_GRAPH_INSTANTIATE_PARAMS *parameters) {
    return instantiate(handle, graph, parameters, CU_STREAM_LEGACY);
}

CUresult cuGraphInstantiateWithParams_ptsz(CUgraphExec *handle, CUgraph graph,
                                           CUDA_GRAPH_INSTANTIATE_PARAMS *parameters) {
    return instantiate(handle, graph, parameters, CU_STREAM_PER_THREAD);
}

#define ENTER_FOOTPRINT(device)                                                                    \
    ENTER();                                                                                       \
    int gpu;                                                                                       \
    TRY(gpu_of(device, &gpu));                                                                     \
    struct footprint *footprint = &footprints[gpu]

CUresult cuDeviceGraphMemTrim(CUdevice device) {
    ENTER_FOOTPRINT(device);
    uint64_t keep =
        smaller(round_up(footprint->live, state->pool_chunk_bytes), footprint->reserved);
    refund(gpu, footprint->reserved - keep);
    footprint->reserved = keep;
    footprint->used = footprint->live;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attribute,
                                      void *value) {
    ENTER_FOOTPRINT(device);
    VALID(value && attribute <= CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH);
    const uint64_t values[] = {
        [CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT] = footprint->used,
        [CU_GRAPH_MEM_ATTR_USED_MEM_HIGH] = footprint->used_high,
        [CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT] = footprint->reserved,
        [CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH] = footprint->reserved_high,
    };
    *(uint64_t *)value = values[attribute];
    return CUDA_SUCCESS;
}

CUresult cuDeviceSetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attribute,
                                      void *value) {
    ENTER_FOOTPRINT(device);
    VALID(value && *(uint64_t *)value == 0);
    if (attribute == CU_GRAPH_MEM_ATTR_USED_MEM_HIGH) footprint->used_high = footprint->used;
    else if (attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH)
        footprint->reserved_high = footprint->reserved;
    else return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}
