/* What a graph's allocation nodes need on each GPU. */
#pragma once

#include "process.h"

struct gs_needs {
    unsigned count;
    struct gs_need {
        struct gs_gpu *gpu;
        CUdevice device;
        uint64_t bytes;
    } on[GS_MAX_DEVICES]; /* by device number, which is the order in which they are locked */
};

/* `needs` is NULL for a graph that allocates nothing, and else the caller's to free. */
CUresult gs_measure_graph(CUgraph graph, struct gs_needs **needs);
