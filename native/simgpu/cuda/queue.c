#include "queue.h"

#include <pthread.h>
#include <signal.h>

#include "shared_time.h"

enum { LEGACY_CHANNEL = 0, SHORTEST_NAP_NS = 20000, POLL_NS = 200000, LONGEST_NAP_NS = 5000000 };

struct pending {
    struct pending *next;
    struct task task;
    uint64_t position;
    bool begun, returned, abandoned;
    uint32_t arrivals_needed;
};

/* A stream of the timeline. One of the program's has it for as long as it has work there. */
struct channel {
    unsigned long long lane;
    bool blocking;
    struct timeline_stream counts; /* as last seen */
    struct pending *first, *last;
};

struct queue {
    struct queue *next;
    unsigned long long context_id;
    int gpu, place;
    uint64_t nap_ns; /* nothing of its work can finish sooner */
    struct channel channels[TIMELINE_STREAMS];
};

static struct queue *queues;
static pthread_cond_t submitted = PTHREAD_COND_INITIALIZER;

bool queue_is_used(void) { return queues; }

static struct queue *queue_of(unsigned long long context_id) {
    struct queue *queue = queues;
    while (queue && queue->context_id != context_id) queue = queue->next;
    return queue;
}

static bool is_empty(const struct channel *channel) {
    return channel->counts.finished == channel->counts.submitted;
}

static bool is_idle(const struct queue *queue) {
    for (int channel = 0; queue && channel < TIMELINE_STREAMS; channel++)
        if (!is_empty(&queue->channels[channel])) return false;
    return true;
}

static void start_thread(void *(*body)(void *), void *argument) {
    sigset_t most, before;
    sigfillset(&most);
    sigdelset(&most, SIGBUS); /* a mark may go to a file that was cut short */
    pthread_sigmask(SIG_SETMASK, &most, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, body, argument) != 0) abort();
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void *call_host_function(void *argument) {
    struct pending *pending = argument;
    pending->task.function(pending->task.argument);
    __attribute__((cleanup(driver_leave))) UNUSED CUresult entered = driver_enter();
    pending->returned = true;
    if (pending->abandoned) free(pending);
    return NULL;
}

static bool word_is_as_awaited(const struct task *task) {
    uint32_t word = __atomic_load_n(task->word, __ATOMIC_ACQUIRE), value = task->work.value;
    switch (task->comparison) {
    case CU_STREAM_WAIT_VALUE_GEQ: return (int32_t)(word - value) >= 0;
    case CU_STREAM_WAIT_VALUE_EQ: return word == value;
    case CU_STREAM_WAIT_VALUE_AND: return word & value;
    default: return ~(word | value);
    }
}

/* For a hold or a collective that is at the head of its stream. */
static bool may_go_on(struct pending *pending) {
    const struct task *task = &pending->task;
    bool first_look = !pending->begun;
    pending->begun = true;
    if (task->word) return word_is_as_awaited(task);
    if (task->function) {
        if (first_look) start_thread(call_host_function, pending);
        return pending->returned;
    }
    _Atomic uint32_t *arrivals = &time_map(0)->arrivals[task->group % MAX_COLLECTIVES];
    if (first_look) pending->arrivals_needed = round_up(++*arrivals, task->ranks);
    return *arrivals >= pending->arrivals_needed;
}

static void do_own_part(struct queue *queue, struct timeline *timeline, uint32_t index) {
    struct channel *channel = &queue->channels[index];
    const struct timeline_stream *counts = &timeline->contexts[queue->place].streams[index];
    for (struct pending *pending; (pending = channel->first);) {
        if (pending->task.work.kind == WORK_MARK) {
            if (counts->finished <= pending->position) break;
            __atomic_store_n(pending->task.word, pending->task.work.value, __ATOMIC_RELEASE);
        } else {
            if (counts->finished < pending->position || !may_go_on(pending)) break;
            timeline_release(timeline, queue->place, index);
        }
        channel->first = pending->next;
        free(pending);
    }
    channel->counts = *counts;
}

static uint64_t time_to_next_end(const struct queue *queue, const struct timeline *timeline) {
    uint64_t nap = LONGEST_NAP_NS;
    for (uint32_t index = 0; index < TIMELINE_STREAMS; index++) {
        if (is_empty(&queue->channels[index])) continue;
        const struct work *head = timeline_head(timeline, queue->place, index);
        if (!head) return SHORTEST_NAP_NS;
        bool timed = head->kind == WORK_KERNEL || head->kind == WORK_MARK;
        uint64_t others_turn = timeline->loaded == queue->place || !timeline->running
                                   ? 0
                                   : timeline_next_change(timeline) - timeline->now;
        nap = smaller(nap, timed ? head->duration_ns + others_turn : POLL_NS);
    }
    return larger(nap, SHORTEST_NAP_NS);
}

/* Ends what time_lock began. */
static void catch_up(struct queue *queue, struct timeline *timeline) {
    for (uint32_t index = 0; index < timeline->contexts[queue->place].stream_count; index++)
        do_own_part(queue, timeline, index);
    queue->nap_ns = time_to_next_end(queue, timeline);
    time_unlock(queue->gpu);
}

static void look(struct queue *queue) {
    if (!is_idle(queue)) catch_up(queue, &time_lock(queue->gpu)->timeline);
}

/* Stands for the GPU, whose marks land with no call from the program. */
static void *run_engine(UNUSED void *argument) {
    driver_enter();
    for (;;) {
        uint64_t nap_ns = TIMELINE_NEVER;
        for (struct queue *queue = queues; queue; queue = queue->next) {
            look(queue);
            if (!is_idle(queue)) nap_ns = smaller(nap_ns, queue->nap_ns);
        }
        driver_wait(&submitted, nap_ns);
    }
    return NULL;
}

static CUresult join_timeline(CUcontext context) {
    static bool has_engine;
    struct shared_time *time = time_map(0) ? time_lock(context->gpu) : NULL;
    REQUIRE(time, CUDA_ERROR_OPERATING_SYSTEM);
    int place = time_open_context(time, own_holder);
    time_unlock(context->gpu);
    REQUIRE(place != NO_CONTEXT, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
    struct queue *queue = malloc(sizeof *queue);
    *queue = (struct queue){queues, context->id, context->gpu, place, .nap_ns = 0};
    queues = queue;
    if (!has_engine) start_thread(run_engine, NULL);
    has_engine = true;
    return CUDA_SUCCESS;
}

void queue_drop(CUcontext context) {
    struct queue **link = &queues, *queue = queue_of(context->id);
    if (!queue) return;
    timeline_close(&time_lock(queue->gpu)->timeline, queue->place);
    time_unlock(queue->gpu);
    for (int index = 0; index < TIMELINE_STREAMS; index++)
        for (struct pending *pending; (pending = queue->channels[index].first);) {
            queue->channels[index].first = pending->next;
            pending->abandoned = pending->task.function && pending->begun && !pending->returned;
            if (!pending->abandoned) free(pending);
        }
    while (*link != queue) link = &(*link)->next;
    *link = queue->next;
    free(queue);
}

static void nap(const struct queue *queue) {
    static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    driver_wait(&never, queue->nap_ns);
}

/* The lane's own, or an empty one, or -1. */
static int channel_for(const struct queue *queue, struct lane lane) {
    if (lane.legacy) return LEGACY_CHANNEL;
    int empty = -1;
    for (int index = TIMELINE_STREAMS - 1; index > LEGACY_CHANNEL; index--) {
        if (queue->channels[index].lane == lane.id) return index;
        if (is_empty(&queue->channels[index])) empty = index;
    }
    return empty;
}

/* The legacy stream and the blocking ones wait for each other's earlier work. */
static bool follows(struct lane lane, const struct queue *queue, int index) {
    if (is_empty(&queue->channels[index])) return false;
    return lane.legacy ? queue->channels[index].blocking : lane.blocking && index == LEGACY_CHANNEL;
}

static bool try_to_append(struct queue *queue, struct timeline *timeline, struct lane lane,
                          struct task task) {
    int index = channel_for(queue, lane);
    if (index < 0) return false;
    struct channel *channel = &queue->channels[index];
    channel->lane = lane.id;
    channel->blocking = lane.blocking;
    for (uint32_t other = 0; other < TIMELINE_STREAMS; other++) {
        if (!follows(lane, queue, other)) continue;
        struct work wait = {WORK_WAIT, .stream = other,
                            .count = queue->channels[other].counts.submitted};
        if (!timeline_submit(timeline, queue->place, index, wait)) return false;
    }
    uint64_t position = timeline->contexts[queue->place].streams[index].submitted;
    if (!timeline_submit(timeline, queue->place, index, task.work)) return false;
    if (task.work.kind == WORK_KERNEL || task.work.kind == WORK_WAIT) return true;
    struct pending *pending = malloc(sizeof *pending);
    *pending = (struct pending){.task = task, .position = position};
    *(channel->first ? &channel->last->next : &channel->first) = pending;
    channel->last = pending;
    return true;
}

CUresult queue_submit(struct lane lane, struct task task) {
    unsigned long long context_id = lane.context->id;
    struct queue *queue = queue_of(context_id);
    bool instant = task.work.kind == WORK_MARK ||
                   (task.work.kind == WORK_KERNEL && !task.work.duration_ns);
    if (instant && is_idle(queue)) {
        if (task.word) __atomic_store_n(task.word, task.work.value, __ATOMIC_RELEASE);
        return CUDA_SUCCESS;
    }
    if (!queue) TRY(join_timeline(lane.context));
    while ((queue = queue_of(context_id))) {
        bool was_idle = is_idle(queue);
        uint64_t planned_nap_ns = queue->nap_ns;
        struct timeline *timeline = &time_lock(queue->gpu)->timeline;
        bool appended = try_to_append(queue, timeline, lane, task);
        catch_up(queue, timeline);
        if (was_idle || queue->nap_ns < planned_nap_ns / 2) pthread_cond_signal(&submitted);
        if (appended) return CUDA_SUCCESS;
        nap(queue);
    }
    return CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult queue_ticket(struct lane lane, struct ticket *ticket) {
    *ticket = (struct ticket){0};
    unsigned long long context_id = lane.context->id;
    struct queue *queue = queue_of(context_id);
    if (is_idle(queue)) return CUDA_SUCCESS;
    bool behind_others = false;
    for (int other = 0; other < TIMELINE_STREAMS; other++)
        behind_others |= follows(lane, queue, other);
    if (behind_others) TRY(queue_submit(lane, (struct task){.work.kind = WORK_KERNEL}));
    int index = channel_for(queue, lane);
    if (index >= 0)
        *ticket = (struct ticket){context_id, index, queue->channels[index].counts.submitted};
    return CUDA_SUCCESS;
}

bool queue_has_passed(struct ticket ticket) {
    struct queue *queue = queue_of(ticket.context_id);
    look(queue);
    return !queue || queue->channels[ticket.channel].counts.finished >= ticket.count;
}

void queue_await(struct ticket ticket) {
    while (!queue_has_passed(ticket)) nap(queue_of(ticket.context_id));
}

CUresult queue_follow(struct lane lane, struct ticket ticket) {
    if (queue_has_passed(ticket)) return CUDA_SUCCESS;
    if (ticket.context_id != lane.context->id) {
        queue_await(ticket); /* a timeline orders only one context's streams */
        return CUDA_SUCCESS;
    }
    struct work wait = {WORK_WAIT, .stream = ticket.channel, .count = ticket.count};
    return queue_submit(lane, (struct task){.work = wait});
}

void queue_await_context(CUcontext context) {
    const struct queue *queue = queue_of(context->id);
    if (is_idle(queue)) return;
    struct ticket tickets[TIMELINE_STREAMS];
    for (uint32_t index = 0; index < TIMELINE_STREAMS; index++)
        tickets[index] =
            (struct ticket){context->id, index, queue->channels[index].counts.submitted};
    for (uint32_t index = 0; index < TIMELINE_STREAMS; index++)
        if (tickets[index].count) queue_await(tickets[index]);
}
