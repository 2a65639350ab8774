/* Another preloaded library that wraps an allocation call, as profilers do. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>

CUresult cuMemAlloc(CUdeviceptr *pointer, size_t bytes)
{
    fputs("traced\n", stderr);
    return ((__typeof__(&cuMemAlloc))dlsym(RTLD_NEXT, "cuMemAlloc_v2"))(pointer, bytes);
}
