/* Starts NVIDIA's CUDA runtime, which looks up the driver's functions before it finds no GPU. Then
 * prints the name and file of each function whose address the runtime has kept in its data. */
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

int cudaGetDeviceCount(int *count);

static int print_kept_functions(struct dl_phdr_info *object, size_t, void *runtime_file)
{
    if (!strstr(object->dlpi_name, runtime_file) || (!*(char *)runtime_file && *object->dlpi_name))
        return 0;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum;
         part++) {
        if (part->p_type != PT_LOAD || !(part->p_flags & PF_W))
            continue;
        void **start = (void **)((object->dlpi_addr + part->p_vaddr) & ~7ul);
        for (void **word = start; word < start + part->p_memsz / sizeof *word; word++) {
            Dl_info info;
            if (*word && dladdr(*word, &info) && info.dli_saddr == *word)
                printf("%s %s\n", info.dli_sname, basename(info.dli_fname));
        }
    }
    return 0;
}

/* The argument is part of the runtime's file name, or empty when it is linked in. */
int main(int, char **arguments)
{
    int count;
    cudaGetDeviceCount(&count);
    dl_iterate_phdr(print_kept_functions, arguments[1]);
}
