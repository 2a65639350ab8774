/* A program with no use for CUDA. It prints all that a preloaded library might have disturbed. */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

int neighbour(void);

static void print_lookup(void *handle, const char *name)
{
    errno = 0;
    void *found = dlsym(handle, name);
    int error_number = errno;
    const char *error = dlerror();
    printf("%s: %s, %s, errno %d\n", name, found ? "found" : "NULL", error ? "error" : "no error",
           found ? error_number : 0);
}

int main(void)
{
    print_lookup(RTLD_DEFAULT, "puts");
    print_lookup(RTLD_NEXT, "puts");
    print_lookup(RTLD_DEFAULT, "cudnnCreate");
    printf("next after a library: %d\n", neighbour());
#ifdef __GLIBC__
    print_lookup(RTLD_DEFAULT, "cuMemAlloc_v2");
    print_lookup(RTLD_NEXT, "cuMemAlloc_v2");
    print_lookup(dlopen(NULL, RTLD_NOW), "nvmlDeviceGetMemoryInfo");
#endif

    FILE *status = fopen("/proc/self/status", "r");
    for (char line[256]; fgets(line, sizeof line, status);)
        if (strstr(line, "Umask") || strstr(line, "Threads") || strstr(line, "SigBlk") ||
            strstr(line, "SigIgn") || strstr(line, "SigCgt"))
            fputs(line, stdout);
    fclose(status);
    int descriptors = 0;
    DIR *folder = opendir("/proc/self/fd");
    while (readdir(folder))
        descriptors++;
    closedir(folder);
    printf("descriptors: %d\n", descriptors);
}
