/* The puppet, with calls that launch the simulated driver's kernels. */
#include "puppet.c"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <stdbool.h>

/* In the order of ENTRY_POINTS in launcher.py. */
static const char *const entry_points[] = {
    "cuLaunchKernel",   "cuLaunchKernel_ptsz",   "cuLaunchCooperativeKernel",
    "cuLaunchCooperativeKernel_ptsz", "cuLaunchKernelEx", "cuLaunchKernelEx_ptsz"};

static CUfunction kernel(const char *name)
{
    static _Thread_local CUmodule module;
    CUfunction function = NULL;
    while (CALL(cuModuleGetFunction, &function, module, name))
        if (CALL(cuModuleLoadData, &module, "any image"))
            break;
    return function;
}

static CUresult launch_by(void *call, long entry, CUfunction function, CUstream stream,
                          void **arguments)
{
    if (entry < 2)
        return ((__typeof__(&cuLaunchKernel))call)(function, 1, 1, 1, 1, 1, 1, 0, stream, arguments,
                                                   NULL);
    if (entry < 4)
        return ((__typeof__(&cuLaunchCooperativeKernel))call)(function, 1, 1, 1, 1, 1, 1, 0, stream,
                                                              arguments);
    CUlaunchConfig config = {1, 1, 1, 1, 1, 1, .hStream = stream};
    return ((__typeof__(&cuLaunchKernelEx))call)(&config, function, arguments, NULL);
}

long launch(long nanoseconds, long count, CUstream stream, long entry)
{
    void *call = find(entry_points[entry]);
    CUfunction function = kernel("spin");
    CUresult result = CUDA_SUCCESS;
    while (count-- && !result)
        result = launch_by(call, entry, function, stream, (void *[]){&nanoseconds});
    return result;
}

long launch_collective(long nanoseconds, long group, long ranks)
{
    unsigned narrow[] = {group, ranks};
    return launch_by(find("cuLaunchKernel"), 0, kernel("collective"), NULL,
                     (void *[]){&nanoseconds, &narrow[0], &narrow[1]});
}

static struct {
    CUcontext context;
    pthread_t threads[MOST_THREADS];
    long nanoseconds, count, failures;
    CUstream stream;
    bool stopping;
} burn;

static void *keep_launching(void *)
{
    CALL(cuCtxSetCurrent, burn.context);
    CUresult result = CUDA_SUCCESS;
    while (!result && !__atomic_load_n(&burn.stopping, __ATOMIC_RELAXED)) {
        result = launch(burn.nanoseconds, 20, burn.stream, 0);
        result = result ?: CALL(cuStreamSynchronize, burn.stream);
    }
    __atomic_add_fetch(&burn.failures, result != CUDA_SUCCESS, __ATOMIC_RELAXED);
    return NULL;
}

/* Steps of 20 kernels and a synchronisation, in the background. */
long start_burning(long nanoseconds, long threads, CUstream stream)
{
    burn.nanoseconds = nanoseconds, burn.count = threads, burn.stream = stream;
    burn.stopping = false;
    CALL(cuCtxGetCurrent, &burn.context);
    while (threads--)
        pthread_create(&burn.threads[threads], NULL, keep_launching, NULL);
    return 0;
}

/* Returns how many threads met an error. */
long stop_burning(void)
{
    __atomic_store_n(&burn.stopping, true, __ATOMIC_RELAXED);
    while (burn.count)
        pthread_join(burn.threads[--burn.count], NULL);
    return burn.failures;
}

static void *launch_once(void *)
{
    CALL(cuCtxSetCurrent, burn.context);
    return (void *)launch(burn.nanoseconds, 1, burn.stream, 0);
}

long launch_in_new_thread(long nanoseconds, CUstream stream)
{
    void *result;
    burn.nanoseconds = nanoseconds, burn.stream = stream;
    CALL(cuCtxGetCurrent, &burn.context);
    pthread_create(&burn.threads[0], NULL, launch_once, NULL);
    pthread_join(burn.threads[0], &result);
    return (long)result;
}

static void sleep_for(void *microseconds)
{
    usleep((long)microseconds);
}

long sleep_in_stream(CUstream stream, void *microseconds)
{
    return CALL(cuLaunchHostFunc, stream, sleep_for, microseconds);
}

/* Of the hook and the driver, only the hook sleeps through nanosleep. Tests count its sleeps, and
 * make them seem longer. The heartbeat follows the clock, so no slow machine can open the gate. */
static struct {
    unsigned long *heartbeat;
    long skipped_ns, skip_ns, sleeps;
} clock_of_test;

int clock_gettime(clockid_t clock, struct timespec *time)
{
    int result = syscall(SYS_clock_gettime, clock, time);
    if (clock != CLOCK_MONOTONIC)
        return result;
    long now = time->tv_sec * 1000000000 + time->tv_nsec +
               __atomic_load_n(&clock_of_test.skipped_ns, __ATOMIC_RELAXED);
    *time = (struct timespec){now / 1000000000, now % 1000000000};
    unsigned long *heartbeat = __atomic_load_n(&clock_of_test.heartbeat, __ATOMIC_ACQUIRE);
    if (heartbeat)
        __atomic_store_n(heartbeat, now, __ATOMIC_RELAXED);
    return result;
}

int nanosleep(const struct timespec *length, struct timespec *rest)
{
    __atomic_add_fetch(&clock_of_test.sleeps, 1, __ATOMIC_RELAXED);
    long skip_ns = __atomic_load_n(&clock_of_test.skip_ns, __ATOMIC_RELAXED);
    __atomic_add_fetch(&clock_of_test.skipped_ns, skip_ns, __ATOMIC_RELAXED);
    return syscall(SYS_nanosleep, length, rest);
}

long keep_heartbeat(const char *gate_path)
{
    int fd = open(gate_path, O_RDWR);
    unsigned long *words = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    __atomic_store_n(&clock_of_test.heartbeat, &words[1], __ATOMIC_RELEASE);
    return close(fd);
}

long stop_heartbeat(void)
{
    __atomic_store_n(&clock_of_test.heartbeat, NULL, __ATOMIC_RELEASE);
    return 0;
}

long lengthen_sleeps(long nanoseconds)
{
    __atomic_store_n(&clock_of_test.skip_ns, nanoseconds, __ATOMIC_RELAXED);
    return 0;
}

/* Since the last call. */
long count_sleeps(void)
{
    return __atomic_exchange_n(&clock_of_test.sleeps, 0, __ATOMIC_RELAXED);
}

#ifndef __clang__ /* its sanitizers register handlers before anything can run */
static void *fork_a_child(void *)
{
    if (fork() == 0)
        _exit(0);
    return NULL;
}

static long forks_stuck = -1;

/* In glibc 2.28 to 2.35 a fork holds the lock that this takes, so it must be able to finish. */
int __register_atfork(void (*before)(void), void (*parent)(void), void (*child)(void), void *owner)
{
    pthread_t thread;
    if (forks_stuck >= 0) {
        pthread_create(&thread, NULL, fork_a_child, NULL);
        struct timespec deadline = {.tv_sec = time(NULL) + 10};
        forks_stuck += pthread_timedjoin_np(thread, NULL, &deadline) != 0;
    }
    __typeof__(&__register_atfork) next = dlsym(RTLD_NEXT, "__register_atfork");
    return next(before, parent, child, owner);
}

/* Since the last call. */
long count_forks_that_would_deadlock(void)
{
    return __atomic_exchange_n(&forks_stuck, 0, __ATOMIC_RELAXED);
}
#endif

long touch_a_truncated_file(void)
{
    return *(volatile char *)mmap(NULL, 4096, PROT_READ, MAP_SHARED, memfd_create("empty", 0), 0);
}

/* From here on, any system call kills the process. It exits with 0 if all went well. */
long launch_with_no_system_call(long count)
{
    void *call = find("cuLaunchKernel");
    CUfunction function = kernel("spin");
    long no_time = 0, failures = 0;
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)};
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
        return -1;
    while (count--)
        failures += launch_by(call, 0, function, NULL, (void *[]){&no_time}) != CUDA_SUCCESS;
    _exit(failures != 0);
}
