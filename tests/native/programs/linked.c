/* Linked against the driver, and small enough for any processor and C library. Prints the total
 * that it sees, then the result of allocating 600 MiB twice by linking and once more by dlsym. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>

int main(void)
{
    size_t free, total, bytes = 600 << 20;
    CUdeviceptr pointer;
    cuMemGetInfo(&free, &total);
    printf("%zu", total >> 20);
    printf(" %d", cuMemAlloc(&pointer, bytes));
    printf(" %d", cuMemAlloc(&pointer, bytes));
    __typeof__(&cuMemAlloc) allocate = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemAlloc_v2");
    printf(" %d\n", allocate(&pointer, bytes));
}
