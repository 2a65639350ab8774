/* A launch's way through the gate. The hook only ever marks the stream that the program's own call
 * names: any other may be destroyed, capturing, or another thread's. */
#pragma once

#include "cards.h"

struct gs_turn {
    struct gs_card *card; /* NULL if the launch passes with no mark */
    struct gs_marked_context *marked;
    CUcontext context;
    CUstream stream;
    struct gs_stream_key key;
    struct gs_launch launch;
};

/* All that a launch pays while its container is alone on the GPU, and has no cap. */
static inline bool gs_passes_unwatched(void)
{
    struct gs_card *card = GS_LOAD(gs_cards.only);
    if (!card)
        return false;
    uint32_t state = GS_LOAD(card->window.slot->state);
    bool unwatched = gs_window_passes(&card->window, card->gate);
    return state == GS_SLOT_CONTROLLED ? unwatched : state == GS_SLOT_UNCONTROLLED;
}

void gs_await_turn(struct gs_turn *turn, CUstream stream, bool is_graph);
CUresult gs_end_turn(struct gs_turn *turn, CUresult result);

#define GS_IN_TURN(stream, is_graph, launch) \
    __extension__({ \
        struct gs_turn turn; \
        gs_passes_unwatched() \
            ? (launch) \
            : (gs_await_turn(&turn, stream, is_graph), gs_end_turn(&turn, launch)); \
    })

/* For a call that waits for one stream. */
void gs_mark_leftovers(CUstream stream);
#define GS_AFTER_MARKING(stream, call) (gs_mark_leftovers(stream), call)

/* For one that waits for them all. It names none to mark, so the wait itself counts as work. */
struct gs_card *gs_begin_busy_wait(void);
CUresult gs_end_busy_wait(struct gs_card *card, CUresult result);
#define GS_WHILE_BUSY(call) \
    __extension__({ \
        struct gs_card *busy = gs_begin_busy_wait(); \
        gs_end_busy_wait(busy, call); \
    })
