/* Running graphs. An allocation node has its address at once, and memory from the first upload or
 * launch. That stays with the device, even after the graph is gone, until cuDeviceGraphMemTrim. */
#include "graph.h"
#include "queue.h"

static struct footprint {
    uint64_t live, used, used_high, reserved, reserved_high;
} footprints[MAX_GPUS];

static void set_live(struct graph_memory *memory, bool live) {
    if (memory->live != live)
        footprints[memory->range.gpu].live += live ? memory->range.size : -memory->range.size;
    memory->live = live;
}

CUresult graph_memory_free(struct range *range) {
    struct graph_memory *memory = (struct graph_memory *)range;
    VALID(memory->live);
    set_live(memory, false);
    graph_memory_end_if_unused(memory);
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
    if (!launch) return CUDA_SUCCESS;
    return stream_submit(stream, (struct task){.work.duration_ns = graph->duration_ns});
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) { return submit(graph, stream, true); }
CUresult cuGraphUpload(CUgraphExec graph, CUstream stream) { return submit(graph, stream, false); }

CUresult cuGraphLaunch_ptsz(CUgraphExec graph, CUstream stream) {
    return submit(graph, per_thread(stream), true);
}

CUresult cuGraphUpload_ptsz(CUgraphExec graph, CUstream stream) {
    return submit(graph, per_thread(stream), false);
}

static void finish_executable(void *object) {
    CUgraph graph = object;
    refund(graph->gpu, graph->charged);
    graph_finish(graph);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *handle, CUgraph graph, unsigned long long flags) {
    ENTER();
    VALID(handle && object_is(graph, GRAPH));
    CUcontext context;
    int gpu = context_or_current(NULL, &context) == CUDA_SUCCESS ? context->gpu : ON_HOST;
    uint64_t bytes = state->graph_bytes;
    TRY(charge(gpu, bytes));
    CUgraph copy = object_create(sizeof *copy, GRAPH_EXEC, NULL, finish_executable);
    copy->gpu = gpu;
    copy->charged = bytes;
    copy->frees_on_launch = flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    graph_copy_memory_nodes(copy, graph);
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

CUresult cuGraphExecUpdate(CUgraphExec handle, CUgraph graph, CUgraphNode *failed,
                           CUgraphExecUpdateResult *result) {
    ENTER();
    VALID(object_is(handle, GRAPH_EXEC) && object_is(graph, GRAPH) && result);
    CUgraph old = (CUgraph)handle, new = graph_of_memory_nodes(graph);
    CUgraphNode a = old->first, b = new->first;
    while (a && b && a->frees == b->frees) a = a->next, b = b->next;
    bool same_shape = !a && !b;
    if (same_shape) {
        struct CUgraph_st before = *old;
        old->first = new->first, old->last = new->last;
        old->duration_ns = new->duration_ns;
        new->first = before.first;
    }
    object_destroy(new);
    if (failed) *failed = NULL;
    *result =
        same_shape ? CU_GRAPH_EXEC_UPDATE_SUCCESS : CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
    return same_shape ? CUDA_SUCCESS : CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
}

CUresult cuGraphExecUpdate_v2(CUgraphExec handle, CUgraph graph,
                              CUgraphExecUpdateResultInfo *info) {
    VALID(info);
    info->errorFromNode = NULL;
    return cuGraphExecUpdate(handle, graph, &info->errorNode, &info->result);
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
