/* Reserves: memory that the driver holds for a stream-ordered pool, or for a GPU's graphs. It grows
 * and shrinks as the driver sees fit, so it is charged by what the driver says it holds.
 *
 * Growing takes two steps, under the GPU's reserve_lock: charge the least that the call can need,
 * make the call, then charge what it really took. If that does not fit, the caller undoes it. */
#pragma once

#include "budget.h"

enum { GS_LARGEST_STEP = 32 << 20 }; /* by which drivers grow a reserve */

struct gs_reserve {
    struct gs_reserve *next;
    struct gs_gpu *gpu;
    CUdevice device;
    CUmemoryPool pool; /* NULL for the reserve of graphs */
    uint64_t charged;
    uint64_t live;    /* bytes that the program has from a pool */
    uint64_t allowed; /* while overdrawn, the part that did fit */
    uint64_t unordered; /* at most this much is in frees that no stream can be made to wait for */
    bool managed;
    bool overdrawn;   /* it holds memory that did not fit, and that the driver cannot yet free */
    bool destroyed;   /* the pool cannot be asked any more, and goes with its last allocation */
};

/* These need the GPU's reserve_lock. */
struct gs_reserve *gs_reserve_of(struct gs_gpu *gpu, CUdevice device, CUmemoryPool pool);
bool gs_begin_growth(struct gs_reserve *reserve, uint64_t at_least);
bool gs_end_growth(struct gs_reserve *reserve);
bool gs_grew_for_unordered_frees(const struct gs_reserve *reserve);
void gs_trim(struct gs_reserve *reserve);
void gs_take_back_growth(struct gs_reserve *reserve);

/* These take the lock themselves. */
void gs_settle_reserves(struct gs_gpu *gpu);

/* Call this before an allocation is charged. PyTorch loads kernels at their first use, and then
 * fills the card without asking what is free. */
void gs_prepare_to_charge(struct gs_gpu *gpu, uint64_t bytes);

/* Charges `bytes`, or refuses. Like the driver, it first takes back what pools hold idle. */
bool gs_charge_if_room(struct gs_gpu *gpu, uint64_t bytes);
CUresult gs_charge(struct gs_gpu *gpu, uint64_t bytes, const char *what);
