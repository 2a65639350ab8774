/* What graph.c and graph_launch.c share. */
#pragma once

#include "driver.h"

struct graph_memory {
    struct range range;
    unsigned nodes;
    bool live;
};

struct CUgraphNode_st {
    struct object object;
    struct graph_memory *memory; /* or, in a child graph node, NULL */
    bool frees;
    CUgraphNode next;
    CUgraph child;
};

/* An executable graph is a copy of its graph's memory nodes, its children's included. */
struct CUgraph_st {
    struct object object;
    CUgraphNode first, last;
    uint64_t duration_ns; /* of the kernels that were captured into it */
    bool frees_on_launch, is_child;
    int gpu;          /* where an executable graph was made, */
    uint64_t charged; /* and what it takes there */
};

void graph_finish(void *graph);
void graph_memory_end_if_unused(struct graph_memory *memory);
void graph_copy_memory_nodes(CUgraph to, CUgraph from);
CUgraph graph_of_memory_nodes(CUgraph graph);
