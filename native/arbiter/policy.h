/* Whose turn it is on one card. It reads no clock and no file, so it also runs in virtual time. */
#pragma once

#include "contender.h"

#define GS_TICK_NS UINT64_C(1000000)
/* Within the life of a closed gate's heartbeat. */
#define GS_SLOW_TICK_NS UINT64_C(32000000)

/* From each one's signs over the last `elapsed_ns`, sets its mode and adds to its account. Returns
 * how long to wait for the next tick. */
uint64_t gs_arbitrate(struct gs_contender *const *all, unsigned count, uint64_t now_ns,
                      uint64_t elapsed_ns);
