/* One container on one card, as the policy sees it. Times are in seconds, and shares in cards. */
#pragma once

#include "signs.h"

enum gs_role {
    GS_NORMAL,
    GS_CRITICAL,
    GS_MEASURED, /* charged, and never held */
};

struct gs_terms {
    enum gs_role role;
    double weight; /* above 0 */
    double limit;  /* 1 for none */
};

/* Sums over recent ticks of one kind, in which its gate was open. */
struct gs_pace {
    double time, busy, finished;
};

/* It starts as zeros, but for its terms. */
struct gs_contender {
    struct gs_terms terms;
    struct gs_signs signs; /* given before each tick */

    enum gs_gate_mode mode;
    double queue_scale; /* of the queue target */
    double used, waited, watched;

    /* The rest is the policy's own. */
    double active_at; /* when it last was busy, waited or launched */
    double rested_at; /* when it last had been idle for a while */
    bool wants, holds, light, was_alone;
    double charge; /* for this tick */
    struct gs_pace alone, shared;
    double uncharged; /* what its launches beside others will have cost */
    double lead;      /* its virtual time less that of the one furthest behind */
    double drain, draining; /* what it has used behind a closed gate: lately, and this time */
    double cap_spent, priority_spent; /* what its two buckets lack */
    bool capped, demoted;
};

static inline double gs_min(double a, double b)
{
    return a < b ? a : b;
}

static inline double gs_max(double a, double b)
{
    return a > b ? a : b;
}
