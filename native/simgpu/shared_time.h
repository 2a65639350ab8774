/* Each GPU's timeline, on the real clock, in a file that its processes share. Nobody runs it in
 * the background: whoever looks brings it up to now.
 * gpushare/sandbox/hardware/timeline.py reads it. */
#pragma once

#include "state.h"
#include "timeline.h"

enum { MAX_TALLIES = 4096, MAX_COLLECTIVES = 1024, MAX_SAMPLES = 71 };
enum { SAMPLE_PERIOD_NS = 200000000, SAMPLE_DELAY_NS = 100000000 };

/* A context's useful time, which outlives it. */
struct tally {
    uint64_t useful_ns;
    uint32_t pid, own_pid;
    uint64_t pid_namespace;
};

/* As in the real driver, all of a period's use goes to the one process that ran last. It goes on
 * being named, with 0 %, for as long as it keeps its context. */
struct sample {
    uint64_t at;
    uint32_t percent;
    uint32_t tally;
    bool named;
};

struct shared_time {
    struct timeline_settings settings; /* zeros stand for the defaults */
    uint64_t tally_count;              /* ever made; tallies is a ring */
    struct tally tallies[MAX_TALLIES];
    uint64_t sample_count; /* likewise */
    struct sample samples[MAX_SAMPLES];
    uint64_t next_sample, sampled_busy_ns, next_sweep;
    _Atomic uint32_t arrivals[MAX_COLLECTIVES]; /* the first GPU's serve all */
    struct {
        int holder;
        uint32_t tally;
    } owners[TIMELINE_CONTEXTS];
    struct timeline timeline;
};

uint64_t monotonic_ns(void);

bool time_has_begun(int gpu);

/* Callers run one of these at a time. NULL if the GPU's file cannot be used. */
struct shared_time *time_map(int gpu);
struct shared_time *time_lock(int gpu); /* and advance */
void time_unlock(int gpu);
void time_close_after_fork(void);

/* Under the lock. Returns a context of the timeline, or NO_CONTEXT. */
int time_open_context(struct shared_time *time, int holder);
