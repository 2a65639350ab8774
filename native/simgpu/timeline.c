/* A process may be killed anywhere in here while others go on with the same timeline. So no total
 * is kept that could disagree with the queues, and work appears and finishes by one store. */
#include "timeline.h"

#include <stddef.h>

enum { NO_STREAM = -1 };

static uint64_t earlier(uint64_t a, uint64_t b) { return a < b ? a : b; }

const struct work *timeline_head(const struct timeline *timeline, int context, uint32_t stream) {
    const struct timeline_stream *counts = &timeline->contexts[context].streams[stream];
    if (counts->finished == counts->submitted) return NULL;
    return &timeline->queues[context][stream][counts->finished % TIMELINE_QUEUE];
}

static bool can_run(const struct timeline_context *context, const struct work *work) {
    if (!work || work->kind == WORK_HOLD) return false;
    return work->kind != WORK_WAIT || context->streams[work->stream].finished >= work->count;
}

/* Marks and waits take no time, so they do not queue behind another stream's kernel. */
static uint64_t rank(const struct work *work) {
    return work->kind == WORK_MARK || work->kind == WORK_WAIT ? 0 : work->order;
}

static int next_stream(const struct timeline *timeline, int context) {
    const struct timeline_context *owner = &timeline->contexts[context];
    int best = NO_STREAM;
    uint64_t best_rank = UINT64_MAX;
    for (uint32_t stream = 0; owner->open && stream < owner->stream_count; stream++) {
        const struct work *work = timeline_head(timeline, context, stream);
        if (!can_run(owner, work) || rank(work) >= best_rank) continue;
        best = (int)stream;
        best_rank = rank(work);
    }
    return best;
}

static int next_context(const struct timeline *timeline) {
    for (int step = 1; step <= timeline->context_count; step++) {
        int context = (timeline->loaded + step) % timeline->context_count;
        if (next_stream(timeline, context) != NO_STREAM) return context;
    }
    return NO_CONTEXT;
}

static void start_slice(struct timeline *timeline) {
    int context = next_context(timeline);
    timeline->running = false;
    if (context == NO_CONTEXT) return;
    bool switches = context != timeline->loaded && timeline->loaded != NO_CONTEXT;
    timeline->switch_ends = timeline->now + (switches ? timeline->settings.switch_ns : 0);
    timeline->slice_ends = timeline->switch_ends + timeline->settings.slice_ns;
    timeline->loaded = context;
    timeline->running = true;
}

/* Does all that takes no time. Returns the work that the GPU is then in or switching to, if any. */
static struct work *settle(struct timeline *timeline) {
    for (;;) {
        if (!timeline->running) start_slice(timeline);
        if (!timeline->running) return NULL;
        int context = timeline->loaded, stream = next_stream(timeline, context);
        if (stream == NO_STREAM) {
            timeline->running = false;
            continue;
        }
        struct work *work = (struct work *)timeline_head(timeline, context, (uint32_t)stream);
        if (timeline->now < timeline->switch_ends) return work;
        if (work->kind == WORK_COLLECTIVE || (work->kind == WORK_KERNEL && work->duration_ns)) {
            if (timeline->now < timeline->slice_ends) return work;
            timeline->running = false;
            continue;
        }
        if (work->kind == WORK_MARK && work->address)
            __atomic_store_n(work->address, work->value, __ATOMIC_RELEASE);
        timeline->contexts[context].streams[stream].finished++;
    }
}

static uint64_t end_of_step(const struct timeline *timeline, const struct work *work) {
    if (timeline->now < timeline->switch_ends) return timeline->switch_ends;
    if (work->kind == WORK_COLLECTIVE) return timeline->slice_ends;
    return earlier(timeline->slice_ends, timeline->now + work->duration_ns);
}

void timeline_start(struct timeline *timeline, struct timeline_settings settings, uint64_t now) {
    timeline->settings = settings;
    timeline->now = now;
    timeline->loaded = NO_CONTEXT;
}

void timeline_advance(struct timeline *timeline, uint64_t now) {
    for (struct work *work; (work = settle(timeline)) && timeline->now < now;) {
        uint64_t step = earlier(end_of_step(timeline, work), now) - timeline->now;
        bool switching = timeline->now < timeline->switch_ends;
        timeline->now += step;
        if (switching) continue;
        timeline->busy_ns += step;
        if (work->kind == WORK_COLLECTIVE) continue;
        work->duration_ns -= step;
        timeline->contexts[timeline->loaded].useful_ns += step;
    }
    if (timeline->now < now) timeline->now = now;
}

uint64_t timeline_next_change(const struct timeline *timeline) {
    int stream = timeline->running ? next_stream(timeline, timeline->loaded) : NO_STREAM;
    if (stream == NO_STREAM) return TIMELINE_NEVER;
    return end_of_step(timeline, timeline_head(timeline, timeline->loaded, (uint32_t)stream));
}

int timeline_open(struct timeline *timeline) {
    int context = 0;
    while (context < TIMELINE_CONTEXTS && timeline->contexts[context].open) context++;
    if (context == TIMELINE_CONTEXTS) return NO_CONTEXT;
    if (context >= timeline->context_count) timeline->context_count = context + 1;
    timeline->contexts[context] = (struct timeline_context){0};
    __atomic_store_n(&timeline->contexts[context].open, true, __ATOMIC_RELEASE);
    return context;
}

void timeline_close(struct timeline *timeline, int context) {
    timeline->contexts[context].open = false;
    settle(timeline);
}

bool timeline_submit(struct timeline *timeline, int context, uint32_t stream, struct work work) {
    struct timeline_context *owner = &timeline->contexts[context];
    struct timeline_stream *counts = &owner->streams[stream];
    if (counts->submitted - counts->finished == TIMELINE_QUEUE) return false;
    if (stream >= owner->stream_count) owner->stream_count = stream + 1;
    work.order = ++timeline->submissions;
    timeline->queues[context][stream][counts->submitted % TIMELINE_QUEUE] = work;
    __atomic_store_n(&counts->submitted, counts->submitted + 1, __ATOMIC_RELEASE);
    settle(timeline);
    return true;
}

bool timeline_is_drained(const struct timeline *timeline, int context) {
    for (uint32_t stream = 0; stream < timeline->contexts[context].stream_count; stream++)
        if (timeline_head(timeline, context, stream)) return false;
    return true;
}

void timeline_release(struct timeline *timeline, int context, uint32_t stream) {
    struct work *work = (struct work *)timeline_head(timeline, context, stream);
    if (work && (work->kind == WORK_HOLD || work->kind == WORK_COLLECTIVE))
        work->kind = WORK_KERNEL;
    settle(timeline);
}
