#pragma once

typedef void *(*gs_lookup)(void *handle, const char *name);

/* The C library's own dlsym. Another interposer's, such as a second copy of this hook, would pass
 * off its wrappers as the driver's functions. */
gs_lookup gs_libc_dlsym(void);
