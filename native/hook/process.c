#include "process.h"

#include <stdio.h>
#include <string.h>

struct gs_process gs;

/* A child forked in the middle of a join would keep its parent's slot alive. */
static void before_fork(void)
{
    pthread_mutex_lock(&gs.setup_lock);
}

static void in_parent(void)
{
    pthread_mutex_unlock(&gs.setup_lock);
}

/* The tables are left behind, not freed: another thread may have been changing them. */
static void in_child(void)
{
    memset(&gs, 0, sizeof gs);
}

static void watch_forks(void)
{
    static bool watching;
    if (!__atomic_exchange_n(&watching, true, __ATOMIC_ACQ_REL) && __register_atfork)
        __register_atfork(before_fork, in_parent, in_child, NULL);
}

struct gs_gpu *gs_gpu_of_uuid(const uint8_t uuid[16])
{
    watch_forks();
    pthread_mutex_lock(&gs.setup_lock);
    unsigned index = 0;
    while (index < gs.gpu_count && memcmp(gs.gpus[index].uuid, uuid, 16) != 0)
        index++;
    if (index == gs.gpu_count && index < GS_MAX_DEVICES) {
        memcpy(gs.gpus[index].uuid, uuid, 16);
        gs.gpus[index].context_lock = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
        gs.gpus[index].reserve_lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
        GS_STORE(gs.gpu_count, index + 1);
    }
    pthread_mutex_unlock(&gs.setup_lock);
    return index < GS_MAX_DEVICES ? &gs.gpus[index] : NULL;
}

CUresult gs_learn_device(CUdevice device, struct gs_gpu **gpu)
{
    CUuuid uuid;
    GS_TRY(gs_driver_has(GS_cuDeviceGetUuid_v2) ? DRIVER(cuDeviceGetUuid_v2)(&uuid, device)
                                                : DRIVER(cuDeviceGetUuid)(&uuid, device));
    *gpu = (unsigned)device < GS_MAX_DEVICES ? gs_gpu_of_uuid((const uint8_t *)uuid.bytes) : NULL;
    if (!*gpu)
        return CUDA_ERROR_INVALID_DEVICE;
    GS_STORE(gs.by_device[device], *gpu);
    return CUDA_SUCCESS;
}

CUdevice gs_device_at(const CUmemLocation *location)
{
    switch (location->type) {
    case CU_MEM_LOCATION_TYPE_NONE:
    case CU_MEM_LOCATION_TYPE_HOST:
    case CU_MEM_LOCATION_TYPE_HOST_NUMA:
    case CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT:
        return -1;
    case CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN:
        return location->localized.deviceId;
    default: /* also kinds yet to come: better charged than not */
        return location->id;
    }
}

struct gs_uuid_text gs_spell_uuid(const uint8_t uuid[16])
{
    struct gs_uuid_text spelt;
    char *end = stpcpy(spelt.text, "GPU");
    for (int index = 0; index < 16; index++) {
        bool starts_group = index == 0 || (index >= 4 && index <= 10 && index % 2 == 0);
        end += sprintf(end, starts_group ? "-%02x" : "%02x", uuid[index]);
    }
    return spelt;
}

static bool set_up_locked(struct gs_gpu *gpu, char *problem)
{
    if (!gs.has_settings && !gs_load_settings(&gs.settings, problem))
        return false;
    gs.has_settings = true;
    uint64_t limit = gs_limit_of(&gs.settings.limits, gpu->uuid);
    if (!limit) {
        sprintf(problem, "%s is not in this container's grant", gs_spell_uuid(gpu->uuid).text);
        return false;
    }
    const char *path = gs.settings.account_path;
    const char *cause = gs.account.file ? NULL : gs_account_join(&gs.account, path);
    int row = cause ? -1 : gs_account_row(&gs.account, gpu->uuid);
    if (row < 0) {
        snprintf(problem, GS_PROBLEM_LENGTH, "cannot use the account %s: %s", path,
                 cause ? cause : "it has no room for another GPU");
        return false;
    }
    gpu->limit = limit;
    gpu->row = (unsigned)row;
    GS_STORE(gpu->usable, true);
    return true;
}

bool gs_set_up(struct gs_gpu *gpu, char problem[GS_PROBLEM_LENGTH])
{
    pthread_mutex_lock(&gs.setup_lock);
    bool usable = gpu->usable || set_up_locked(gpu, problem);
    pthread_mutex_unlock(&gs.setup_lock);
    return usable;
}

bool gs_put(struct gs_table *table, struct gs_record record)
{
    gs_lock();
    struct gs_record *place = gs_table_place(table, record.key);
    if (place)
        *place = record;
    gs_unlock();
    return place != NULL;
}

bool gs_get(struct gs_table *table, uint64_t key, struct gs_record *copy)
{
    gs_lock();
    struct gs_record *record = gs_table_find(table, key);
    if (record)
        *copy = *record;
    gs_unlock();
    return record != NULL;
}

bool gs_take(struct gs_table *table, uint64_t key, struct gs_record *taken)
{
    gs_lock();
    bool found = gs_table_take(table, key, taken);
    gs_unlock();
    return found;
}
