/* What an `activity` file says of one container on one GPU. Any bytes at all give bounded signs. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "../hook/compute/layout.h"

/* More would hardly change a true charge, and would let a liar draw all of its neighbours'. */
#define GS_MOST_BUSY 8
#define GS_MOST_LAUNCHES 1000000

struct gs_signs {
    unsigned contexts;
    unsigned uncontrolled; /* of those */
    unsigned busy;         /* contexts with a mark on its way */
    unsigned launches;     /* since the last reading */
    unsigned finished;     /* likewise */
    bool waiting;
};

struct gs_slot_history {
    bool seen;
    bool dead; /* set by whoever finds its lock gone, and cleared by any sign of life */
    uint32_t launches, polls;
    uint64_t polled_at;
    struct gs_lane_history {
        uint32_t completed, advanced_ms;
    } lanes[GS_LANES];
};

struct gs_history {
    uint8_t uuid[16];
    unsigned slots; /* how many the last reading had */
    struct gs_slot_history of[GS_ACTIVITY_SLOTS];
};

/* Only the first `length` bytes of `file` were read. False, with no signs, if it is damaged. */
bool gs_read_signs(struct gs_history *history, const struct gs_activity_file *file, size_t length,
                   uint64_t now_ns, struct gs_signs *signs);
