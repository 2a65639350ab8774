/* Marks: commands in a stream with which the GPU stores a number in `activity`. */
#pragma once

#include <time.h>

#include "../driver.h"
#include "../settings.h"
#include "layout.h"

static inline uint64_t gs_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static inline void gs_pause(uint64_t nanoseconds)
{
    struct timespec length = {(time_t)(nanoseconds / 1000000000), nanoseconds % 1000000000};
    nanosleep(&length, NULL);
}

/* Registers `view` with a context, and sends one mark to `lanes`, at `offset` in the file.
 * Returns the GPU's address for them, or 0 with a `problem`. */
CUdeviceptr gs_try_marks(CUcontext context, void *view, size_t offset, struct gs_lane *lanes,
                         char problem[GS_PROBLEM_LENGTH]);

/* Queues nothing in a stream that has begun to capture. */
CUresult gs_queue_mark(CUcontext context, CUstream stream, CUdeviceptr lanes, unsigned lane,
                       uint32_t number);
