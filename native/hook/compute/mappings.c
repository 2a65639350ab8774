#include "mappings.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>

#include "../tally.h"

enum { MOST_MAPPINGS = 256 };

static struct mapping {
    char *start;
    size_t size;
} mappings[MOST_MAPPINGS];

static struct sigaction programs_action;

static bool replace_with_zeros(const char *address)
{
    for (struct mapping *mapping = mappings; mapping < mappings + MOST_MAPPINGS; mapping++) {
        char *start = GS_LOAD(mapping->start);
        size_t size = GS_LOAD(mapping->size);
        if (start && (uintptr_t)address - (uintptr_t)start < size)
            return mmap(start, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
    }
    return false;
}

/* Every other bus error goes where it would have gone without us. */
static void on_bus_error(int number, siginfo_t *details, void *context)
{
    bool is_fault = details->si_code > 0;
    if (is_fault && replace_with_zeros(details->si_addr))
        return;
    if (programs_action.sa_handler == SIG_IGN && !is_fault)
        return;
    bool has_handler =
        programs_action.sa_handler != SIG_DFL && programs_action.sa_handler != SIG_IGN;
    if (!has_handler || programs_action.sa_flags & (int)SA_RESETHAND)
        signal(number, SIG_DFL);
    if (!has_handler)
        raise(number);
    else if (programs_action.sa_flags & SA_SIGINFO)
        programs_action.sa_sigaction(number, details, context);
    else
        programs_action.sa_handler(number);
}

static void catch_bus_errors(void)
{
    static bool catching;
    if (__atomic_exchange_n(&catching, true, __ATOMIC_ACQ_REL))
        return;
    sigaction(SIGBUS, NULL, &programs_action);
    struct sigaction ours = {.sa_sigaction = on_bus_error, .sa_mask = programs_action.sa_mask};
    ours.sa_flags =
        SA_SIGINFO | SA_ONSTACK | (programs_action.sa_flags & (SA_NODEFER | SA_RESTART));
    sigaction(SIGBUS, &ours, NULL);
}

void *gs_map_shared(int fd, size_t size, bool writable)
{
    catch_bus_errors();
    int access = writable ? PROT_READ | PROT_WRITE : PROT_READ;
    char *start = mmap(NULL, size, access, MAP_SHARED, fd, 0);
    if (start == MAP_FAILED)
        return NULL;
    madvise(start, size, MADV_DONTFORK);
    for (struct mapping *mapping = mappings; mapping < mappings + MOST_MAPPINGS; mapping++) {
        char *none = NULL;
        if (GS_SWAP_IF(mapping->start, none, start)) {
            GS_STORE(mapping->size, size);
            return start;
        }
    }
    munmap(start, size);
    errno = ENOMEM;
    return NULL;
}

void gs_unmap_shared(void *start, size_t size)
{
    for (struct mapping *mapping = mappings; mapping < mappings + MOST_MAPPINGS; mapping++) {
        if (GS_LOAD(mapping->start) != start)
            continue;
        GS_STORE(mapping->size, 0);
        GS_STORE(mapping->start, NULL);
    }
    munmap(start, size);
}

void gs_forget_mappings(void)
{
    memset(mappings, 0, sizeof mappings);
}
