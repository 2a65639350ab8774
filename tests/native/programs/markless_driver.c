/* Goes in front of the simulated driver, and fails marks in the way that FAULT names. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define NEXT(name) ((__typeof__(&name))simulated(#name))

static void *simulated(const char *name)
{
    return dlsym(dlopen(getenv("SIMULATED_DRIVER"), RTLD_NOW), name);
}

static bool is(const char *fault)
{
    return strcmp(getenv("FAULT"), fault) == 0;
}

CUresult cuMemHostRegister_v2(void *memory, size_t size, unsigned flags)
{
    return is("unpinnable") ? CUDA_ERROR_INVALID_VALUE
                            : NEXT(cuMemHostRegister_v2)(memory, size, flags);
}

CUresult cuStreamWriteValue32_v2(CUstream stream, CUdeviceptr word, cuuint32_t value,
                                 unsigned flags)
{
    static int calls;
    bool after_trial = calls++ > 0;
    if (is("lost") || (after_trial && is("lost later")))
        return CUDA_SUCCESS;
    if (is("refused") || (after_trial && is("refused later")))
        return CUDA_ERROR_NOT_SUPPORTED;
    return NEXT(cuStreamWriteValue32_v2)(stream, word, value, flags);
}
