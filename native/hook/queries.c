/* Showing the grant as the size of the card, to CUDA and to NVML, and the container's processes
 * as the only ones on it. */
#include <stdlib.h>
#include <string.h>

#include "overhead.h"
#include "reserves.h"
#include "unseen.h"

struct view {
    uint64_t total, free, used;
};

/* A GPU that may not be used looks full, not empty: programs divide by the total. */
static uint64_t total_of(struct gs_gpu *gpu, uint64_t card_total)
{
    return gpu && gs_is_usable(gpu) ? gs_least(gs_current_limit(gpu), card_total) : card_total;
}

static struct view view_of(struct gs_gpu *gpu, uint64_t card_total, uint64_t card_free)
{
    struct view view = {.total = total_of(gpu, card_total)};
    if (gpu && gs_is_usable(gpu)) {
        gs_settle_reserves(gpu);
        gs_measure_unseen(gpu);
        view.free = gs_least(gs_minus(view.total, gs_in_use(gpu)), card_free);
    }
    view.used = view.total - view.free;
    return view;
}

CUresult cuMemGetInfo_v2(size_t *free, size_t *total)
{
    struct gs_gpu *gpu;
    size_t card_free, card_total;
    /* The driver says whether it minds a NULL, but we need both numbers. */
    if (!free || !total)
        GS_TRY(DRIVER(cuMemGetInfo_v2)(free ? &card_free : NULL, total ? &card_total : NULL));
    GS_TRY(DRIVER(cuMemGetInfo_v2)(&card_free, &card_total));
    GS_TRY(gs_current_gpu(&gpu));
    struct view view = view_of(gpu, card_total, card_free);
    if (free)
        *free = view.free;
    if (total)
        *total = view.total;
    return CUDA_SUCCESS;
}

/* The 32-bit variants stop at 4 GiB, which only ever lowers what the driver said. */
CUresult cuMemGetInfo(unsigned *free, unsigned *total)
{
    struct gs_gpu *gpu;
    GS_TRY(DRIVER(cuMemGetInfo)(free, total));
    GS_TRY(gs_current_gpu(&gpu));
    if (free)
        *free = (unsigned)view_of(gpu, UINT64_MAX, *free).free;
    if (total)
        *total = (unsigned)total_of(gpu, *total);
    return CUDA_SUCCESS;
}

#define TOTAL_MEM(name, type) \
    CUresult name(type *total, CUdevice device) \
    { \
        struct gs_gpu *gpu; \
        GS_TRY(DRIVER(name)(total, device)); \
        GS_TRY(gs_gpu_of_device(device, &gpu)); \
        if (total) \
            *total = (type)total_of(gpu, *total); \
        return CUDA_SUCCESS; \
    }

TOTAL_MEM(cuDeviceTotalMem, unsigned)
TOTAL_MEM(cuDeviceTotalMem_v2, size_t)

static struct gs_gpu *gpu_of_nvml(nvmlDevice_t device)
{
    char text[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
    uint8_t uuid[16];
    if (DRIVER(nvmlDeviceGetUUID)(device, text, sizeof text) != NVML_SUCCESS ||
        !gs_parse_uuid(text, strlen(text), uuid))
        return NULL;
    return gs_gpu_of_uuid(uuid);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
    nvmlReturn_t result = DRIVER(nvmlDeviceGetMemoryInfo)(device, memory);
    if (result == NVML_SUCCESS && memory) {
        struct view view = view_of(gpu_of_nvml(device), memory->total, memory->free);
        *memory = (nvmlMemory_t){.total = view.total, .free = view.free, .used = view.used};
    }
    return result;
}

/* The driver's reserve is not part of any grant. */
nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
    nvmlReturn_t result = DRIVER(nvmlDeviceGetMemoryInfo_v2)(device, memory);
    if (result == NVML_SUCCESS && memory) {
        struct view view = view_of(gpu_of_nvml(device), memory->total, memory->free);
        memory->total = view.total;
        memory->reserved = 0;
        memory->free = view.free;
        memory->used = view.used;
    }
    return result;
}

#define NO_MIG_INSTANCE UINT32_MAX

/* From the account, since drivers before R595 list IDs that mean nothing in a container. The
 * first version's entries are the start of the later ones. */
static nvmlReturn_t list_own(struct gs_gpu *gpu, unsigned *count, void *entries, size_t entry_size)
{
    struct gs_user *users = malloc(GS_MAX_SLOTS * sizeof *users);
    if (!users)
        return NVML_ERROR_MEMORY;
    unsigned room = *count;
    *count = gs_account_users(&gs.account, gpu->row, users);
    for (unsigned index = 0; index < gs_least(*count, room); index++) {
        nvmlProcessInfo_v2_t entry = {users[index].pid, users[index].bytes,
                                      NO_MIG_INSTANCE, NO_MIG_INSTANCE};
        memcpy((char *)entries + index * entry_size, &entry, entry_size);
    }
    free(users);
    return *count <= room ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

/* The account knows only of CUDA contexts, so the other lists are empty. */
#define PROCESS_LIST(name, entry, computes) \
    nvmlReturn_t name(nvmlDevice_t device, unsigned *count, entry *entries) \
    { \
        struct gs_gpu *gpu = gpu_of_nvml(device); \
        bool usable = gpu && gs_is_usable(gpu); \
        if (!count || (*count && !entries) || gs.settings.under_run) \
            return DRIVER(name)(device, count, entries); \
        nvmlReturn_t result = DRIVER(name)(device, &(unsigned){0}, NULL); \
        if (result != NVML_SUCCESS && result != NVML_ERROR_INSUFFICIENT_SIZE) \
            return result; \
        if (computes && usable) \
            return list_own(gpu, count, entries, sizeof *entries); \
        *count = 0; \
        return NVML_SUCCESS; \
    }

#define PROCESS_LISTS(version, entry) \
    PROCESS_LIST(nvmlDeviceGetComputeRunningProcesses##version, entry, true) \
    PROCESS_LIST(nvmlDeviceGetGraphicsRunningProcesses##version, entry, false) \
    PROCESS_LIST(nvmlDeviceGetMPSComputeRunningProcesses##version, entry, false)

PROCESS_LISTS(, nvmlProcessInfo_v1_t)
PROCESS_LISTS(_v2, nvmlProcessInfo_v2_t)
PROCESS_LISTS(_v3, nvmlProcessInfo_t)
