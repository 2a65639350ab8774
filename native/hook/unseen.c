#include "unseen.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

enum { FIRST_ROOM = 64, ATTEMPTS = 3, LESS_THAN_A_CONTEXT = 64 << 20 };
/* Small allocations in a full grant must not each pay for a call to NVML. */
enum { LEAST_BETWEEN_MEASURES = 32 << 20 };

enum direction { FALL = 1, RISE = 2 };

/* The first version of the list, which every driver has and none has changed. */
struct gs_listing {
    unsigned count;
    nvmlProcessInfo_v1_t processes[];
};

static bool has_nvml;

void gs_open_nvml(void)
{
    static bool tried;
    if (GS_LOAD(tried))
        return;
    if (dlopen("libnvidia-ml.so.1", RTLD_LAZY) && DRIVER(nvmlInit_v2)() == NVML_SUCCESS)
        GS_STORE(has_nvml, true);
    dlerror();
    GS_STORE(tried, true);
}

static bool find_card(const struct gs_gpu *gpu, nvmlDevice_t *card)
{
    struct gs_uuid_text uuid = gs_spell_uuid(gpu->uuid);
    nvmlReturn_t result = DRIVER(nvmlDeviceGetHandleByUUID)(uuid.text, card);
    /* The program may shut NVML down more often than it started it. */
    if (result == NVML_ERROR_UNINITIALIZED && DRIVER(nvmlInit_v2)() == NVML_SUCCESS)
        result = DRIVER(nvmlDeviceGetHandleByUUID)(uuid.text, card);
    return result == NVML_SUCCESS;
}

/* The caller's to free. NULL if NVML does not say. */
static struct gs_listing *list_processes(const struct gs_gpu *gpu)
{
    nvmlDevice_t card;
    if (!GS_LOAD(has_nvml) || !find_card(gpu, &card))
        return NULL;
    nvmlReturn_t result = NVML_ERROR_INSUFFICIENT_SIZE;
    unsigned room = FIRST_ROOM;
    for (int attempt = 0; attempt < ATTEMPTS && result == NVML_ERROR_INSUFFICIENT_SIZE; attempt++) {
        struct gs_listing *list = malloc(sizeof *list + room * sizeof *list->processes);
        if (!list)
            return NULL;
        list->count = room;
        result = DRIVER(nvmlDeviceGetComputeRunningProcesses)(card, &list->count, list->processes);
        if (result == NVML_SUCCESS)
            return list;
        room = list->count + FIRST_ROOM;
        free(list);
    }
    return NULL;
}

static const nvmlProcessInfo_v1_t *entry_of(const struct gs_listing *list, unsigned pid)
{
    for (unsigned index = 0; list && index < list->count; index++)
        if (list->processes[index].pid == pid)
            return &list->processes[index];
    return NULL;
}

/* 0 where the driver gives no figure. */
static uint64_t bytes_of(const struct gs_listing *list, unsigned pid)
{
    const nvmlProcessInfo_v1_t *entry = pid ? entry_of(list, pid) : NULL;
    return entry && entry->usedGpuMemory <= GS_LARGEST_SIZE ? entry->usedGpuMemory : 0;
}

/* A process may be listed before its first context, with the physical memory that it holds. */
static bool may_have_started(const struct gs_listing *before, const struct gs_listing *after,
                             unsigned pid, uint64_t held)
{
    uint64_t had = bytes_of(before, pid);
    return !entry_of(before, pid) ||
           (had < held + LESS_THAN_A_CONTEXT && bytes_of(after, pid) > had);
}

/* Before R595, NVML lists the host's IDs, which a container does not know. But a process is new in
 * the list once it has a context. If others are new too, and none has its ID, it cannot tell. */
static unsigned own_pid_in(const struct gs_listing *before, const struct gs_listing *after,
                           uint64_t held)
{
    unsigned own = (unsigned)getpid(), newcomer = 0, newcomers = 0;
    for (unsigned index = 0; after && index < after->count; index++) {
        unsigned pid = after->processes[index].pid;
        if (!pid || !may_have_started(before, after, pid, held))
            continue;
        if (pid == own)
            return own;
        newcomer = pid;
        newcomers++;
    }
    return before && newcomers == 1 ? newcomer : 0;
}

struct import_sum {
    const struct gs_gpu *gpu;
    uint64_t bytes;
};

static bool add_import(struct gs_record *record, void *argument)
{
    struct import_sum *sum = argument;
    if (record->gpu == sum->gpu)
        sum->bytes += record->bytes;
    return false;
}

static uint64_t allocated(const struct gs_gpu *gpu)
{
    uint64_t overheads = GS_LOAD(gpu->context_count) * gpu->overhead;
    return gs_minus(gs_tally_held(gs_own_holding(gpu)), overheads + GS_LOAD(gpu->unseen));
}

/* The part of NVML's figure that no allocation explains, contexts included. Needs the lock. */
static uint64_t drivers_own(const struct gs_gpu *gpu, uint64_t listed)
{
    uint64_t own = gs_minus(listed, gs_minus(allocated(gpu), gpu->managed));
    /* Whether NVML lists imports is not documented, so it is taken to whenever that can be so. */
    struct import_sum imported = {gpu, 0};
    gs_table_remove_if(&gs.imports, add_import, &imported);
    return own >= imported.bytes ? own - imported.bytes : own;
}

static void set_unseen(struct gs_gpu *gpu, uint64_t bytes)
{
    if (bytes > gpu->unseen) {
        gs_force_charge_locked(gpu, bytes - gpu->unseen);
        /* The agent may have seen it first. */
        gs_account_lower_correction(&gs.account, gpu->row, bytes - gpu->unseen);
    } else {
        gs_release_locked(gpu, gpu->unseen - bytes);
    }
    GS_STORE(gpu->unseen, bytes);
}

void gs_look_before_context(struct gs_gpu *gpu)
{
    free(gpu->before_context);
    gpu->before_context = list_processes(gpu);
}

void gs_find_self(struct gs_gpu *gpu)
{
    struct gs_listing *list = list_processes(gpu);
    /* In a pod the agent would count the rest of the context anyway. */
    bool chosen = gs.settings.under_run && gs.settings.limits.context_overhead != GS_AUTO_OVERHEAD;
    gs_lock();
    uint64_t held = gs_minus(gs_tally_held(gs_own_holding(gpu)), gpu->overhead);
    unsigned pid = own_pid_in(gpu->before_context, list, held);
    gpu->forgiven = chosen ? gs_minus(drivers_own(gpu, bytes_of(list, pid)), gpu->overhead) : 0;
    GS_STORE(gpu->listed_pid, pid);
    gs_unlock();
    free(list);
    free(gpu->before_context);
    gpu->before_context = NULL;
}

static bool is_on_gpu(struct gs_record *record, void *gpu)
{
    return record->gpu == gpu;
}

void gs_forget_self(struct gs_gpu *gpu)
{
    gs_lock();
    GS_STORE(gpu->listed_pid, 0);
    set_unseen(gpu, 0);
    gs_table_remove_if(&gs.imports, is_on_gpu, gpu);
    gs_unlock();
}

/* False if another thread allocated or freed meanwhile, so that the figure says nothing. */
static bool try_to_measure(struct gs_gpu *gpu, unsigned allowed)
{
    uint64_t sequence = GS_LOAD(gs_own_holding(gpu)->sequence);
    struct gs_listing *list = list_processes(gpu);
    gs_lock();
    uint64_t listed = bytes_of(list, gpu->listed_pid);
    bool calm = sequence == GS_LOAD(gs_own_holding(gpu)->sequence);
    if (calm && (allowed & RISE))
        GS_STORE(gpu->asked_since_measured, 0);
    if (calm)
        GS_STORE(gpu->allocated_when_measured, allocated(gpu));
    if (calm && listed) {
        uint64_t covered = GS_LOAD(gpu->context_count) * (gpu->overhead + gpu->forgiven);
        uint64_t unseen = gs_minus(drivers_own(gpu, listed), covered);
        if (allowed & (unseen > gpu->unseen ? RISE : FALL))
            set_unseen(gpu, unseen);
    }
    gs_unlock();
    free(list);
    return calm;
}

void gs_measure_unseen(struct gs_gpu *gpu)
{
    for (int attempt = 0; attempt < ATTEMPTS && GS_LOAD(gpu->listed_pid); attempt++)
        if (try_to_measure(gpu, RISE | FALL))
            return;
}

void gs_recheck_unseen(struct gs_gpu *gpu)
{
    if (GS_LOAD(gpu->unseen))
        try_to_measure(gpu, FALL);
}

void gs_charge_new_unseen(struct gs_gpu *gpu)
{
    try_to_measure(gpu, RISE);
}

void gs_recheck_after_free(struct gs_gpu *gpu)
{
    uint64_t before = GS_LOAD(gpu->allocated_when_measured);
    if (before >= 2 * LEAST_BETWEEN_MEASURES && GS_LOAD(gpu->unseen) &&
        allocated(gpu) <= before / 2)
        gs_recheck_unseen(gpu);
}

bool gs_is_due_for_measuring(struct gs_gpu *gpu, uint64_t bytes)
{
    if (!GS_LOAD(gpu->listed_pid))
        return false;
    uint64_t asked = gs_plus(GS_LOAD(gpu->asked_since_measured), bytes);
    GS_STORE(gpu->asked_since_measured, asked);
    uint64_t room_needed = gs_plus(asked, bytes);
    if (asked < LEAST_BETWEEN_MEASURES || gs_surely_fits(gpu, room_needed))
        return false;
    /* While its charges fit, nothing else tells a process of a resize or of a sibling's death. */
    return gs_plus(gs_in_use(gpu), room_needed) > gs_current_limit(gpu);
}

void gs_note_import(CUdeviceptr address, uint64_t bytes)
{
    struct gs_gpu *gpu;
    CUdevice device;
    CUresult result =
        DRIVER(cuPointerGetAttribute)(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address);
    if (result != CUDA_SUCCESS || gs_gpu_of_device(device, &gpu) != CUDA_SUCCESS)
        return;
    gs_lock();
    /* A handle that is opened again gives the same address, and must be closed as often. */
    struct gs_record *record = gs_table_place(&gs.imports, address);
    if (record)
        *record = (struct gs_record){address, bytes, gpu, (void *)((uintptr_t)record->owner + 1)};
    gs_unlock();
}

static bool is_within(struct gs_record *record, void *argument)
{
    const CUdeviceptr *range = argument;
    return record->key >= range[0] && record->key < range[1];
}

void gs_forget_imports_locked(CUdeviceptr start, CUdeviceptr end)
{
    if (gs.imports.count)
        gs_table_remove_if(&gs.imports, is_within, (CUdeviceptr[]){start, end});
}

#define IMPORT(name, parameters, ...) \
    CUresult name parameters \
    { \
        GS_TRY(DRIVER(name)(pointer, __VA_ARGS__)); \
        size_t bytes = 0; \
        DRIVER(cuPointerGetAttribute)(&bytes, CU_POINTER_ATTRIBUTE_RANGE_SIZE, *pointer); \
        gs_note_import(*pointer, bytes); \
        return CUDA_SUCCESS; \
    }

IMPORT(cuIpcOpenMemHandle, (CUdeviceptr *pointer, CUipcMemHandle from, unsigned flags), from, flags)
IMPORT(cuIpcOpenMemHandle_v2, (CUdeviceptr *pointer, CUipcMemHandle from, unsigned flags), from,
       flags)
IMPORT(cuMemPoolImportPointer,
       (CUdeviceptr *pointer, CUmemoryPool pool, CUmemPoolPtrExportData *from), pool, from)

CUresult cuIpcCloseMemHandle(CUdeviceptr pointer)
{
    struct gs_record unused;
    GS_TRY(DRIVER(cuIpcCloseMemHandle)(pointer));
    gs_lock();
    struct gs_record *record = gs_table_find(&gs.imports, pointer);
    if (record && !(record->owner = (void *)((uintptr_t)record->owner - 1)))
        gs_table_take(&gs.imports, pointer, &unused);
    gs_unlock();
    return CUDA_SUCCESS;
}
