/* One card in virtual time: the simulated driver's timeline, the hook's window, and the arbiter's
 * reader and policy. Only the programs are made up. tests/native/virtual_card.py says what the
 * input's numbers mean. Times are in nanoseconds. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "arbiter/policy.h"
#include "hook/compute/window.h"
#include "simgpu/timeline.h"

enum { MOST_TENANTS = 16 };
#define NEVER TIMELINE_NEVER
#define EPOCH UINT64_C(1000000000)
#define SAMPLE UINT64_C(100000000)
/* Linux lets a sleep run 50 microseconds over, and waking takes a few more. */
#define OVERSLEEP 55000
#define SYNC_LATENCY 5000
#define CONTEXT_TO_LAUNCH 100000000

static struct {
    double controlled, length, seed, slice, switching, mark_on_host, mark_on_gpu, queue_target;
    double arbiter_dies_at;
} card;

struct load {
    double weight, limit, role, processes, streams, kernel, spread, launches, graph, host, syncs;
    double pause, between_requests, on, off, starts_at, stops_at, loses_marks;
};

static struct tenant {
    struct load load;
    struct gs_activity_file activity;
    struct gs_gate gate;
    struct gs_history history;
    struct gs_contender contender;
} tenants[MOST_TENANTS];

static struct process {
    struct tenant *tenant;
    int context;
    struct gs_window window;
    struct gs_launch launch;
    enum { BEGIN_STEP, BEGIN_LAUNCH, ASK, SUBMIT, SYNCHRONISE } next;
    bool watched, blocked;
    unsigned launched;
    uint64_t wakes_at, request_at, marks;
    unsigned short random[3];
} processes[TIMELINE_CONTEXTS];

static unsigned tenant_count, process_count;
static struct timeline *timeline;

static void read_numbers(void *into, size_t size)
{
    for (double *number = into; size; size -= sizeof *number)
        if (scanf("%lf", number++) != 1)
            exit(2);
}

/* A mark holds its stream up, which is modelled as a kernel and taken off the useful time. */
static uint64_t mark(struct process *process, unsigned lane, uint32_t number)
{
    if (!number)
        return 0;
    uint32_t *completed = &process->window.slot->lanes[lane].completed;
    struct work cost = {.kind = WORK_KERNEL, .duration_ns = card.mark_on_gpu};
    struct work store = {.kind = WORK_MARK, .value = number};
    store.address = process->tenant->load.loses_marks ? NULL : completed;
    if (!timeline_submit(timeline, process->context, lane, cost) ||
        !timeline_submit(timeline, process->context, lane, store))
        abort();
    process->marks++;
    return card.mark_on_host;
}

static uint64_t begin_step(struct process *process, uint64_t now)
{
    const struct load *load = &process->tenant->load;
    process->next = BEGIN_LAUNCH;
    process->launched = 0;
    if (load->between_requests) {
        process->request_at += -log(1 - erand48(process->random)) * load->between_requests;
        return process->request_at > now ? process->request_at - now : 0;
    }
    double phase = load->off ? fmod(now - EPOCH - load->starts_at, load->on + load->off) : 0;
    return phase > load->on ? load->on + load->off - phase + 1 : 0;
}

/* Every step has the same kernels, from `spread` times shorter to as many times longer. */
static uint64_t duration_of(struct process *process)
{
    const struct load *load = &process->tenant->load;
    double place = fmod(0.5 + process->launched * 0.618034, 1);
    double noise = 0.95 + 0.1 * erand48(process->random);
    return load->kernel * noise * (load->spread > 1 ? pow(load->spread, 2 * place - 1) : 1);
}

static uint64_t submit(struct process *process, uint64_t now)
{
    const struct load *load = &process->tenant->load;
    unsigned lane = process->launch.lane;
    const struct timeline_stream *queue = &timeline->contexts[process->context].streams[lane];
    /* With room left for the marks behind it. */
    if ((process->blocked = queue->submitted - queue->finished > TIMELINE_QUEUE - 6))
        return 0;
    struct work kernel = {.kind = WORK_KERNEL, .duration_ns = duration_of(process)};
    timeline_submit(timeline, process->context, lane, kernel);
    uint64_t took = 0;
    if (process->watched)
        took = mark(process, lane, gs_window_launched(&process->window, &process->launch, now));
    if (++process->launched < load->launches) {
        process->next = BEGIN_LAUNCH;
    } else if (load->syncs) {
        for (lane = 0; lane < load->streams; lane++)
            took += mark(process, lane, gs_window_flush(&process->window, lane, now));
        process->next = SYNCHRONISE;
    } else {
        process->next = BEGIN_STEP;
    }
    return took;
}

/* Returns how long the process takes over what it does next. */
static uint64_t act(struct process *process, uint64_t now)
{
    struct tenant *tenant = process->tenant;
    const struct load *load = &tenant->load;
    struct gs_launch *launch = &process->launch;
    switch (process->next) {
    case BEGIN_STEP:
        return begin_step(process, now);
    case BEGIN_LAUNCH:
        *launch = (struct gs_launch){.lane = process->launched % (unsigned)load->streams,
                                     .graph = load->graph};
        process->watched = !gs_window_passes(&process->window, &tenant->gate);
        process->next = ASK;
        return load->host;
    case ASK:
        if (process->watched && !gs_window_admits(&process->window, launch, &tenant->gate, now)) {
            uint32_t number = gs_window_flush(&process->window, launch->lane, now);
            return mark(process, launch->lane, number) + launch->pause_ns + OVERSLEEP;
        }
        process->next = SUBMIT;
        return 0;
    case SUBMIT:
        return submit(process, now);
    case SYNCHRONISE:
        if ((process->blocked = !timeline_is_drained(timeline, process->context)))
            return 0;
        if (load->between_requests)
            printf("latency %td %lu\n", tenant - tenants, now - process->request_at);
        process->next = BEGIN_STEP;
        return SYNC_LATENCY + load->pause * (0.8 + 0.4 * erand48(process->random));
    }
    abort();
}

static uint64_t run_processes(uint64_t now)
{
    uint64_t next = NEVER;
    bool blocked = false;
    for (struct process *process = processes; process < processes + process_count; process++) {
        double stops_at = process->tenant->load.stops_at;
        if (stops_at && now >= EPOCH + stops_at)
            continue;
        if (now >= EPOCH + process->tenant->load.starts_at)
            process->window.slot->state = GS_SLOT_CONTROLLED;
        process->blocked = false;
        while (process->wakes_at <= now && !process->blocked)
            process->wakes_at = now + act(process, now);
        blocked |= process->blocked;
        if (!process->blocked && process->wakes_at < next)
            next = process->wakes_at;
    }
    uint64_t change = blocked ? timeline_next_change(timeline) : NEVER;
    return change < next ? change : next;
}

static uint64_t tick(uint64_t now)
{
    static uint64_t ticked_at = EPOCH;
    if (card.arbiter_dies_at && now >= EPOCH + card.arbiter_dies_at)
        return NEVER;
    struct gs_contender *all[MOST_TENANTS];
    for (unsigned i = 0; i < tenant_count; i++) {
        struct tenant *tenant = &tenants[i];
        all[i] = &tenant->contender;
        gs_read_signs(&tenant->history, &tenant->activity, sizeof tenant->activity, now,
                      &all[i]->signs);
    }
    uint64_t period = gs_arbitrate(all, tenant_count, now, now - ticked_at);
    for (unsigned i = 0; i < tenant_count; i++)
        tenants[i].gate =
            (struct gs_gate){.mode = all[i]->mode,
                             .version = GS_GATE_VERSION,
                             .heartbeat_ns = now,
                             .queue_target_us = card.queue_target / 1000 * all[i]->queue_scale};
    ticked_at = now;
    return (now / period + 1) * period + OVERSLEEP * (1 + 2 * drand48());
}

static void print_sample(void)
{
    double useful[MOST_TENANTS] = {0};
    for (struct process *process = processes; process < processes + process_count; process++)
        useful[process->tenant - tenants] +=
            timeline->contexts[process->context].useful_ns - process->marks * card.mark_on_gpu;
    for (unsigned i = 0; i < tenant_count; i++) {
        printf("useful %u %.0f\n", i, useful[i]);
        printf("charged %u %.0f\n", i, tenants[i].contender.used * 1e9);
    }
}

static void add_tenant(struct tenant *tenant)
{
    struct load *load = &tenant->load;
    read_numbers(load, sizeof *load);
    tenant->contender.terms = (struct gs_terms){load->role, load->weight, load->limit};
    tenant->activity.header = (struct gs_activity_header){
        .magic = GS_ACTIVITY_MAGIC, .version = GS_ACTIVITY_VERSION, .slots_used = load->processes};
    uint64_t first_launch = EPOCH + load->starts_at + CONTEXT_TO_LAUNCH;
    for (unsigned i = 0; i < load->processes; i++) {
        struct process *process = &processes[process_count++];
        *process = (struct process){.tenant = tenant,
                                    .context = timeline_open(timeline),
                                    .wakes_at = first_launch,
                                    .request_at = first_launch,
                                    .random = {i, load->launches, card.seed}};
        gs_window_init(&process->window, &tenant->activity.slots[i]);
    }
}

int main(int count, char **words)
{
    if (count != 2)
        return 2;
    read_numbers(&card, sizeof card);
    srand48(card.seed);
    timeline = calloc(1, sizeof *timeline);
    struct timeline_settings settings = {.slice_ns = card.slice, .switch_ns = card.switching};
    timeline_start(timeline, settings, EPOCH);
    while (tenant_count < (unsigned)atoi(words[1]))
        add_tenant(&tenants[tenant_count++]);
    uint64_t tick_at = card.controlled ? EPOCH : NEVER, sample_at = EPOCH;
    for (uint64_t now = EPOCH; now <= EPOCH + card.length;) {
        timeline_advance(timeline, now);
        if (now == tick_at)
            tick_at = tick(now);
        if (now == sample_at) {
            print_sample();
            sample_at += SAMPLE;
        }
        now = run_processes(now);
        now = tick_at < now ? tick_at : now;
        now = sample_at < now ? sample_at : now;
    }
    return 0;
}
