/* Stops a process after each instruction of some work in turn, and then kills it. Each time, this
 * process must be able to carry on, and afterwards to allocate exactly what is left of the limit.
 * Prints the number of instructions tried. Runs on free_driver.c, with no context overhead. */
#include <cuda.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

enum { OURS = 1000, THEIRS = 30000 };

static long step;

#define REQUIRE(condition) \
    if (!(condition)) \
    fprintf(stderr, "after step %ld: not %s\n", step, #condition), exit(1)

static size_t free_now(void)
{
    size_t free, total;
    REQUIRE(cuMemGetInfo(&free, &total) == CUDA_SUCCESS);
    return free;
}

static CUdeviceptr allocate(size_t bytes)
{
    CUdeviceptr pointer;
    REQUIRE(cuMemAlloc(&pointer, bytes) == CUDA_SUCCESS);
    return pointer;
}

static void nothing(void)
{
}

static void allocate_and_free(void)
{
    cuMemFree(allocate(THEIRS));
}

static void hold_some(void)
{
    allocate(THEIRS);
    allocate_and_free();
}

static void leave_a_corpse(void)
{
    hold_some();
    free_now();
    if (fork() == 0)
        hold_some(), _exit(0);
    wait(NULL);
}

static void query(void)
{
    free_now();
}

static const struct scene {
    const char *name;
    void (*prepare)(void), (*work)(void);
    int stride;
} scenes[] = {
    {"allocating", hold_some, allocate_and_free, PTRACE_SINGLESTEP},
    {"sweeping", leave_a_corpse, query, PTRACE_SINGLESTEP},
    {"joining", nothing, hold_some, PTRACE_SYSCALL}, /* nothing shared changes between its calls */
};

/* Returns a stopped child, and whether it has finished its work. */
static pid_t run_until_step(const struct scene *scene, int *finished)
{
    int status;
    pid_t child = fork();
    if (child == 0) {
        scene->prepare();
        pid_t self = getpid();
        ptrace(PTRACE_TRACEME);
        kill(self, SIGSTOP);
        scene->work();
        kill(self, SIGSTOP);
        _exit(1);
    }
    waitpid(child, &status, 0);
    REQUIRE(WIFSTOPPED(status));
    *finished = 0;
    for (long taken = 0; taken < step && !*finished; taken++) {
        ptrace(scene->stride, child, NULL, NULL);
        waitpid(child, &status, 0);
        REQUIRE(WIFSTOPPED(status));
        *finished = WSTOPSIG(status) == SIGSTOP;
    }
    return child;
}

int main(int, char **arguments)
{
    const struct scene *scene = scenes;
    while (strcmp(scene->name, arguments[1]) != 0)
        scene++;
    int meddles = strcmp(arguments[2], "meddle") == 0;
    cpu_set_t one_core = {0}; /* steps are far quicker when no other core has to be woken */
    CPU_SET(sched_getcpu(), &one_core);
    sched_setaffinity(0, sizeof one_core, &one_core);
    allocate(OURS);
    size_t left = free_now();
    for (int finished = 0; !finished; step++) {
        pid_t child = run_until_step(scene, &finished);
        if (meddles) {
            cuMemFree(allocate(OURS));
            REQUIRE(free_now() <= left && (left - free_now()) % THEIRS == 0);
        }
        kill(child, SIGKILL);
        waitpid(child, NULL, 0);
        CUdeviceptr all = allocate(left), more;
        REQUIRE(cuMemAlloc(&more, 1) == CUDA_ERROR_OUT_OF_MEMORY);
        cuMemFree(all);
        REQUIRE(free_now() == left);
    }
    printf("%ld\n", step);
}
