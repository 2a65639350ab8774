/* Where the second build, which also shares a GPU's time, joins the first. In the first build
 * these are nothing. */
#pragma once

#include "process.h"

#ifdef GS_COMPUTE

#include "compute/turns.h"

/* Both need the GPU's context_lock. An ended context is NULL if it is the primary one. */
void gs_context_began(struct gs_gpu *gpu, CUcontext context, bool primary);
void gs_context_ended(struct gs_gpu *gpu, CUcontext context);

#else

#define gs_context_began(gpu, context, primary) ((void)0)
#define gs_context_ended(gpu, context) ((void)0)
#define GS_IN_TURN(stream, is_graph, launch) (launch)
#define GS_AFTER_MARKING(stream, call) (call)
#define GS_WHILE_BUSY(call) (call)

#endif
