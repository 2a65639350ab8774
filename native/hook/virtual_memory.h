#pragma once

#include <stdint.h>

/* Lets go of the physical memory mapped into an array that is gone. The caller holds the lock. */
void gs_drop_tiles(uint64_t array);
