/* Graph memory. The driver backs a graph's allocation nodes when it is uploaded or launched. A
 * launch cannot be taken back, but an upload can, so a graph that allocates is uploaded first and
 * launched only if what that took fits. Other graphs are launched untouched. */
#include <stdlib.h>

#include "compute.h"
#include "graph_needs.h"
#include "reserves.h"

/* Takes over `needs`, which may be NULL. */
static bool set_needs(CUgraphExec executable, struct gs_needs *needs)
{
    struct gs_record old;
    if (gs_take(&gs.graphs, (uintptr_t)executable, &old))
        free(old.owner);
    if (!needs)
        return true;
    GS_STORE(gs.has_graphs, true);
    if (gs_put(&gs.graphs, (struct gs_record){.key = (uintptr_t)executable, .owner = needs}))
        return true;
    free(needs);
    return false;
}

static const struct gs_needs *needs_of(CUgraphExec executable)
{
    struct gs_record record;
    bool allocates = GS_LOAD(gs.has_graphs) && gs_get(&gs.graphs, (uintptr_t)executable, &record);
    return allocates ? record.owner : NULL;
}

static CUresult upload_locked(CUgraphExec executable, CUstream stream, const struct gs_needs *needs)
{
    struct gs_reserve *reserves[GS_MAX_DEVICES];
    for (unsigned index = 0; index < needs->count; index++) {
        const struct gs_need *need = &needs->on[index];
        if (!(reserves[index] = gs_reserve_of(need->gpu, need->device, NULL)))
            return CUDA_ERROR_OUT_OF_MEMORY;
        if (!gs_begin_growth(reserves[index], need->bytes))
            return gs_refuse(need->gpu, need->bytes, "this graph");
    }
    GS_TRY(DRIVER(cuGraphUpload)(executable, stream));
    for (unsigned index = 0; index < needs->count; index++) {
        if (gs_end_growth(reserves[index]))
            continue;
        gs_take_back_growth(reserves[index]);
        return gs_refuse(needs->on[index].gpu, needs->on[index].bytes, "this graph");
    }
    return CUDA_SUCCESS;
}

/* Waits with no lock held, or one GPU's slow call would hold up the others. */
static void lock_all(const struct gs_needs *needs)
{
    for (unsigned held = 0; held < needs->count;) {
        pthread_mutex_t *next = &needs->on[held].gpu->reserve_lock;
        if (held ? gs_try_lock(next) : pthread_mutex_lock(next) == 0) {
            held++;
            continue;
        }
        while (held)
            pthread_mutex_unlock(&needs->on[--held].gpu->reserve_lock);
        pthread_mutex_lock(next);
        pthread_mutex_unlock(next);
    }
}

static CUresult upload_if_it_fits(CUgraphExec executable, CUstream stream,
                                  const struct gs_needs *needs)
{
    lock_all(needs);
    CUresult result = upload_locked(executable, stream, needs);
    for (unsigned index = 0; index < needs->count; index++) {
        if (result != CUDA_SUCCESS)
            gs_settle_reserves(needs->on[index].gpu);
        pthread_mutex_unlock(&needs->on[index].gpu->reserve_lock);
    }
    return result;
}

static CUresult upload(__typeof__(&cuGraphUpload) call, CUgraphExec executable, CUstream stream)
{
    const struct gs_needs *needs = needs_of(executable);
    if (!needs || gs_is_capturing(stream))
        return call(executable, stream);
    return upload_if_it_fits(executable, stream, needs);
}

CUresult cuGraphUpload(CUgraphExec executable, CUstream stream)
{
    return upload(DRIVER(cuGraphUpload), executable, stream);
}

CUresult cuGraphUpload_ptsz(CUgraphExec executable, CUstream stream)
{
    return upload(DRIVER(cuGraphUpload_ptsz), executable, gs_per_thread(stream));
}

static CUresult launch(__typeof__(&cuGraphLaunch) call, CUgraphExec executable, CUstream stream)
{
    const struct gs_needs *needs = needs_of(executable);
    if (!needs || gs_is_capturing(stream))
        return call(executable, stream);
    /* Whatever else is wrong, the launch itself says it best. */
    if (upload_if_it_fits(executable, stream, needs) == CUDA_ERROR_OUT_OF_MEMORY)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = call(executable, stream);
    for (unsigned index = 0; index < needs->count; index++)
        gs_settle_reserves(needs->on[index].gpu);
    return result;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream)
{
    return GS_IN_TURN(stream, true, launch(DRIVER(cuGraphLaunch), executable, stream));
}

CUresult cuGraphLaunch_ptsz(CUgraphExec executable, CUstream stream)
{
    stream = gs_per_thread(stream);
    return GS_IN_TURN(stream, true, launch(DRIVER(cuGraphLaunch_ptsz), executable, stream));
}

CUresult cuGraphExecDestroy(CUgraphExec executable)
{
    struct gs_record record;
    if (!gs_take(&gs.graphs, (uintptr_t)executable, &record))
        return DRIVER(cuGraphExecDestroy)(executable);
    CUresult result = DRIVER(cuGraphExecDestroy)(executable);
    if (result != CUDA_SUCCESS && gs_put(&gs.graphs, record))
        return result;
    struct gs_needs *needs = record.owner;
    for (unsigned index = 0; index < needs->count; index++)
        gs_settle_reserves(needs->on[index].gpu);
    free(needs);
    return result;
}

static CUresult note_needs(CUgraphExec executable, CUgraph graph)
{
    struct gs_needs *needs;
    GS_TRY(gs_measure_graph(graph, &needs));
    return set_needs(executable, needs) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult end_instantiate(CUresult result, CUgraphExec *executable, CUgraph graph)
{
    GS_TRY(result);
    result = note_needs(*executable, graph);
    if (result != CUDA_SUCCESS)
        DRIVER(cuGraphExecDestroy)(*executable);
    return result;
}

#define INSTANTIATE_WITH_LOG(name) \
    CUresult name(CUgraphExec *executable, CUgraph graph, CUgraphNode *bad_node, char *log, \
                  size_t log_size) \
    { \
        CUresult result = DRIVER(name)(executable, graph, bad_node, log, log_size); \
        return end_instantiate(result, executable, graph); \
    }

INSTANTIATE_WITH_LOG(cuGraphInstantiate)
INSTANTIATE_WITH_LOG(cuGraphInstantiate_v2)

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long flags)
{
    CUresult result = DRIVER(cuGraphInstantiateWithFlags)(executable, graph, flags);
    return end_instantiate(result, executable, graph);
}

/* This one can upload as well. For a graph that allocates, that is done as a step of its own. */
static CUresult instantiate(__typeof__(&cuGraphInstantiateWithParams) call,
                            __typeof__(&cuGraphUpload) checked_upload, CUgraphExec *executable,
                            CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *parameters)
{
    struct gs_needs *needs = NULL;
    if (parameters && parameters->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD)
        gs_measure_graph(graph, &needs);
    if (!needs)
        return end_instantiate(call(executable, graph, parameters), executable, graph);
    free(needs);
    parameters->flags ^= CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
    CUresult result = end_instantiate(call(executable, graph, parameters), executable, graph);
    parameters->flags ^= CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
    GS_TRY(result);
    result = checked_upload(*executable, parameters->hUploadStream);
    if (result != CUDA_SUCCESS) {
        cuGraphExecDestroy(*executable);
        *executable = NULL;
        parameters->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
    }
    return result;
}

CUresult cuGraphInstantiateWithParams(CUgraphExec *executable, CUgraph graph,
                                      CUDA_GRAPH_INSTANTIATE_PARAMS *parameters)
{
    return instantiate(DRIVER(cuGraphInstantiateWithParams), cuGraphUpload, executable, graph,
                       parameters);
}

CUresult cuGraphInstantiateWithParams_ptsz(CUgraphExec *executable, CUgraph graph,
                                           CUDA_GRAPH_INSTANTIATE_PARAMS *parameters)
{
    return instantiate(DRIVER(cuGraphInstantiateWithParams_ptsz), cuGraphUpload_ptsz, executable,
                       graph, parameters);
}

CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphNode *bad_node,
                           CUgraphExecUpdateResult *outcome)
{
    GS_TRY(DRIVER(cuGraphExecUpdate)(executable, graph, bad_node, outcome));
    return needs_of(executable) ? note_needs(executable, graph) : CUDA_SUCCESS;
}

CUresult cuGraphExecUpdate_v2(CUgraphExec executable, CUgraph graph,
                              CUgraphExecUpdateResultInfo *outcome)
{
    GS_TRY(DRIVER(cuGraphExecUpdate_v2)(executable, graph, outcome));
    return needs_of(executable) ? note_needs(executable, graph) : CUDA_SUCCESS;
}
