/* The arbiter's reader and policy in virtual time, with no GPU behind the `activity` files.
 * Each argument is a container: ROLE,WEIGHT,LIMIT,MANNER. For each it prints the percentage of the
 * last seconds in which its gate was open. */
#include <stdio.h>
#include <string.h>

#include "policy.h"

enum { MOST_TENANTS = 4, TICKS = 30000, COUNTED_TICKS = 10000, TICKS_AT_THE_GATE = 2000 };

static struct tenant {
    char manner[16];
    struct gs_activity_file file;
    struct gs_history history;
    struct gs_contender contender;
    unsigned waited, open_ticks;
} tenants[MOST_TENANTS];

static bool is(const struct tenant *tenant, const char *manner)
{
    return strcmp(tenant->manner, manner) == 0;
}

/* `working` launches a kernel a tick while it may. `stuck` also has a stream that never moves.
 * `running` ignores its gate, and `asking` never shows any work. */
static void act(struct tenant *tenant)
{
    struct gs_activity_slot *slot = &tenant->file.slots[0];
    bool held = tenant->contender.mode == GS_GATE_CLOSED && !is(tenant, "running") &&
                ++tenant->waited < TICKS_AT_THE_GATE;
    slot->lanes[0].completed = slot->lanes[0].submitted;
    slot->lanes[1].submitted = is(tenant, "stuck");
    slot->waiting = held;
    slot->polls += held;
    if (held)
        return;
    tenant->waited = 0;
    slot->launches++;
    slot->lanes[0].submitted += !is(tenant, "asking");
}

int main(int words, char **word)
{
    struct gs_contender *all[MOST_TENANTS];
    unsigned count = words - 1;
    for (unsigned i = 0; i < count; i++) {
        struct tenant *tenant = &tenants[i];
        struct gs_terms *terms = &tenant->contender.terms;
        if (sscanf(word[i + 1], "%u,%lf,%lf,%15s", &terms->role, &terms->weight, &terms->limit,
                   tenant->manner) != 4)
            return 2;
        tenant->file.header = (struct gs_activity_header){
            .magic = GS_ACTIVITY_MAGIC, .version = GS_ACTIVITY_VERSION, .slots_used = 1};
        tenant->file.slots[0].state = GS_SLOT_CONTROLLED;
        all[i] = &tenant->contender;
    }
    for (unsigned tick = 1; tick <= TICKS; tick++) {
        for (struct tenant *tenant = tenants; tenant < tenants + count; tenant++) {
            act(tenant);
            gs_read_signs(&tenant->history, &tenant->file, sizeof tenant->file, tick * GS_TICK_NS,
                          &tenant->contender.signs);
            bool counts = tick > TICKS - COUNTED_TICKS;
            tenant->open_ticks += counts && tenant->contender.mode != GS_GATE_CLOSED;
        }
        gs_arbitrate(all, count, tick * GS_TICK_NS, GS_TICK_NS);
    }
    for (unsigned i = 0; i < count; i++)
        printf("%.1f\n", 100.0 * tenants[i].open_ticks / COUNTED_TICKS);
    return 0;
}
