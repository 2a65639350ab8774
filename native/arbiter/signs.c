#include "signs.h"

#include <string.h>

/* A process that has not looked at its gate for this long is stopped, and could not use a turn. */
static const uint64_t POLL_LIFE_NS = 30000000;
/* A mark this late is taken for lost. A kernel that runs longer is charged only so far. */
static const uint32_t MARK_LIFE_MS = 10000;

static unsigned least(size_t a, size_t b)
{
    return (unsigned)(a < b ? a : b);
}

/* A count that has gone back belongs to the slot's next owner. */
static uint32_t growth(uint32_t before, uint32_t after)
{
    return after - before <= GS_MOST_LAUNCHES ? after - before : 1;
}

/* Each lane grows old by itself. Otherwise one that is stuck would be charged for as long as
 * another moves, and its container would never have a turn again. */
static bool read_lane(struct gs_lane_history *past, struct gs_lane lane, bool seen, uint64_t now)
{
    uint32_t now_ms = (uint32_t)(now / 1000000);
    bool busy = lane.submitted != lane.completed;
    if (!seen || !busy || lane.completed != past->completed)
        *past = (struct gs_lane_history){lane.completed, now_ms};
    return busy && now_ms - past->advanced_ms < MARK_LIFE_MS;
}

static void read_slot(struct gs_slot_history *past, const struct gs_activity_slot *slot,
                      uint64_t now, struct gs_signs *signs)
{
    bool busy = false;
    uint32_t completed = 0, completed_before = 0;
    for (unsigned lane = 0; lane < GS_LANES; lane++) {
        completed_before += past->lanes[lane].completed;
        completed += slot->lanes[lane].completed;
        busy |= read_lane(&past->lanes[lane], slot->lanes[lane], past->seen, now);
    }
    uint32_t launches = past->seen ? growth(past->launches, slot->launches) : 0;
    uint32_t finished = past->seen ? growth(completed_before, completed) : 0;
    bool polled = past->seen && slot->polls != past->polls;
    if (polled)
        past->polled_at = now;
    if (launches || polled)
        past->dead = false;
    past->seen = true;
    past->launches = slot->launches;
    past->polls = slot->polls;
    if (past->dead)
        return;
    signs->contexts++;
    signs->launches = least(signs->launches + launches, GS_MOST_LAUNCHES);
    signs->finished = least(signs->finished + finished, GS_MOST_LAUNCHES);
    if (slot->state != GS_SLOT_CONTROLLED) {
        signs->uncontrolled++;
        return;
    }
    if (busy)
        signs->busy = least(signs->busy + 1, GS_MOST_BUSY);
    signs->waiting |= slot->waiting && past->polled_at && now - past->polled_at < POLL_LIFE_NS;
}

bool gs_read_signs(struct gs_history *history, const struct gs_activity_file *file, size_t length,
                   uint64_t now, struct gs_signs *signs)
{
    *signs = (struct gs_signs){0};
    history->slots = 0;
    const struct gs_activity_header *header = &file->header;
    if (length < sizeof *header || memcmp(header->magic, GS_ACTIVITY_MAGIC, sizeof header->magic) ||
        header->version != GS_ACTIVITY_VERSION || header->slots_used > GS_ACTIVITY_SLOTS)
        return false;
    history->slots = header->slots_used;
    unsigned count = least(history->slots, (length - sizeof *header) / sizeof *file->slots);
    for (unsigned index = 0; index < count; index++) {
        const struct gs_activity_slot *slot = &file->slots[index];
        if (slot->state != GS_SLOT_UNUSED && !memcmp(slot->uuid, history->uuid, sizeof slot->uuid))
            read_slot(&history->of[index], slot, now, signs);
        else
            history->of[index] = (struct gs_slot_history){0};
    }
    return true;
}
