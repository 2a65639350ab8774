#include "shared_time.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { SWEEP_PERIOD_NS = 5000000 };

static struct {
    struct shared_time *time;
    int lock_descriptor; /* not the one that was mapped, as in state.c */
} files[MAX_GPUS];

uint64_t monotonic_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static void name_file(int gpu, char path[PATH_MAX]) {
    snprintf(path, PATH_MAX, "%s/time%d", getenv("SIMGPU_STATE") ?: FOLDER_IN_CONTAINERS, gpu);
}

bool time_has_begun(int gpu) {
    char path[PATH_MAX];
    struct stat status;
    name_file(gpu, path);
    return stat(path, &status) == 0 && status.st_size == sizeof(struct shared_time);
}

struct shared_time *time_map(int gpu) {
    if (files[gpu].time) return files[gpu].time;
    char path[PATH_MAX];
    name_file(gpu, path);
    int descriptor = open(path, O_RDWR | O_CLOEXEC);
    if (descriptor < 0) return NULL;
    struct shared_time *time = MAP_FAILED;
    if (ftruncate(descriptor, sizeof *time) == 0)
        time = mmap(NULL, sizeof *time, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    close(descriptor);
    if (time == MAP_FAILED) return NULL;
    madvise(time, sizeof *time, MADV_RANDOM); /* reading ahead would fill memory with its holes */
    files[gpu].lock_descriptor = open(path, O_RDWR | O_CLOEXEC);
    return files[gpu].time = time;
}

void time_close_after_fork(void) {
    for (int gpu = 0; gpu < MAX_GPUS; gpu++) {
        if (files[gpu].time) close(files[gpu].lock_descriptor);
        files[gpu].time = NULL;
    }
}

static void drop_the_dead(struct shared_time *time) {
    for (int context = 0; context < time->timeline.context_count; context++) {
        if (!time->timeline.contexts[context].open) continue;
        int holder = time->owners[context].holder;
        bool reused = state->pids[holder] != time->tallies[time->owners[context].tally].pid;
        if (reused || !holder_is_alive(holder)) timeline_close(&time->timeline, context);
    }
}

static void take_sample(struct shared_time *time) {
    struct timeline *timeline = &time->timeline;
    timeline_advance(timeline, time->next_sample);
    uint64_t busy_ns = timeline->busy_ns - time->sampled_busy_ns;
    bool loaded = timeline->loaded != NO_CONTEXT;
    time->samples[time->sample_count % MAX_SAMPLES] = (struct sample){
        .at = time->next_sample,
        .percent = (100 * busy_ns + SAMPLE_PERIOD_NS / 2) / SAMPLE_PERIOD_NS,
        .tally = loaded ? time->owners[timeline->loaded].tally : 0,
        .named = busy_ns || (loaded && timeline->contexts[timeline->loaded].open)};
    time->sample_count++;
    time->sampled_busy_ns = timeline->busy_ns;
    time->next_sample += SAMPLE_PERIOD_NS;
}

static void advance(struct shared_time *time, uint64_t now) {
    struct timeline *timeline = &time->timeline;
    if (!time->next_sample) {
        timeline_start(timeline, TIMELINE_DEFAULTS, now);
        time->next_sample = now + SAMPLE_PERIOD_NS;
    }
    if (time->settings.slice_ns) timeline->settings = time->settings;
    if (now >= time->next_sweep) {
        drop_the_dead(time);
        time->next_sweep = now + SWEEP_PERIOD_NS;
    }
    while (time->next_sample <= now) take_sample(time);
    timeline_advance(timeline, now);
    for (int context = 0; context < timeline->context_count; context++)
        if (timeline->contexts[context].open)
            time->tallies[time->owners[context].tally].useful_ns =
                timeline->contexts[context].useful_ns;
}

struct shared_time *time_lock(int gpu) {
    struct shared_time *time = time_map(gpu);
    if (!time) return NULL;
    while (flock(files[gpu].lock_descriptor, LOCK_EX) != 0 && errno == EINTR) {}
    advance(time, monotonic_ns());
    return time;
}

void time_unlock(int gpu) { flock(files[gpu].lock_descriptor, LOCK_UN); }

int time_open_context(struct shared_time *time, int holder) {
    int context = timeline_open(&time->timeline);
    if (context == NO_CONTEXT) return context;
    uint32_t tally = time->tally_count++ % MAX_TALLIES;
    time->tallies[tally] = (struct tally){0, state->pids[holder], state->own_pids[holder],
                                          state->pid_namespaces[holder]};
    time->owners[context].holder = holder;
    time->owners[context].tally = tally;
    return context;
}
