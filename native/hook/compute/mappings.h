/* Shared mappings that outlive their file's being cut short: they then read as zeros, which mean
 * an open gate and a slot that is not controlled. Children do not inherit them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* NULL on failure, with errno set. */
void *gs_map_shared(int fd, size_t size, bool writable);
void gs_unmap_shared(void *start, size_t size);
void gs_forget_mappings(void);
