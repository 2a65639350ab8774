/* Work that takes time. A context joins its GPU's timeline at its first such work. While it has
 * none queued, all other work is done the moment it is submitted, with no system call. */
#pragma once

#include "driver.h"
#include "timeline.h"

/* What ordering needs to know of a stream. */
struct lane {
    CUcontext context;
    unsigned long long id;
    bool legacy, blocking;
};

/* Work, and the part of it that this process does when it comes up. */
struct task {
    struct work work;
    uint32_t *word; /* that a mark stores in, or that a hold watches */
    unsigned comparison;
    CUhostFn function;
    void *argument;
    uint32_t group, ranks;
};

/* A point in a stream's work. Zeros are one that has passed. */
struct ticket {
    unsigned long long context_id;
    uint32_t channel;
    uint64_t count;
};

bool queue_is_used(void); /* by any context of this process */

/* Those that wait let go of the process's lock meanwhile, so any object may be gone after them. */
CUresult queue_submit(struct lane lane, struct task task);
CUresult queue_follow(struct lane lane, struct ticket ticket);
CUresult queue_ticket(struct lane lane, struct ticket *ticket);
bool queue_has_passed(struct ticket ticket);
void queue_await(struct ticket ticket);
void queue_await_context(CUcontext context);
void queue_drop(CUcontext context);

/* stream.c. Submits the task, or adds its time to the graph that is being captured. */
CUresult stream_submit(CUstream handle, struct task task);
