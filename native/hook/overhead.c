#include "overhead.h"

#include "reserves.h"
#include "unseen.h"

/* Published sizes of contexts, from 107 to 555 MiB, are within 5 % of this much for each thread. */
enum { BYTES_PER_THREAD = 2048, USUAL_OVERHEAD = 477 << 20 };

uint64_t gs_resident_threads(CUdevice device)
{
    int processors = 0, each = 0;
    DRIVER(cuDeviceGetAttribute)(&processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
    DRIVER(cuDeviceGetAttribute)(&each, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, device);
    return (uint64_t)processors * (uint64_t)each;
}

static uint64_t overhead_on(const struct gs_gpu *gpu, CUdevice device)
{
    if (gs.settings.limits.context_overhead != GS_AUTO_OVERHEAD)
        return gs.settings.limits.context_overhead;
    uint64_t estimate = gs_resident_threads(device) * BYTES_PER_THREAD;
    /* Admission accepts any grant above the usual overhead, so that must get its context. */
    uint64_t limit = GS_LOAD(gpu->limit);
    bool too_tight = limit > USUAL_OVERHEAD && estimate >= limit;
    return estimate && !too_tight ? estimate : USUAL_OVERHEAD;
}

CUresult gs_charge_overhead(struct gs_gpu *gpu, CUdevice device)
{
    if (!gs_is_usable(gpu))
        return gs_refuse(gpu, 0, "a context");
    if (gpu->context_count == 0) {
        gpu->overhead = overhead_on(gpu, device);
        gs_look_before_context(gpu);
    }
    return gs_charge(gpu, gpu->overhead, "a context");
}

void gs_count_context(struct gs_gpu *gpu)
{
    GS_STORE(gpu->context_count, gpu->context_count + 1);
    if (gpu->context_count == 1) {
        gs_account_set_present(&gs.account, gpu->row, true);
        gs_find_self(gpu);
    }
}

void gs_discount_context(struct gs_gpu *gpu)
{
    gs_release(gpu, gpu->overhead);
    GS_STORE(gpu->context_count, gpu->context_count - 1);
    if (gpu->context_count == 0) {
        gs_forget_self(gpu);
        gs_account_set_present(&gs.account, gpu->row, false);
    } else {
        gs_recheck_unseen(gpu);
    }
}

bool gs_primary_is_inactive(CUdevice device)
{
    unsigned flags;
    int active;
    return DRIVER(cuDevicePrimaryCtxGetState)(device, &flags, &active) == CUDA_SUCCESS && !active;
}

void gs_adopt_primary(struct gs_gpu *gpu, CUdevice device)
{
    gs_open_nvml();
    /* This fails in a profiler's callback from a context that this thread is just starting. */
    if (pthread_mutex_lock(&gpu->context_lock) != 0)
        return;
    if (gpu->context_count == 0 && gs_is_usable(gpu) && !gs_primary_is_inactive(device)) {
        gpu->overhead = overhead_on(gpu, device);
        gs_force_charge(gpu, gpu->overhead);
        gpu->has_primary = true;
        gs_count_context(gpu);
    }
    pthread_mutex_unlock(&gpu->context_lock);
}
