/* One container's files. It owns their folders, so they may be anything, and change at any time. */
#pragma once

#include "orders.h"

struct gs_tenant {
    struct gs_order order;
    struct gs_contender contender;
    uint64_t launches;
    /* The rest is private. */
    struct gs_history history;
    int activity, gate; /* -1 while there is no such file */
    bool damaged;
    uint64_t open_at, check_lock_at;
    unsigned slot_to_check;
    struct gs_gate written;
};

/* NULL if memory has run out. */
struct gs_tenant *gs_tenant_new(const struct gs_order *order);

/* Opens its gate. */
void gs_tenant_free(struct gs_tenant *tenant);

/* Sets its contender's signs. */
void gs_tenant_read(struct gs_tenant *tenant, uint64_t now_ns);

/* Writes its contender's mode, and the heartbeat. */
void gs_tenant_write(struct gs_tenant *tenant, uint32_t queue_target_us, uint64_t now_ns);

/* `absent`, `controlled`, `uncontrolled` or `damaged`. */
const char *gs_tenant_control(const struct gs_tenant *tenant);

uint64_t gs_now_ns(void);
