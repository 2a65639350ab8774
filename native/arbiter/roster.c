#include "roster.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "policy.h"

static int compare_cards(const struct gs_tenant *a, const struct gs_tenant *b)
{
    return memcmp(a->order.uuid, b->order.uuid, sizeof a->order.uuid);
}

static int compare(const void *left, const void *right)
{
    const struct gs_tenant *a = *(struct gs_tenant *const *)left;
    const struct gs_tenant *b = *(struct gs_tenant *const *)right;
    int by_card = compare_cards(a, b);
    return by_card ? by_card : strcmp(a->order.key, b->order.key);
}

static void free_all(struct gs_tenant **tenants, unsigned *count)
{
    while (*count)
        gs_tenant_free(tenants[--*count]);
}

static const char *propose(struct gs_roster *roster, char *words)
{
    struct gs_order order;
    const char *problem = gs_parse_order(words, &order);
    if (problem)
        return problem;
    if (roster->proposed_count == GS_MOST_TENANTS)
        return "more than 2048 tenants";
    if (!(roster->proposed[roster->proposed_count] = gs_tenant_new(&order)))
        return "a tenant for which it has no memory";
    roster->proposed_count++;
    return NULL;
}

/* One that stays changes places with its proposal, which is then freed with those that leave. */
static void keep_those_that_stay(struct gs_roster *roster)
{
    for (unsigned i = 0; i < roster->count; i++) {
        struct gs_tenant *old = roster->tenants[i];
        struct gs_tenant **new =
            bsearch(&old, roster->proposed, roster->proposed_count, sizeof old, compare);
        if (!new)
            continue;
        old->order = (*new)->order;
        old->contender.terms = old->order.terms;
        roster->tenants[i] = *new;
        *new = old;
    }
}

static const char *apply(struct gs_roster *roster)
{
    struct gs_tenant **proposed = roster->proposed;
    qsort(proposed, roster->proposed_count, sizeof *proposed, compare);
    for (unsigned i = 1; i < roster->proposed_count; i++)
        if (compare(&proposed[i - 1], &proposed[i]) == 0)
            return "a tenant that is listed twice";
    keep_those_that_stay(roster);
    free_all(roster->tenants, &roster->count);
    roster->card_count = 0;
    uint64_t now = gs_now_ns();
    for (unsigned i = 0; i < roster->proposed_count; i++) {
        roster->tenants[roster->count++] = proposed[i];
        roster->contenders[i] = &proposed[i]->contender;
        if (i == 0 || compare_cards(proposed[i - 1], proposed[i]))
            roster->cards[roster->card_count++] = (struct gs_card){.first = i, .ticked_at = now};
        roster->cards[roster->card_count - 1].count++;
    }
    roster->proposed_count = 0;
    return NULL;
}

static void report(const struct gs_roster *roster, FILE *answers)
{
    for (unsigned i = 0; i < roster->count; i++) {
        const struct gs_tenant *tenant = roster->tenants[i];
        const struct gs_contender *account = &tenant->contender;
        fprintf(answers, "%s %s %s %" PRIu64 " %.0f %.0f %.0f\n", tenant->order.key,
                tenant->order.gpu, gs_tenant_control(tenant), tenant->launches, account->used * 1e6,
                account->waited * 1e6, account->watched * 1e6);
    }
}

void gs_roster_obey(struct gs_roster *roster, char *line, FILE *answers)
{
    const char *verb = strsep(&line, " ");
    if (strcmp(verb, "report") == 0) {
        report(roster, answers);
    } else if (strcmp(verb, "apply") == 0) {
        const char *problem = roster->problem ? roster->problem : apply(roster);
        if (problem)
            fprintf(answers, "refused %s\n", problem);
        free_all(roster->proposed, &roster->proposed_count);
        roster->problem = NULL;
    } else {
        if (!roster->problem)
            roster->problem = strcmp(verb, "tenant") ? "an unknown order" : propose(roster, line);
        return;
    }
    fputs("end\n", answers);
    fflush(answers);
}

static void tick(struct gs_roster *roster, struct gs_card *card, uint32_t queue_target_us)
{
    struct gs_tenant **tenants = roster->tenants + card->first;
    uint64_t now = gs_now_ns(), elapsed = now - card->ticked_at;
    /* After that the hooks went their own way, and one reading says little about it. */
    if (elapsed > GS_HEARTBEAT_LIFE_NS)
        elapsed = GS_HEARTBEAT_LIFE_NS;
    for (unsigned i = 0; i < card->count; i++)
        gs_tenant_read(tenants[i], now);
    uint64_t period = gs_arbitrate(roster->contenders + card->first, card->count, now, elapsed);
    for (unsigned i = 0; i < card->count; i++)
        gs_tenant_write(tenants[i], queue_target_us, now);
    card->ticked_at = now;
    /* On whole periods, so that one waking serves all cards. */
    card->due_at = (now / period + 1) * period;
}

uint64_t gs_roster_tick(struct gs_roster *roster, uint32_t queue_target_us)
{
    uint64_t now = gs_now_ns(), next = UINT64_MAX;
    for (struct gs_card *card = roster->cards; card < roster->cards + roster->card_count; card++) {
        if (now >= card->due_at)
            tick(roster, card, queue_target_us);
        if (card->due_at < next)
            next = card->due_at;
    }
    return next;
}

void gs_roster_clear(struct gs_roster *roster)
{
    free_all(roster->proposed, &roster->proposed_count);
    free_all(roster->tenants, &roster->count);
    roster->card_count = 0;
}
