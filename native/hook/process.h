/* All that the hook remembers in one process. It starts as zeros, and so again after a fork: the
 * child inherits no GPU memory. Nothing runs until the program first calls a hooked function.
 *
 * Locks are taken in this order: a GPU's context_lock, its reserve_lock, setup_lock, lock.
 * The last two are never held across a call to the driver, and no thread waits for one GPU's lock
 * while it holds another's.
 */
#pragma once

#include <pthread.h>

#include "account.h"
#include "driver.h"
#include "settings.h"
#include "table.h"

/* A process may see more GPUs than it is granted. */
#define GS_MAX_DEVICES 64
#define GS_NEWEST 4

struct gs_reserve;
struct gs_pending_free;
struct gs_listing;

struct gs_gpu {
    uint8_t uuid[16];
    bool usable; /* granted, and with a row in the account */
    unsigned row;
    uint64_t limit;

    pthread_mutex_t context_lock;
    bool has_primary;
    unsigned context_count; /* with the primary one */
    uint64_t overhead;      /* for each */
    struct gs_listing *before_context;

    /* Under gs.lock. See unseen.h. */
    unsigned listed_pid; /* this process as NVML lists it; 0 if that is not known */
    uint64_t unseen, managed;
    uint64_t allocated_when_measured;
    uint64_t asked_since_measured; /* by allocations; needs no lock, as it may lose a few */
    uint64_t forgiven; /* what each context takes beyond an overhead that the user chose */

    pthread_mutex_t reserve_lock; /* recursive: a profiler's callback may synchronise */
    struct gs_reserve *reserves;
    struct gs_pending_free *pending_frees;
    uint64_t rounded_sizes; /* the bitwise or of the sizes that the driver rounded reserves up to */
};

struct gs_process {
    pthread_mutex_t lock; /* guards the tables, and this process's slot in the account */
    struct gs_account account;
    struct gs_record newest[GS_NEWEST]; /* pointers that are not in their table yet */
    unsigned next_newest;
    struct gs_table pointers;       /* owner: the context */
    struct gs_table managed;        /* owner: the context */
    struct gs_table imports;        /* others' memory that is mapped here; owner: how often */
    struct gs_table arrays;         /* owner: the context */
    struct gs_table context_limits; /* owner: the context */
    struct gs_table contexts;       /* those from cuCtxCreate; bytes: the usage count */
    struct gs_table green_contexts; /* bytes: the device */
    struct gs_table pools;          /* bytes: the device; owner: the pool, if it is managed */
    struct gs_table pooled;         /* owner: the gs_reserve */
    struct gs_table handles;        /* owner: the physical memory */
    struct gs_table mappings;       /* owner: the physical memory, if it is ours */
    struct gs_table tiles;          /* by sparse array; owner: its list of tiles */
    struct gs_table graphs;         /* executable graphs that allocate; owner: their needs */
    bool has_reserves, has_graphs;
    unsigned context_endings; /* events from before the last one may be gone */

    pthread_mutex_t setup_lock; /* guards the rest */
    struct gs_gpu *by_device[GS_MAX_DEVICES];
    unsigned gpu_count;
    bool has_settings, told_problem, told_refusal, told_newer_call;
    struct gs_gpu gpus[GS_MAX_DEVICES];
    struct gs_settings settings;
};

extern struct gs_process gs;

static inline void gs_lock(void)
{
    pthread_mutex_lock(&gs.lock);
}

static inline void gs_unlock(void)
{
    pthread_mutex_unlock(&gs.lock);
}

/* Before glibc 2.34 this is in libpthread, which must not be forced on every program. One that
 * starts without it waits instead. */
#pragma weak pthread_mutex_trylock
static inline bool gs_try_lock(pthread_mutex_t *lock)
{
    return (pthread_mutex_trylock ? pthread_mutex_trylock(lock) : pthread_mutex_lock(lock)) == 0;
}

/* What pthread_atfork calls in glibc. Weak, so that musl can load the library.
 * Never call it under setup_lock: glibc 2.28 to 2.35 runs the handlers with the lock it needs. */
int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *) __attribute__((weak));

/* GPUs are known by UUID, because CUDA_VISIBLE_DEVICES renumbers them. NULL past the last. */
struct gs_gpu *gs_gpu_of_uuid(const uint8_t uuid[16]);

struct gs_uuid_text {
    char text[41];
};
struct gs_uuid_text gs_spell_uuid(const uint8_t uuid[16]);

CUresult gs_learn_device(CUdevice device, struct gs_gpu **gpu);

static inline CUresult gs_gpu_of_device(CUdevice device, struct gs_gpu **gpu)
{
    *gpu = (unsigned)device < GS_MAX_DEVICES ? GS_LOAD(gs.by_device[device]) : NULL;
    return *gpu ? CUDA_SUCCESS : gs_learn_device(device, gpu);
}

/* The device that a location names, or -1 for the host. */
CUdevice gs_device_at(const CUmemLocation *location);

/* Reads the limits and joins the account, if that is still to do. On failure `problem` says why,
 * and the next call tries again. */
bool gs_set_up(struct gs_gpu *gpu, char problem[GS_PROBLEM_LENGTH]);

/* Table operations that take the lock themselves. */
bool gs_put(struct gs_table *table, struct gs_record record);
bool gs_get(struct gs_table *table, uint64_t key, struct gs_record *copy);
bool gs_take(struct gs_table *table, uint64_t key, struct gs_record *taken);
