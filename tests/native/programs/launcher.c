/* The puppet, with calls that launch the simulated driver's kernels. */
#include "puppet.c"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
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
    long nanoseconds, count, entry, failures;
    CUstream stream;
    bool stopping;
} burn;

static void *keep_launching(void *)
{
    CALL(cuCtxSetCurrent, burn.context);
    CUresult result = CUDA_SUCCESS;
    while (!result && !__atomic_load_n(&burn.stopping, __ATOMIC_RELAXED)) {
        result = launch(burn.nanoseconds, 20, burn.stream, burn.entry);
        result = result ?: CALL(cuStreamSynchronize, burn.entry % 2 ? CU_STREAM_PER_THREAD : burn.stream);
    }
    __atomic_add_fetch(&burn.failures, result != CUDA_SUCCESS, __ATOMIC_RELAXED);
    return NULL;
}

/* Steps of 20 kernels and a synchronisation, in the background. */
long start_burning(long nanoseconds, long threads, CUstream stream, long entry)
{
    burn.nanoseconds = nanoseconds, burn.count = threads, burn.stream = stream, burn.entry = entry;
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
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
        return -1;
    while (count--)
        failures += launch_by(call, 0, function, NULL, (void *[]){&no_time}) != CUDA_SUCCESS;
    _exit(failures != 0);
}
