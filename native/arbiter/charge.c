/* The GPU gives busy contexts equal slices, so they are charged equally. But one with little queued
 * waits out a neighbour's slice, and then uses a fraction of its own. Its launches tell how much:
 * each costs what it did while the container had the card to itself. */
#include "charge.h"

#include <math.h>

static const double PACE_MEMORY = 0.1, LEAST_SAMPLE = 0.008, TRIAL = 0.025, MOST_UNCHARGED = 0.05;
/* Longer launches fill their slices. */
static const double LONGEST_METERED_LAUNCH = 0.002;

static void add_tick(struct gs_pace *pace, const struct gs_signs *signs, double elapsed)
{
    double kept = 1 - gs_min(1, elapsed / PACE_MEMORY);
    pace->time = pace->time * kept + elapsed;
    pace->busy = pace->busy * kept + (signs->busy ? elapsed : 0);
    pace->finished = pace->finished * kept + signs->finished;
}

static bool is_open(const struct gs_contender *one)
{
    return one->mode == GS_GATE_OPEN || one->mode == GS_GATE_UNBOUNDED;
}

static bool launches_often(const struct gs_contender *one)
{
    return one->alone.time >= LEAST_SAMPLE &&
           one->alone.finished * LONGEST_METERED_LAUNCH > one->alone.time;
}

static bool is_metered(const struct gs_contender *one, unsigned busy)
{
    return one->wants && is_open(one) && busy > one->signs.busy && launches_often(one);
}

static void learn(struct gs_contender *one, unsigned busy, double elapsed)
{
    bool alone = busy == one->signs.busy;
    if (one->wants && is_open(one) && alone == one->was_alone)
        add_tick(alone ? &one->alone : &one->shared, &one->signs, elapsed);
    one->was_alone = alone;
}

static double metered_charge(struct gs_contender *one, unsigned busy, double elapsed)
{
    double cost = one->signs.finished * one->alone.busy / one->alone.finished;
    double own = gs_max(1, one->signs.busy), others = busy - one->signs.busy;
    double owed = gs_min(one->uncharged + cost, MOST_UNCHARGED);
    double charge = gs_min(owed, elapsed * own / (own + others));
    one->uncharged = owed - charge;
    return charge;
}

void gs_charge(struct gs_contender *const *all, unsigned count, double elapsed)
{
    unsigned busy = 0, unmetered = 0;
    for (unsigned i = 0; i < count; i++)
        busy += all[i]->signs.busy;
    double rest = elapsed;
    for (unsigned i = 0; i < count; i++) {
        struct gs_contender *one = all[i];
        learn(one, busy, elapsed);
        one->charge = 0;
        if (is_metered(one, busy))
            one->charge = gs_min(rest, metered_charge(one, busy, elapsed));
        else
            unmetered += one->signs.busy;
        rest -= one->charge;
    }
    for (unsigned i = 0; busy && i < count; i++)
        if (!unmetered || !is_metered(all[i], busy))
            all[i]->charge += rest * all[i]->signs.busy / (unmetered ? unmetered : busy);
}

double gs_duty(const struct gs_contender *one)
{
    return one->alone.time >= LEAST_SAMPLE ? one->alone.busy / one->alone.time : 1;
}

double gs_speed_beside_others(const struct gs_contender *one)
{
    if (!launches_often(one))
        return 0;
    if (one->shared.time < TRIAL)
        return INFINITY;
    return one->shared.finished / one->shared.time * one->alone.time / one->alone.finished;
}
