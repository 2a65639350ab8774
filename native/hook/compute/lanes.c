#include "lanes.h"

#include "../tally.h"

enum { ALLOWANCE_GROWTH = 4, LARGEST_ALLOWANCE = 1 << 20 };

int gs_find_lane(const struct gs_lanes *lanes, struct gs_stream_key key)
{
    for (int index = 0; index < GS_STREAM_LANES; index++) {
        const struct gs_stream_key *its = &lanes->of_streams[index].key;
        if (its->context == key.context && its->id == key.id)
            return index;
    }
    return -1;
}

static bool is_busy(const struct gs_lane *numbers)
{
    return GS_LOAD(numbers->submitted) != GS_LOAD(numbers->completed);
}

int gs_take_lane(struct gs_lanes *lanes, struct gs_window *window, struct gs_stream_key key)
{
    int own = gs_find_lane(lanes, key);
    for (unsigned tried = 0; own < 0 && tried < GS_STREAM_LANES; tried++) {
        unsigned index = lanes->next;
        lanes->next = (index + 1) % GS_STREAM_LANES;
        if (lanes->of_streams[index].marking || is_busy(&window->slot->lanes[index]))
            continue;
        gs_window_forget(window, index);
        lanes->of_streams[index] = (struct gs_stream_lane){.key = key};
        own = (int)index;
    }
    return own;
}

void gs_drop_lanes(struct gs_lanes *lanes, struct gs_window *window, const void *context)
{
    for (unsigned index = 0; index < GS_STREAM_LANES; index++) {
        if (lanes->of_streams[index].key.context != context)
            continue;
        gs_window_forget(window, index);
        lanes->of_streams[index] = (struct gs_stream_lane){0};
    }
}

bool gs_any_leftovers(const struct gs_lanes *lanes)
{
    for (unsigned index = 0; index < GS_STREAM_LANES; index++)
        if (lanes->of_streams[index].has_leftovers)
            return true;
    return false;
}

void gs_note_long_wait(struct gs_stream_lane *lane, const struct gs_lane *numbers,
                       uint32_t completed)
{
    if (!is_busy(numbers) || GS_LOAD(numbers->completed) != completed)
        return;
    bool again = lane->allowance && lane->stalled_at == completed;
    uint32_t grown = (uint32_t)gs_least(lane->allowance * ALLOWANCE_GROWTH, LARGEST_ALLOWANCE);
    lane->allowance = again ? grown : 1;
    lane->passes = again ? grown : 0;
    lane->stalled_at = completed;
}

bool gs_passes_stall(struct gs_stream_lane *lane, const struct gs_lane *numbers)
{
    if (!lane->passes || GS_LOAD(numbers->completed) != lane->stalled_at)
        return false;
    lane->passes--;
    return true;
}
