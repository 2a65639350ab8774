#pragma once

typedef void *(*gs_lookup)(void *handle, const char *name);

/* The C library's dlsym, which ours hides. */
gs_lookup gs_libc_dlsym(void);
