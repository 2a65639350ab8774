/* Charging against a GPU's limit. Memory is charged before the driver is asked for it, and given
 * back after the driver has freed it, so the account is never below the truth. */
#pragma once

#include "process.h"

/* Takes up a resize, by reading the limits again: so only for a query, a charge that does not fit,
 * or to spare a call to NVML. A limit never falls. The GPU must be usable. */
uint64_t gs_current_limit(struct gs_gpu *gpu);

/* Charges `bytes` if they fit, once the dead have given back what they held. */
bool gs_try_charge(struct gs_gpu *gpu, uint64_t bytes);

/* Counts a refusal, explains the process's first, and returns CUDA's out-of-memory error. */
CUresult gs_refuse_with_advice(struct gs_gpu *gpu, uint64_t bytes, const char *what,
                               const char *advice);

static inline CUresult gs_refuse(struct gs_gpu *gpu, uint64_t bytes, const char *what)
{
    return gs_refuse_with_advice(gpu, bytes, what, "");
}

#define GS_MANAGED_ADVICE "; oversubscribing with managed memory needs a whole GPU"

void gs_tell_once(bool *told, const char *news, const char *details);

/* Charges what the driver has already taken, whether it fits or not. */
void gs_force_charge(struct gs_gpu *gpu, uint64_t bytes);
void gs_force_charge_locked(struct gs_gpu *gpu, uint64_t bytes); /* the GPU must be usable */

void gs_release(struct gs_gpu *gpu, uint64_t bytes);
void gs_release_locked(struct gs_gpu *gpu, uint64_t bytes);

/* False if nothing may be allocated on this GPU. */
bool gs_is_usable(struct gs_gpu *gpu);

/* What the container uses now, with the agent's correction. The GPU must be usable. */
uint64_t gs_in_use(struct gs_gpu *gpu);

/* Makes no system call, and so counts the dead. */
bool gs_surely_fits(const struct gs_gpu *gpu, uint64_t bytes);

/* Says how much of what is charged is managed memory, which NVML lists under no process. */
void gs_count_managed(struct gs_gpu *gpu, uint64_t more, uint64_t less);
void gs_count_managed_locked(struct gs_gpu *gpu, uint64_t more, uint64_t less);

static inline struct gs_holding *gs_own_holding(const struct gs_gpu *gpu)
{
    return &gs.account.file->slots[gs.account.slot].on[gpu->row];
}
