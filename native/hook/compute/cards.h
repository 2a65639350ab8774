/* What one process remembers in order to share time. It starts as zeros, and so again after a fork.
 *
 * A card's lock comes after all of ../process.h's. It is never held across a call to the driver or
 * a sleep, so a stream that is stuck holds up no other thread. */
#pragma once

#include "../process.h"
#include "lanes.h"

#define GS_MAX_CONTEXTS 16

/* A context from cuCtxCreate, or the primary one with the green contexts inside it. */
struct gs_marked_context {
    CUcontext handle; /* NULL in a free place */
    bool primary;
    /* Its own mapping of `activity`, which is kept for the next context in this place. NVIDIA does
     * not promise that a registration ends with its context, and the program's copies would go
     * astray if it were given an address that is still registered. */
    void *view;
    CUdeviceptr lanes; /* the slot's, as the GPU addresses them; 0 if marks do not work */
};

struct gs_card {
    struct gs_window window;
    const struct gs_gate *gate;
    pthread_mutex_t lock;
    struct gs_activity_file *activity; /* NULL if it cannot be used */
    struct gs_lanes lanes;
    bool has_leftovers; /* may be read with no lock */
    bool overflowed;    /* it has had more contexts than there are places */
    struct gs_marked_context contexts[GS_MAX_CONTEXTS];
    struct gs_activity_slot stand_in; /* for want of a slot in the file */
};

struct gs_cards {
    struct gs_card *only; /* while the process has used just one GPU, a launch need not ask which */
    struct gs_card *by_gpu[GS_MAX_DEVICES]; /* in the order of gs.gpus */
    unsigned count;
    const struct gs_gate *gate;
    bool told;
};

extern struct gs_cards gs_cards;

/* The card and the place of the context that a stream belongs to. NULL if there is none. */
struct gs_card *gs_card_of(CUcontext context, struct gs_marked_context **marked);

/* Launches on this card pass from now on, and the arbiter reports it. */
void gs_give_up_control(struct gs_card *card, struct gs_marked_context *marked, const char *why);

static inline bool gs_is_controlled(const struct gs_card *card)
{
    return GS_LOAD(card->window.slot->state) == GS_SLOT_CONTROLLED;
}
