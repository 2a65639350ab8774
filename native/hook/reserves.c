#include "reserves.h"

#include <stdlib.h>

#include "compute.h"
#include "unseen.h"

struct gs_reserve *gs_reserve_of(struct gs_gpu *gpu, CUdevice device, CUmemoryPool pool)
{
    struct gs_reserve *reserve = gpu->reserves;
    while (reserve && (reserve->pool != pool || reserve->destroyed))
        reserve = reserve->next;
    if (!reserve && (reserve = malloc(sizeof *reserve))) {
        *reserve = (struct gs_reserve){gpu->reserves, gpu, device, pool, .charged = 0};
        GS_STORE(gpu->reserves, reserve);
        GS_STORE(gs.has_reserves, true);
    }
    return reserve;
}

/* When the driver does not say, what was charged stays charged. */
static uint64_t held_by(const struct gs_reserve *reserve)
{
    if (reserve->destroyed)
        return reserve->live ? reserve->charged : 0;
    cuuint64_t bytes;
    CUstreamCaptureMode mode = gs_relax_capture();
    CUresult result =
        reserve->pool
            ? DRIVER(cuMemPoolGetAttribute)(reserve->pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
                                            &bytes)
            : DRIVER(cuDeviceGetGraphMemAttribute)(reserve->device,
                                                   CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &bytes);
    gs_restore_capture(mode);
    return result == CUDA_SUCCESS ? bytes : reserve->charged;
}

static void note_charge(struct gs_reserve *reserve, uint64_t bytes)
{
    if (reserve->managed)
        gs_count_managed(reserve->gpu, bytes, reserve->charged);
    reserve->charged = bytes;
}

static void set_charge(struct gs_reserve *reserve, uint64_t held)
{
    if (held > reserve->charged)
        gs_force_charge(reserve->gpu, held - reserve->charged);
    else if (held < reserve->charged)
        gs_release(reserve->gpu, reserve->charged - held);
    note_charge(reserve, held);
    reserve->unordered = gs_least(reserve->unordered, gs_minus(held, reserve->live));
}

void gs_trim(struct gs_reserve *reserve)
{
    CUstreamCaptureMode mode = gs_relax_capture();
    if (!reserve->pool)
        DRIVER(cuDeviceGraphMemTrim)(reserve->device);
    else if (!reserve->destroyed)
        DRIVER(cuMemPoolTrimTo)(reserve->pool, 0);
    gs_restore_capture(mode);
    set_charge(reserve, held_by(reserve));
    reserve->overdrawn = reserve->overdrawn && reserve->charged > reserve->allowed;
}

static void settle(struct gs_reserve *reserve)
{
    if (reserve->overdrawn)
        gs_trim(reserve);
    else
        set_charge(reserve, held_by(reserve));
}

static void trim_pools_but(struct gs_gpu *gpu, const struct gs_reserve *spared)
{
    for (struct gs_reserve *reserve = gpu->reserves; reserve; reserve = reserve->next)
        if (reserve->pool && reserve != spared && reserve->charged)
            gs_trim(reserve);
}

static bool grow_to(struct gs_reserve *reserve, uint64_t bytes)
{
    uint64_t growth = gs_minus(bytes, reserve->charged);
    /* An overdrawn reserve would serve the refused request on its second try, with no growth. */
    if (!growth && !reserve->overdrawn)
        return true;
    if (!gs_try_charge(reserve->gpu, growth)) {
        trim_pools_but(reserve->gpu, reserve);
        gs_recheck_unseen(reserve->gpu);
        if (!gs_try_charge(reserve->gpu, growth))
            return false;
    }
    note_charge(reserve, reserve->charged + growth);
    reserve->overdrawn = false;
    return true;
}

/* Drivers do not say in what steps they grow a reserve, so that is learnt from what they do. */
static uint64_t round_as_seen(const struct gs_gpu *gpu, uint64_t bytes)
{
    uint64_t lowest_bit = gpu->rounded_sizes & -gpu->rounded_sizes;
    uint64_t step = lowest_bit ? gs_least(lowest_bit, GS_LARGEST_STEP) : 1;
    return gs_plus(bytes, step - 1) / step * step;
}

bool gs_begin_growth(struct gs_reserve *reserve, uint64_t at_least)
{
    settle(reserve);
    if (at_least > reserve->charged) {
        at_least = round_as_seen(reserve->gpu, at_least);
        gs_prepare_to_charge(reserve->gpu, at_least - reserve->charged);
    }
    return grow_to(reserve, at_least);
}

bool gs_end_growth(struct gs_reserve *reserve)
{
    uint64_t held = held_by(reserve);
    if (held > reserve->charged || reserve->gpu->rounded_sizes)
        reserve->gpu->rounded_sizes |= held;
    if (!grow_to(reserve, held))
        return false;
    set_charge(reserve, held);
    return true;
}

bool gs_grew_for_unordered_frees(const struct gs_reserve *reserve)
{
    uint64_t growth = gs_minus(held_by(reserve), reserve->charged);
    return reserve->unordered && growth <= round_as_seen(reserve->gpu, reserve->unordered);
}

void gs_take_back_growth(struct gs_reserve *reserve)
{
    reserve->allowed = reserve->charged;
    reserve->overdrawn = true;
    gs_trim(reserve);
}

void gs_settle_reserves(struct gs_gpu *gpu)
{
    if (!GS_LOAD(gpu->reserves))
        return;
    pthread_mutex_lock(&gpu->reserve_lock);
    for (struct gs_reserve **link = &gpu->reserves, *reserve; (reserve = *link);) {
        settle(reserve);
        if (reserve->destroyed && !reserve->live) {
            GS_STORE(*link, reserve->next);
            free(reserve);
        } else {
            link = &reserve->next;
        }
    }
    pthread_mutex_unlock(&gpu->reserve_lock);
}

/* The lock's holder may be in a slow call. */
static void settle_unless_busy(struct gs_gpu *gpu)
{
    if (GS_LOAD(gpu->reserves) && gs_try_lock(&gpu->reserve_lock)) {
        gs_settle_reserves(gpu);
        pthread_mutex_unlock(&gpu->reserve_lock);
    }
}

void gs_prepare_to_charge(struct gs_gpu *gpu, uint64_t bytes)
{
    if (!gs_is_due_for_measuring(gpu, bytes))
        return;
    settle_unless_busy(gpu);
    gs_charge_new_unseen(gpu);
}

static __attribute__((noinline)) bool make_room_and_charge(struct gs_gpu *gpu, uint64_t bytes)
{
    if (!GS_LOAD(gpu->reserves) && !GS_LOAD(gpu->unseen))
        return false;
    pthread_mutex_lock(&gpu->reserve_lock);
    trim_pools_but(gpu, NULL);
    pthread_mutex_unlock(&gpu->reserve_lock);
    gs_recheck_unseen(gpu);
    return gs_try_charge(gpu, bytes);
}

bool gs_charge_if_room(struct gs_gpu *gpu, uint64_t bytes)
{
    return gs_try_charge(gpu, bytes) || make_room_and_charge(gpu, bytes);
}

CUresult gs_charge(struct gs_gpu *gpu, uint64_t bytes, const char *what)
{
    return gs_charge_if_room(gpu, bytes) ? CUDA_SUCCESS : gs_refuse(gpu, bytes, what);
}

/* Reserves shrink in these calls. Other processes should not have to wait for our next allocation
 * to learn of it. */
static CUresult then_settle(CUresult result)
{
    for (unsigned index = 0; GS_LOAD(gs.has_reserves) && index < GS_LOAD(gs.gpu_count); index++)
        settle_unless_busy(&gs.gpus[index]);
    return result;
}

#define SETTLE_AFTER(name, parameters, call) \
    CUresult name parameters \
    { \
        __typeof__(&name) drivers = DRIVER(name); \
        return then_settle(call); \
    }

SETTLE_AFTER(cuStreamSynchronize, (CUstream stream), GS_AFTER_MARKING(stream, drivers(stream)))
SETTLE_AFTER(cuStreamSynchronize_ptsz, (CUstream stream),
             GS_AFTER_MARKING(gs_per_thread(stream), drivers(stream)))
SETTLE_AFTER(cuEventSynchronize, (CUevent event), drivers(event))
SETTLE_AFTER(cuCtxSynchronize, (void), GS_WHILE_BUSY(drivers()))
SETTLE_AFTER(cuCtxSynchronize_v2, (CUcontext context), GS_WHILE_BUSY(drivers(context)))
SETTLE_AFTER(cuMemPoolTrimTo, (CUmemoryPool pool, size_t keep), drivers(pool, keep))
SETTLE_AFTER(cuDeviceGraphMemTrim, (CUdevice device), drivers(device))
