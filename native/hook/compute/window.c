/* Work that is queued cannot be taken back, so a closed gate takes effect only as fast as the queue
 * drains. The window keeps the queue about as long as the gate's target, whatever a launch takes.
 */
#include "window.h"

#include <string.h>

#define LOAD(word) __atomic_load_n(&(word), __ATOMIC_RELAXED)
#define STORE(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELAXED)
#define ADD(word, amount) STORE(word, LOAD(word) + (uint32_t)(amount))

enum { FIRST_WIDTH = 2, MOST_WIDTH = 64, MOST_UNMARKED = 8 };
enum { FEWEST_GRAPHS = 2, MOST_GRAPHS = 16, SHORT_GRAPHS_IN_TARGET = 8 };

static const uint64_t POLL_NS = 100000, LONGEST_WAIT_NS = 2000000000;
static const uint64_t MARK_PATIENCE_NS = 1000000000;

void gs_window_init(struct gs_window *window, struct gs_activity_slot *slot)
{
    *window = (struct gs_window){.slot = slot, .width = FIRST_WIDTH, .graphs = FEWEST_GRAPHS};
}

/* Threads read the clock before they take the lock, so `then` may be the later. */
static uint64_t since(uint64_t then, uint64_t now)
{
    return now > then ? now - then : 0;
}

/* A heartbeat far in the future is from another time namespace, and would never grow old. */
static enum gs_gate_mode mode_of(const struct gs_gate *gate, uint64_t now)
{
    uint64_t heartbeat = LOAD(gate->heartbeat_ns);
    uint32_t mode = LOAD(gate->mode);
    uint64_t life = mode == GS_GATE_CLOSED ? GS_HEARTBEAT_LIFE_NS : GS_OPEN_HEARTBEAT_LIFE_NS;
    bool alive = since(heartbeat, now) + since(now, heartbeat) < life;
    bool known = LOAD(gate->version) == GS_GATE_VERSION && mode <= GS_GATE_CLOSED;
    return alive && known ? (enum gs_gate_mode)mode : GS_GATE_UNWATCHED;
}

static void resize(struct gs_window *window, uint64_t took, uint64_t target)
{
    unsigned width = window->width;
    if (took > target) {
        unsigned fitting = (unsigned)(width * target / took), half = (width + 1) / 2;
        width = fitting > half ? fitting : half;
    } else {
        width += width < 4 ? 1 : width / 4;
    }
    window->width = width < MOST_WIDTH ? width : MOST_WIDTH;
}

/* A graph may be a thousand times as long as the kernels that set the width, so graphs have a limit
 * of their own. Two short ones would run out during a single sleep. */
static void resize_for_graphs(struct gs_window *window, uint64_t took, uint64_t target)
{
    if (took > target)
        window->graphs = FEWEST_GRAPHS;
    else if (took < target / SHORT_GRAPHS_IN_TARGET && window->graphs < MOST_GRAPHS)
        window->graphs++;
}

static bool has_arrived(const struct gs_window *window, const struct gs_pending_mark *mark)
{
    return (int32_t)(LOAD(window->slot->lanes[mark->lane].completed) - mark->number) >= 0;
}

static void retire_marks(struct gs_window *window, uint64_t target, uint64_t now)
{
    unsigned kept = 0;
    for (unsigned i = 0; i < window->mark_count; i++) {
        struct gs_pending_mark mark = window->marks[i];
        bool abandoned = since(mark.queued_at, now) >= MARK_PATIENCE_NS;
        if (!abandoned && !has_arrived(window, &mark)) {
            window->marks[kept++] = mark;
            continue;
        }
        if (mark.graph)
            resize_for_graphs(window, since(mark.queued_at, now), target);
        if (window->filled)
            resize(window, since(mark.queued_at, now), target);
        window->filled = false;
    }
    window->mark_count = kept;
}

static bool is_full(const struct gs_window *window, const struct gs_launch *launch)
{
    unsigned launches = window->unmarked[launch->lane], graphs = 0;
    for (unsigned i = 0; i < window->mark_count; i++) {
        launches += window->marks[i].launches;
        graphs += window->marks[i].graph;
    }
    return launches >= window->width || (launch->graph && graphs >= window->graphs);
}

static void stand_at_gate(struct gs_window *window, struct gs_launch *launch, bool at_gate)
{
    if (at_gate != launch->at_gate)
        ADD(window->slot->waiting, at_gate ? 1 : -1);
    if (at_gate)
        ADD(window->slot->polls, 1);
    launch->at_gate = at_gate;
}

bool gs_window_admits(struct gs_window *window, struct gs_launch *launch,
                      const struct gs_gate *gate, uint64_t now)
{
    enum gs_gate_mode mode = mode_of(gate, now);
    retire_marks(window, LOAD(gate->queue_target_us) * UINT64_C(1000), now);
    bool patient = !launch->refused_at || since(launch->refused_at, now) < LONGEST_WAIT_NS;
    bool full = patient && mode >= GS_GATE_OPEN && is_full(window, launch);
    bool closed = patient && mode == GS_GATE_CLOSED;
    stand_at_gate(window, launch, closed);
    launch->unwatched = mode == GS_GATE_UNWATCHED;
    if (!full && !closed)
        return true;
    window->filled |= full;
    if (!launch->refused_at)
        launch->refused_at = now;
    launch->pause_ns = POLL_NS;
    return false;
}

static uint32_t add_mark(struct gs_window *window, unsigned lane, bool graph, uint64_t now)
{
    uint32_t number = LOAD(window->slot->lanes[lane].submitted) + window->unmarked[lane];
    if (number == 0)
        number = 1;
    STORE(window->slot->lanes[lane].submitted, number);
    /* Only an unbounded queue gets this long, and its newest marks tell when it has drained. */
    if (window->mark_count == GS_WINDOW_MARKS)
        memmove(window->marks, window->marks + 1, --window->mark_count * sizeof *window->marks);
    window->marks[window->mark_count++] =
        (struct gs_pending_mark){now, number, window->unmarked[lane], (uint8_t)lane, graph};
    window->unmarked[lane] = 0;
    return number;
}

uint32_t gs_window_launched(struct gs_window *window, const struct gs_launch *launch, uint64_t now)
{
    if (launch->unwatched)
        return 0;
    const struct gs_lane *lane = &window->slot->lanes[launch->lane];
    bool lane_was_idle = LOAD(lane->submitted) == LOAD(lane->completed);
    unsigned unmarked = ++window->unmarked[launch->lane];
    bool due = unmarked >= window->width / 4 || unmarked >= MOST_UNMARKED;
    if (lane_was_idle || launch->graph || due)
        return add_mark(window, launch->lane, launch->graph, now);
    return 0;
}

uint32_t gs_window_flush(struct gs_window *window, unsigned lane, uint64_t now)
{
    return window->unmarked[lane] ? add_mark(window, lane, false, now) : 0;
}

void gs_window_forget(struct gs_window *window, unsigned lane)
{
    struct gs_lane *numbers = &window->slot->lanes[lane];
    STORE(numbers->completed, LOAD(numbers->submitted));
    window->unmarked[lane] = 0;
    unsigned kept = 0;
    for (unsigned i = 0; i < window->mark_count; i++)
        if (window->marks[i].lane != lane)
            window->marks[kept++] = window->marks[i];
    window->mark_count = kept;
}
