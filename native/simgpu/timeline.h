/* One GPU's time. It reads no clock and holds no pointer into itself, so the simulated driver keeps
 * it in shared memory and a benchmark runs it in virtual time. Times are in nanoseconds.
 *
 * One context runs at a time, round-robin. It is preempted in mid-kernel when its slice ends, and
 * yields at once when it has nothing to run. Its streams take turns, oldest work first.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { TIMELINE_CONTEXTS = 64, TIMELINE_STREAMS = 32, TIMELINE_QUEUE = 1024, NO_CONTEXT = -1 };
#define TIMELINE_NEVER UINT64_MAX
#define TIMELINE_DEFAULTS ((struct timeline_settings){.slice_ns = 2090000, .switch_ns = 150000})

struct timeline_settings {
    uint64_t slice_ns;
    uint64_t switch_ns;
};

enum work_kind {
    WORK_KERNEL,     /* runs for duration_ns. A graph is one kernel, as long as all its nodes */
    WORK_MARK,       /* stores value at address, unless that is NULL */
    WORK_WAIT,       /* waits, off the GPU, until `stream` of its context has finished `count` */
    WORK_HOLD,       /* waits, off the GPU, for timeline_release */
    WORK_COLLECTIVE, /* spins on the GPU until timeline_release, and is then a kernel */
};

struct work {
    enum work_kind kind;
    uint32_t value;
    uint64_t duration_ns;
    uint32_t *address;
    uint32_t stream;
    uint64_t count;
    uint64_t order; /* set by timeline_submit */
};

struct timeline_stream {
    uint64_t submitted, finished; /* counts of work of every kind, marks too */
};

struct timeline_context {
    bool open;
    uint32_t stream_count; /* none beyond this was used */
    uint64_t useful_ns;    /* in kernels: not switching, and not spinning */
    struct timeline_stream streams[TIMELINE_STREAMS];
};

/* 100 MB, of which only what is used is touched. It starts as zeros: take it from calloc. */
struct timeline {
    struct timeline_settings settings;
    uint64_t now, switch_ends, slice_ends, submissions;
    uint64_t busy_ns; /* in kernels or spinning, which is what NVML sees */
    int loaded;       /* the context that runs, or ran last */
    bool running;
    int context_count; /* none beyond this was used */
    struct timeline_context contexts[TIMELINE_CONTEXTS];
    struct work queues[TIMELINE_CONTEXTS][TIMELINE_STREAMS][TIMELINE_QUEUE];
};

void timeline_start(struct timeline *timeline, struct timeline_settings settings, uint64_t now);

/* Runs the GPU until `now`, and stores the marks that it passes. All other calls act at the time
 * that it last reached. */
void timeline_advance(struct timeline *timeline, uint64_t now);

/* Nothing finishes before this unless more is submitted. TIMELINE_NEVER if nothing can run. */
uint64_t timeline_next_change(const struct timeline *timeline);

/* Returns a context, or NO_CONTEXT. Closing one, as when its process dies, drops its work. */
int timeline_open(struct timeline *timeline);
void timeline_close(struct timeline *timeline, int context);

/* Streams are numbered from 0 and need no making. False if this one is full. */
bool timeline_submit(struct timeline *timeline, int context, uint32_t stream, struct work work);

/* The stream's oldest unfinished work, or NULL if it is empty. */
const struct work *timeline_head(const struct timeline *timeline, int context, uint32_t stream);
bool timeline_is_drained(const struct timeline *timeline, int context);

/* Ends the hold or the spinning at the stream's head. */
void timeline_release(struct timeline *timeline, int context, uint32_t stream);
