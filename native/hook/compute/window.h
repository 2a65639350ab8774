/* What the hook decides at a launch: whether to wait, and when to mark.
 *
 * Nothing here calls the system or the driver, so the benchmark runs it in virtual time. There is
 * one window for each process and GPU. Its caller holds a lock around each call but the first, and
 * never while it sleeps. A launch into a stream that is not capturing goes so:
 *
 *     if (gs_window_passes(window, gate))
 *         return launch();
 *     struct gs_launch it = {.lane = lane_of(stream), .graph = is_graph};
 *     while (!gs_window_admits(window, &it, gate, now())) {
 *         mark(stream, gs_window_flush(window, it.lane, now()));
 *         sleep(it.pause_ns);
 *     }
 *     if (launch() == CUDA_SUCCESS)
 *         mark(stream, gs_window_launched(window, &it, now()));
 *
 * `mark` does nothing for 0. Otherwise it queues a store of the number to the lane's `completed`,
 * or calls gs_window_forget if it cannot. A lane's marks must be queued in the order of their
 * numbers. No launch waits for another stream's unmarked work, so a thread need only ever mark the
 * stream that the program has just named.
 */
#pragma once

#include <stdbool.h>

#include "layout.h"

#define GS_WINDOW_MARKS 96

struct gs_launch {
    unsigned lane; /* below GS_LANES; streams may share one, at some cost in accuracy */
    bool graph;
    uint64_t pause_ns; /* how long to sleep after a refusal */
    /* The window's own, and zero at first. */
    bool at_gate, unwatched;
    uint64_t refused_at;
};

struct gs_pending_mark {
    uint64_t queued_at;
    uint32_t number;
    uint16_t launches;
    uint8_t lane;
    bool graph;
};

struct gs_window {
    struct gs_activity_slot *slot;
    /* The rest is private. */
    unsigned width, graphs; /* how many launches may be queued, and how many of them graphs */
    bool filled; /* a launch has waited for the oldest mark */
    unsigned mark_count;
    struct gs_pending_mark marks[GS_WINDOW_MARKS]; /* oldest first */
    uint16_t unmarked[GS_LANES];
};

/* `slot` is this process's, and has been cleared. A trial mark must leave its lane's two numbers
 * equal. */
void gs_window_init(struct gs_window *window, struct gs_activity_slot *slot);

/* Counts the launch, and says whether that is all there is to do. It needs no lock: the arbiter
 * asks only whether the count has moved, so one that two threads lose does no harm. */
static inline bool gs_window_passes(struct gs_window *window, const struct gs_gate *gate)
{
    uint32_t *launches = &window->slot->launches;
    __atomic_store_n(launches, __atomic_load_n(launches, __ATOMIC_RELAXED) + 1, __ATOMIC_RELAXED);
    return __atomic_load_n(&gate->mode, __ATOMIC_RELAXED) == GS_GATE_UNWATCHED;
}

/* Must be asked again until it says yes, which it does within two seconds. */
bool gs_window_admits(struct gs_window *window, struct gs_launch *launch,
                      const struct gs_gate *gate, uint64_t now_ns);

/* The number of the mark to queue behind the launch, or 0. */
uint32_t gs_window_launched(struct gs_window *window, const struct gs_launch *launch,
                            uint64_t now_ns);

/* The same for a lane's unmarked launches. Also call it before the program waits for the stream. */
uint32_t gs_window_flush(struct gs_window *window, unsigned lane, uint64_t now_ns);

/* The lane's marks will not arrive: one could not be queued, or its context is gone. */
void gs_window_forget(struct gs_window *window, unsigned lane);
