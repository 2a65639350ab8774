/* Building graphs. Only memory nodes and child graphs are kept, in the order of their adding. */
#include "graph.h"

void graph_memory_end_if_unused(struct graph_memory *memory) {
    if (!memory->nodes && !memory->live) object_destroy(memory);
}

void graph_finish(void *object) {
    for (CUgraphNode node = ((CUgraph)object)->first, next; node; node = next) {
        next = node->next;
        if (node->child) object_destroy(node->child);
        else if (--node->memory->nodes == 0) graph_memory_end_if_unused(node->memory);
        object_destroy(node);
    }
}

CUgraph graph_create(void) {
    return object_create(sizeof(struct CUgraph_st), GRAPH, NULL, graph_finish);
}

static void append(CUgraph graph, struct graph_memory *memory, bool frees) {
    CUgraphNode node = object_create(sizeof *node, GRAPH_NODE, NULL, NULL);
    *node = (struct CUgraphNode_st){node->object, memory, frees, NULL, NULL};
    if (memory) memory->nodes++;
    *(graph->last ? &graph->last->next : &graph->first) = node;
    graph->last = node;
}

void graph_copy_memory_nodes(CUgraph to, CUgraph from) {
    to->duration_ns += from->duration_ns;
    for (CUgraphNode node = from->first; node; node = node->next)
        if (node->child) graph_copy_memory_nodes(to, node->child);
        else append(to, node->memory, node->frees);
}

CUgraph graph_of_memory_nodes(CUgraph graph) {
    CUgraph copy = graph_create();
    graph_copy_memory_nodes(copy, graph);
    return copy;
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

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
    ENTER();
    VALID(graph && !flags);
    *graph = graph_create();
    return CUDA_SUCCESS;
}

static CUresult destroy(void *graph, enum kind kind) {
    ENTER();
    VALID(object_is(graph, kind) && !((CUgraph)graph)->is_child);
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

/* A graph with memory nodes can be moved into a parent, but not cloned. */
static CUresult add_child(CUgraphNode *node, CUgraph graph, CUgraph child, bool move) {
    ENTER();
    VALID(node && object_is(graph, GRAPH) && !graph->is_child);
    VALID(object_is(child, GRAPH) && !child->is_child && child != graph);
    if (!move) {
        child = graph_of_memory_nodes(child);
        bool has_memory = child->first;
        if (has_memory) object_destroy(child);
        REQUIRE(!has_memory, CUDA_ERROR_NOT_SUPPORTED);
    }
    append(graph, NULL, false);
    child->is_child = true;
    graph->last->child = child;
    *node = graph->last;
    return CUDA_SUCCESS;
}

CUresult cuGraphAddChildGraphNode(CUgraphNode *node, CUgraph graph, UNUSED const CUgraphNode *after,
                                  UNUSED size_t count, CUgraph child) {
    return add_child(node, graph, child, false);
}

CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph *child) {
    ENTER();
    VALID(object_is(node, GRAPH_NODE) && node->child && child);
    *child = node->child;
    return CUDA_SUCCESS;
}

CUresult cuGraphAddNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                        CUgraphNodeParams *parameters) {
    VALID(parameters);
    if (parameters->type == CU_GRAPH_NODE_TYPE_GRAPH)
        return add_child(node, graph, parameters->graph.graph,
                         parameters->graph.ownership == CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE);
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
    *type = node->child   ? CU_GRAPH_NODE_TYPE_GRAPH
            : node->frees ? CU_GRAPH_NODE_TYPE_MEM_FREE
                          : CU_GRAPH_NODE_TYPE_MEM_ALLOC;
    return CUDA_SUCCESS;
}

CUresult cuGraphMemAllocNodeGetParams(CUgraphNode node, CUDA_MEM_ALLOC_NODE_PARAMS *parameters) {
    ENTER();
    VALID(object_is(node, GRAPH_NODE) && node->memory && !node->frees && parameters);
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
