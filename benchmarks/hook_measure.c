/* The timed loops of benchmarks/hook.py. It runs under the hook, and reaches the driver both ways.
 * Each round prints one line of nanoseconds, so that a busy moment hits all sides alike. */
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { PAIRS = 100000, MOST_LIVE = 100000, BYTES = 4096 };

struct side {
    __typeof__(&cuMemAlloc) allocate;
    __typeof__(&cuMemFree) free;
};

static void require(int condition, const char *problem)
{
    if (!condition) {
        fprintf(stderr, "%s\n", problem);
        exit(1);
    }
}

static clockid_t clock_in_use = CLOCK_MONOTONIC;

static double now(void)
{
    struct timespec time;
    clock_gettime(clock_in_use, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static double time_mutex(pthread_mutex_t *mutex)
{
    double start = now();
    for (int pair = 0; pair < PAIRS; pair++) {
        pthread_mutex_lock(mutex);
        pthread_mutex_unlock(mutex);
    }
    return (now() - start) / PAIRS;
}

/* Keeps `live` allocations, and again and again replaces one at random. */
static double time_replacing(struct side side, unsigned live)
{
    static CUdeviceptr pointers[MOST_LIVE];
    static unsigned order[PAIRS];
    int failed = 0;
    for (int pair = 0; pair < PAIRS; pair++)
        order[pair] = (unsigned)random() % live;
    for (unsigned index = 0; index < live; index++)
        failed |= side.allocate(&pointers[index], BYTES);
    double start = now();
    for (int pair = 0; pair < PAIRS; pair++) {
        failed |= side.free(pointers[order[pair]]);
        failed |= side.allocate(&pointers[order[pair]], BYTES);
    }
    double each = (now() - start) / PAIRS;
    for (unsigned index = 0; index < live; index++)
        failed |= side.free(pointers[index]);
    require(!failed, "an allocation failed");
    return each;
}

/* Makes `live` allocations, then frees them all in random order. */
static double time_fill_and_drain(struct side side, unsigned live)
{
    static CUdeviceptr pointers[MOST_LIVE];
    static unsigned order[MOST_LIVE];
    int failed = 0;
    for (unsigned index = 0; index < live; index++) {
        unsigned other = (unsigned)random() % (index + 1);
        order[index] = order[other];
        order[other] = index;
    }
    double start = now();
    for (unsigned index = 0; index < live; index++)
        failed |= side.allocate(&pointers[index], BYTES);
    for (unsigned index = 0; index < live; index++)
        failed |= side.free(pointers[order[index]]);
    require(!failed, "an allocation failed");
    return (now() - start) / live;
}

static void *wait_for_ever(void *)
{
    for (;;)
        pause();
    return NULL;
}

static pthread_mutex_t *prepare_unit(void)
{
    clock_in_use = CLOCK_THREAD_CPUTIME_ID;

    /* CUDA programs have threads, and without any glibc's mutexes skip their atomic steps. */
    pthread_t thread;
    pthread_create(&thread, NULL, wait_for_ever, NULL);

    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_t *mutex =
        mmap(NULL, sizeof *mutex, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_mutex_init(mutex, &kind);
    return mutex;
}

static double time_launching(__typeof__(&cuLaunchKernel) launch)
{
    int failed = 0;
    double start = now();
    for (int index = 0; index < PAIRS; index++)
        failed |= launch(NULL, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
    require(!failed, "a launch failed");
    return (now() - start) / PAIRS;
}

static void launches(int rounds)
{
    pthread_mutex_t *mutex = prepare_unit();
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    void *bare = *(void **)dlsym(driver, "bare_launch"), *hooked = dlsym(driver, "cuLaunchKernel");
    __typeof__(&cuDevicePrimaryCtxRetain) retain = dlsym(driver, "cuDevicePrimaryCtxRetain");
    require(hooked != bare, "kernel launches are not wrapped");
    require(retain(&(CUcontext){NULL}, 0) == CUDA_SUCCESS, "there is no context");
    for (int round = 0; round < rounds; round++) {
        double unit = time_mutex(mutex), without = time_launching(bare);
        printf("%f %f %f\n", unit, without, time_launching(hooked));
    }
}

static void allocations(double (*time_side)(struct side, unsigned), int rounds, unsigned live)
{
    pthread_mutex_t *mutex = prepare_unit();
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    struct side *bare = dlsym(driver, "bare_functions");
    struct side hooked = {dlsym(driver, "cuMemAlloc_v2"), dlsym(driver, "cuMemFree_v2")};
    require(hooked.allocate != bare->allocate, "the hook is not loaded");
    require(dlsym(driver, "cuLaunchKernel") == *(void **)dlsym(driver, "bare_launch"),
            "kernel launches are wrapped");
    for (int round = 0; round < rounds; round++) {
        double unit = time_mutex(mutex), without = time_side(*bare, live);
        printf("%f %f %f\n", unit, without, time_side(hooked, live));
    }
}

static double time_start(const char *library)
{
    char preload[4096], *command[] = {"/bin/true", NULL}, *environment[] = {preload, NULL};
    snprintf(preload, sizeof preload, "LD_PRELOAD=%s", library);
    pid_t child;
    int status = -1;
    double start = now();
    if (posix_spawn(&child, command[0], NULL, NULL, command, environment) == 0)
        waitpid(child, &status, 0);
    require(status == 0, "/bin/true failed");
    return now() - start;
}

static void starts(int rounds, char **libraries)
{
    for (int round = 0; round < rounds; round++) {
        double times[2];
        times[round % 2] = time_start(libraries[round % 2]);
        times[1 - round % 2] = time_start(libraries[1 - round % 2]);
        printf("%f %f\n", times[0], times[1]);
    }
}

int main(int count, char **arguments)
{
    require(count >= 4,
            "usage: replace|drain|launch ROUNDS LIVE, or starts ROUNDS LIBRARY LIBRARY");
    if (strcmp(arguments[1], "launch") == 0)
        launches(atoi(arguments[2]));
    else if (strcmp(arguments[1], "starts") == 0)
        starts(atoi(arguments[2]), arguments + 3);
    else
        allocations(strcmp(arguments[1], "drain") == 0 ? time_fill_and_drain : time_replacing,
                    atoi(arguments[2]), (unsigned)atoi(arguments[3]));
}
