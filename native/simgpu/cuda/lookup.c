/* cuGetProcAddress, and the names of errors. Neither needs cuInit. */
#include "driver.h"

struct variant {
    const char *name;
    int since;
    void *legacy;
    void *per_thread;
    int per_thread_since;
};

#define CALL(name, suffix, since) {#name, since, name##suffix, NULL, 0}
#define TWINS(name, suffix, since, twin)                                                           \
    {#name, since, name##suffix, name##suffix##twin, since > 7000 ? since : 7000}

/* The versions are those of cudaTypedefs.h. Later variants of a name follow earlier ones. */
static const struct variant variants[] = {
#include "variants.inc"
};

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status) {
    int driver_version;
    TRY(cuDriverGetVersion(&driver_version));
    VALID(name && function && version <= driver_version);
    VALID(flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    bool known = false, twin = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    *function = NULL;
    for (size_t i = 0; i < sizeof variants / sizeof *variants; i++) {
        const struct variant *variant = &variants[i];
        if (strcmp(variant->name, name) != 0) continue;
        known = true;
        if (version < variant->since) continue;
        bool has_twin = variant->per_thread && version >= variant->per_thread_since;
        *function = twin && has_twin ? variant->per_thread : variant->legacy;
    }
    if (status)
        *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS
                  : known   ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                            : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags) {
    TRY(cuGetProcAddress_v2(name, function, version, flags, NULL));
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

/* The private tables that NVIDIA's CUDA runtime needs are not documented, so not simulated. */
CUresult cuGetExportTable(const void **table, const CUuuid *id) {
    VALID(table && id);
    *table = NULL;
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
    VALID(name);
#define RESULT(code)                                                                               \
    if (error == code) return *name = #code, CUDA_SUCCESS;
#include "results.inc"
    *name = NULL;
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
    TRY(cuGetErrorName(error, text));
    if (error == CUDA_SUCCESS) *text = "no error";
    if (error == CUDA_ERROR_INVALID_VALUE) *text = "invalid argument";
    if (error == CUDA_ERROR_OUT_OF_MEMORY) *text = "out of memory";
    return CUDA_SUCCESS;
}
