/* The node's tenants, card by card. */
#pragma once

#include <stdio.h>

#include "tenant.h"

#define GS_MOST_TENANTS 2048

struct gs_card {
    unsigned first, count; /* of the roster's tenants */
    uint64_t ticked_at, due_at;
};

/* It starts as zeros. */
struct gs_roster {
    unsigned count, card_count, proposed_count;
    struct gs_tenant *tenants[GS_MOST_TENANTS], *proposed[GS_MOST_TENANTS];
    struct gs_contender *contenders[GS_MOST_TENANTS];
    struct gs_card cards[GS_MOST_TENANTS];
    const char *problem; /* with the proposed ones */
};

/* Carries out one line of the protocol in orders.h, and overwrites it. */
void gs_roster_obey(struct gs_roster *roster, char *line, FILE *answers);

/* Ticks the cards that are due, and returns when the next one is. */
uint64_t gs_roster_tick(struct gs_roster *roster, uint32_t queue_target_us);

/* Opens every gate. */
void gs_roster_clear(struct gs_roster *roster);
