/* Charging against a GPU's limit. Memory is charged before the driver is asked for it, and given
 * back after the driver has freed it, so the account is never below the truth. */
#pragma once

#include "process.h"

/* Charges `bytes` if they fit, once the dead have given back what they held. */
bool gs_try_charge(struct gs_gpu *gpu, uint64_t bytes);

/* Counts a refusal, explains the process's first, and returns CUDA's out-of-memory error. */
CUresult gs_refuse(struct gs_gpu *gpu, uint64_t bytes, const char *what);

/* Charges what the driver has already taken, whether it fits or not. */
void gs_force_charge(struct gs_gpu *gpu, uint64_t bytes);

void gs_release(struct gs_gpu *gpu, uint64_t bytes);
void gs_release_locked(struct gs_gpu *gpu, uint64_t bytes);

/* False if nothing may be allocated on this GPU. */
bool gs_is_usable(struct gs_gpu *gpu);

/* What the container uses now, with the agent's correction. The GPU must be usable. */
uint64_t gs_in_use(struct gs_gpu *gpu);
