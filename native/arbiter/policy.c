/* Weighted fair queueing over turns. docs/reference/compute.md gives the rules in words. */
#include "policy.h"

#include <math.h>

#include "charge.h"

static const double GRACE = 0.0015; /* a shorter pause does not end a turn */
static const double TURN = 0.025, CREDIT = 0.05, MOST_DEBT = 1, CREDIT_LIFE = 1;
static const double DRAINS_IN_TURN = 4, MOST_TURNS = 8, REST = 0.005, RESTED_FOR = 0.5;
static const double QUICK_TICKS_AFTER = 0.1;
static const double LIGHT_DUTY = 0.7;
/* Each short slice beside the holder costs two switches, which are charged to the holder. */
static const double LIGHT_SURCHARGE = 0.7;
static const uint64_t PROBE_EVERY_NS = 500000000, PROBE_NS = 25000000;
static const double LONG_DRAIN = 0.012, LONGEST_PAUSE_KEPT = 0.05;
static const double SCALE_NEAR_PRIORITY = 0.5, SCALE_ADDED_IF_LIGHT = 2, MOST_SCALE = 4;
static const double CAP_DEPTH = 0.1, PRIORITY_SPAN = 2;
/* An empty bucket fills this far before it counts again, or turns would last one tick. */
static const double REFILL = 0.02;

struct card {
    struct gs_contender *const *all;
    unsigned count;
    double now, elapsed;
    double weights; /* of those that contend */
    double turn;    /* in virtual time */
    bool hurried;   /* one that has lately rested, as a server does, waits for a turn */
};

static double idle_for(const struct card *card, const struct gs_contender *one)
{
    return one->active_at > 0 ? card->now - one->active_at : INFINITY;
}

static bool has_cap(const struct gs_contender *one)
{
    return one->terms.limit < 1 && one->terms.role != GS_MEASURED;
}

static bool contends(const struct gs_contender *one)
{
    return one->wants && !one->capped && one->terms.role != GS_MEASURED;
}

static bool has_priority(const struct gs_contender *one)
{
    return one->terms.role == GS_CRITICAL && !one->demoted;
}

static void note_wishes(const struct card *card)
{
    for (unsigned i = 0; i < card->count; i++) {
        struct gs_contender *one = card->all[i];
        if (one->signs.busy || one->signs.waiting || one->signs.launches)
            one->active_at = card->now;
        one->wants = idle_for(card, one) < GRACE;
        if (idle_for(card, one) > REST)
            one->rested_at = card->now;
    }
}

/* Returns whether the bucket is empty. */
static bool spend(double *spent, double amount, double depth, bool was_empty)
{
    *spent = gs_min(gs_max(0, *spent + amount), depth + MOST_DEBT);
    return *spent > depth - (was_empty ? gs_min(REFILL, depth / 2) : 0);
}

static void time_drain(struct gs_contender *one)
{
    if (one->mode == GS_GATE_CLOSED && one->signs.busy) {
        one->draining += one->charge;
    } else if (one->draining > 0) {
        one->drain = (one->drain + one->draining) / 2;
        one->draining = 0;
    }
}

/* Idle time, and the work of one that is never held or can owe no more. The holder pays for it, or
 * its turn would have no end. */
static double unpaid_time(const struct card *card)
{
    double unpaid = card->elapsed;
    for (unsigned i = 0; i < card->count; i++) {
        const struct gs_contender *one = card->all[i];
        bool pays = one->terms.role != GS_MEASURED && one->lead < MOST_DEBT / one->terms.weight;
        unpaid -= pays || one->holds ? one->charge : 0;
    }
    return gs_max(0, unpaid);
}

static void keep_accounts(const struct card *card)
{
    gs_charge(card->all, card->count, card->elapsed);
    double unpaid = unpaid_time(card);
    bool someone_waits = false;
    for (unsigned i = 0; i < card->count; i++)
        someone_waits |= card->all[i]->signs.waiting && !card->all[i]->capped;
    for (unsigned i = 0; i < card->count; i++) {
        struct gs_contender *one = card->all[i];
        if (one->mode != GS_GATE_UNWATCHED) {
            one->used += one->charge;
            one->watched += card->elapsed;
            one->waited += one->signs.waiting ? card->elapsed : 0;
        }
        time_drain(one);
        double paid = one->charge + (one->holds && someone_waits ? unpaid : 0);
        if (one->light && !one->holds)
            paid += LIGHT_SURCHARGE * one->charge;
        double weight = one->terms.weight;
        one->lead += paid / weight;
        one->capped = has_cap(one) &&
                      spend(&one->cap_spent, one->charge - one->terms.limit * card->elapsed,
                            CAP_DEPTH, one->capped);
        one->demoted = one->terms.role == GS_CRITICAL &&
                       spend(&one->priority_spent, paid - weight * card->elapsed,
                             PRIORITY_SPAN * weight, one->demoted);
    }
}

/* A light container leaves the card idle much of the time, and gets its share beside another, so it
 * runs without holding the card. Now and then nobody is light, to learn their pace alone again. */
static void weigh(struct card *card, bool probing)
{
    for (unsigned i = 0; i < card->count; i++)
        card->weights += contends(card->all[i]) ? card->all[i]->terms.weight : 0;
    card->turn = card->weights > 0 ? TURN / card->weights : 0;
    for (unsigned i = 0; i < card->count; i++) {
        struct gs_contender *one = card->all[i];
        card->hurried |= contends(one) && !one->holds && card->now - one->rested_at < RESTED_FOR;
        if (probing)
            one->shared = (struct gs_pace){0};
        one->light = !probing && contends(one) && gs_duty(one) < LIGHT_DUTY &&
                     gs_speed_beside_others(one) > one->terms.weight / card->weights;
    }
}

/* What is slow to drain would enter at each short pause of another, and outstay it. So once `next`
 * is a whole drain ahead, the other keeps the card through its pause, and pays for it. */
static struct gs_contender *or_one_that_pauses(const struct card *card, struct gs_contender *next)
{
    if (!next || next->drain <= LONG_DRAIN || next->holds || has_priority(next))
        return next;
    for (unsigned i = 0; i < card->count; i++) {
        struct gs_contender *other = card->all[i];
        if (!other->wants && !other->capped && other->terms.role != GS_MEASURED &&
            (next->lead - other->lead) * next->terms.weight > next->drain &&
            idle_for(card, other) < gs_min(next->drain, LONGEST_PAUSE_KEPT))
            return other;
    }
    return next;
}

/* While a queue drains the card switches between two, so a long queue makes for longer turns. */
static double turn_of(const struct card *card, const struct gs_contender *one)
{
    if (card->hurried)
        return card->turn;
    double for_drain = DRAINS_IN_TURN * one->drain / one->terms.weight;
    return gs_min(gs_max(card->turn, for_drain), MOST_TURNS * card->turn);
}

static double place_in_line(const struct card *card, const struct gs_contender *one)
{
    return one->lead - (one->holds ? turn_of(card, one) : 0);
}

static bool comes_before(const struct card *card, const struct gs_contender *one,
                         const struct gs_contender *other)
{
    if (has_priority(one) != has_priority(other))
        return has_priority(one);
    return place_in_line(card, one) < place_in_line(card, other);
}

static struct gs_contender *next_holder(const struct card *card)
{
    struct gs_contender *best = NULL;
    for (unsigned i = 0; i < card->count; i++) {
        struct gs_contender *one = card->all[i];
        if (contends(one) && (has_priority(one) || !one->light) &&
            (!best || comes_before(card, one, best)))
            best = one;
    }
    return best;
}

static const struct gs_contender *furthest_behind(const struct card *card)
{
    const struct gs_contender *last = NULL;
    for (unsigned i = 0; i < card->count; i++) {
        const struct gs_contender *one = card->all[i];
        if (contends(one) &&
            (!last || (one->light == last->light ? one->lead < last->lead : last->light)))
            last = one;
    }
    return last;
}

/* Whoever is not waiting for a turn keeps what it is owed for a while, and earns more only up to
 * CREDIT. */
static void follow_virtual_time(const struct card *card)
{
    const struct gs_contender *last = furthest_behind(card);
    if (!last)
        return;
    double origin = last->lead;
    for (unsigned i = 0; i < card->count; i++) {
        struct gs_contender *one = card->all[i];
        double lead = one->lead - origin, floor = -CREDIT / one->terms.weight;
        if (idle_for(card, one) < CREDIT_LIFE)
            floor = gs_min(floor, lead + card->elapsed / card->weights);
        one->lead = gs_min(gs_max(lead, floor), MOST_DEBT / one->terms.weight);
    }
}

static enum gs_gate_mode mode_of(const struct gs_contender *one, const struct gs_contender *holder)
{
    if (one->terms.role == GS_MEASURED)
        return GS_GATE_UNBOUNDED;
    if (one->capped)
        return GS_GATE_CLOSED;
    if (has_priority(one)) {
        bool over_half_full = one->priority_spent < PRIORITY_SPAN * one->terms.weight / 2;
        return over_half_full && !has_cap(one) ? GS_GATE_UNBOUNDED : GS_GATE_OPEN;
    }
    if (!holder || one->holds)
        return GS_GATE_OPEN;
    bool needs_no_turn = !one->wants || one->light;
    return needs_no_turn && one->lead < holder->lead && !has_priority(holder) ? GS_GATE_OPEN
                                                                              : GS_GATE_CLOSED;
}

/* A hook judges its queue by how long a mark takes, and others' slices add to that. So the target
 * is longer for one that runs beside others, or its processes would be left a kernel a slice. It is
 * shorter where a critical container may have to wait for the queue. */
static double queue_scale(const struct gs_contender *one, bool near_priority)
{
    if (near_priority && one->terms.role != GS_CRITICAL)
        return SCALE_NEAR_PRIORITY;
    double for_processes = gs_max(1, one->signs.contexts);
    return gs_min(for_processes + (one->light ? SCALE_ADDED_IF_LIGHT : 0), MOST_SCALE);
}

/* An idle container counts too, or it would come back to a queue of any length. */
static bool is_contended(const struct card *card)
{
    unsigned present = 0;
    for (unsigned i = 0; i < card->count; i++)
        present += card->all[i]->signs.contexts > 0;
    return present > 1;
}

uint64_t gs_arbitrate(struct gs_contender *const *all, unsigned count, uint64_t now_ns,
                      uint64_t elapsed_ns)
{
    struct card card = {.all = all,
                        .count = count,
                        .now = (double)now_ns / 1e9,
                        .elapsed = (double)elapsed_ns / 1e9};
    note_wishes(&card);
    keep_accounts(&card);
    weigh(&card, now_ns % PROBE_EVERY_NS < PROBE_NS);
    follow_virtual_time(&card);
    struct gs_contender *holder = or_one_that_pauses(&card, next_holder(&card));
    bool near_priority = false;
    for (unsigned i = 0; i < count; i++) {
        all[i]->holds = all[i] == holder;
        near_priority |= all[i]->terms.role == GS_CRITICAL && all[i]->signs.contexts;
    }

    bool contended = is_contended(&card), quick = false;
    for (unsigned i = 0; i < count; i++) {
        struct gs_contender *one = all[i];
        bool watched = contended || has_cap(one);
        one->mode = watched ? mode_of(one, holder) : GS_GATE_UNWATCHED;
        one->queue_scale = queue_scale(one, near_priority);
        if (!contended)
            one->lead = 0;
        quick |= watched && idle_for(&card, one) < QUICK_TICKS_AFTER;
    }
    return quick ? GS_TICK_NS : GS_SLOW_TICK_NS;
}
