#include "driver.h"

#include <dlfcn.h>

#include "interpose.h"

gs_function gs_entries[GS_ENTRIES];

#define NAME(name) #name,
const char *const gs_entry_names[GS_ENTRIES] = {
    GS_HOOKED_CUDA(NAME) GS_HOOKED_NVML(NAME) GS_CALLED_CUDA(NAME) GS_CALLED_NVML(NAME)};

static CUresult cuda_lacks_it(void)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}

static nvmlReturn_t nvml_lacks_it(void)
{
    return NVML_ERROR_FUNCTION_NOT_FOUND;
}

static bool is_nvml(enum gs_entry entry)
{
    return gs_entry_names[entry][0] == 'n';
}

static gs_function stand_in_for(enum gs_entry entry)
{
    return is_nvml(entry) ? (gs_function)nvml_lacks_it : (gs_function)cuda_lacks_it;
}

/* Takes no lock, since the loader's may already be held: racing threads store the same values.
 * The handle is never closed, so the pointers outlive the program's own dlclose. */
gs_function gs_resolve(enum gs_entry wanted)
{
    const char *soname = is_nvml(wanted) ? "libnvidia-ml.so.1" : "libcuda.so.1";
    gs_lookup look_up = gs_libc_dlsym();
    void *library = dlopen(soname, RTLD_LAZY | RTLD_NOLOAD);
    for (enum gs_entry entry = 0; library && entry < GS_ENTRIES; entry++) {
        if (is_nvml(entry) != is_nvml(wanted))
            continue;
        gs_function found = (gs_function)look_up(library, gs_entry_names[entry]);
        __atomic_store_n(&gs_entries[entry], found ? found : stand_in_for(entry), __ATOMIC_RELAXED);
    }
    dlerror(); /* our misses are not the program's errors */
    return library ? __atomic_load_n(&gs_entries[wanted], __ATOMIC_RELAXED) : stand_in_for(wanted);
}

gs_function gs_driver_has(enum gs_entry entry)
{
    gs_function function = gs_entry(entry);
    return function == stand_in_for(entry) ? NULL : function;
}
