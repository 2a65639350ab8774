/* Asks cuGetProcAddress for each name on standard input, at every CUDA version, with every flag and
 * in both its forms. Prints each answer that differs from the one before, as file and offset, so
 * that a run with the hook can be laid beside one without. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

typedef CUresult (*look_up)(const char *, void **, int, cuuint64_t, int *);

static void print_answers(look_up ask, int form, const char *name, int flags)
{
    void *last_function = NULL;
    int last_result = -1, last_status = -1;
    for (int version = 1000; version < 15000; version += version % 1000 < 90 ? 10 : 910) {
        void *function = NULL;
        int status = -1, result = ask(name, &function, version, flags, &status);
        if (function == last_function && result == last_result && status == last_status)
            continue;
        last_function = function, last_result = result, last_status = status;
        Dl_info info = {.dli_fname = "none"};
        if (function)
            dladdr(function, &info);
        printf("%s/form=%d/flags=%d/version=%d/result=%d/status=%d %s %ld\n", name, form, flags,
               version, result, status, basename(info.dli_fname),
               (char *)function - (char *)info.dli_fbase);
    }
}

int main(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    look_up forms[] = {dlsym(driver, "cuGetProcAddress"), dlsym(driver, "cuGetProcAddress_v2")};
    for (char name[256]; scanf("%255s", name) == 1;)
        for (int form = 0; form < 2; form++)
            for (int flags = 0; flags < 4; flags++)
                print_answers(forms[form], form + 1, name, flags);
}
