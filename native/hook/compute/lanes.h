/* Which stream has which lane of the slot. No locking, and no calls to the driver.
 *
 * Two streams never share a lane that has marks on their way: those could land out of order, and
 * leave it busy for ever. */
#pragma once

#include "window.h"

enum { GS_STREAM_LANES = GS_LANES - 2, GS_TRIAL_LANE = GS_STREAM_LANES, GS_HOST_LANE };

/* The driver reuses a destroyed stream's handle while its work still runs, but never its ID. */
struct gs_stream_key {
    const void *context;
    unsigned long long id;
};

struct gs_stream_lane {
    struct gs_stream_key key;
    bool has_leftovers; /* launches that no mark follows yet */
    bool marking;       /* a thread is in the driver with a mark, and will queue `owed` too */
    uint32_t owed;
    uint32_t stalled_at, allowance, passes;
};

struct gs_lanes {
    struct gs_stream_lane of_streams[GS_STREAM_LANES];
    unsigned next;
};

/* The stream's lane, or -1. */
int gs_find_lane(const struct gs_lanes *lanes, struct gs_stream_key key);

/* The same, but it takes an idle lane if the stream has none. -1 if all are busy. */
int gs_take_lane(struct gs_lanes *lanes, struct gs_window *window, struct gs_stream_key key);

void gs_drop_lanes(struct gs_lanes *lanes, struct gs_window *window, const void *context);
bool gs_any_leftovers(const struct gs_lanes *lanes);

/* A stream may be waiting for the very thread that launches into it. One long wait that ends with
 * its lane still at `completed` may be a long kernel. After each further one, four times as many
 * launches pass, until the lane moves. */
void gs_note_long_wait(struct gs_stream_lane *lane, const struct gs_lane *numbers,
                       uint32_t completed);
bool gs_passes_stall(struct gs_stream_lane *lane, const struct gs_lane *numbers);
