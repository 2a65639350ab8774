/* Kernels, marks, and streams that wait for the host. Kernels compute nothing, and only two take
 * time, whatever their grid:
 *
 *     spin(uint64_t nanoseconds)
 *     collective(uint64_t nanoseconds, uint32_t group, uint32_t ranks)
 */
#include "queue.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

static char spin, collective;

CUfunction kernel_named(const char *name, CUmodule module) {
    if (strcmp(name, "spin") == 0) return (CUfunction)&spin;
    return strcmp(name, "collective") == 0 ? (CUfunction)&collective : (CUfunction)module;
}

static CUresult launch(CUfunction function, CUstream stream, void **arguments) {
    ENTER();
    struct task task = {.work.kind = WORK_KERNEL};
    if (function == (CUfunction)&spin || function == (CUfunction)&collective) {
        VALID(arguments);
        task.work.duration_ns = *(uint64_t *)arguments[0];
    }
    if (function == (CUfunction)&collective) {
        task.work.kind = WORK_COLLECTIVE;
        task.group = *(uint32_t *)arguments[1];
        task.ranks = *(uint32_t *)arguments[2];
        VALID(task.ranks);
    }
    return stream_submit(stream, task);
}

#define SHAPE                                                                                      \
    CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,      \
        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **arguments

CUresult cuLaunchKernel(SHAPE, void **extra) { return launch(function, stream, arguments); }
CUresult cuLaunchCooperativeKernel(SHAPE) { return launch(function, stream, arguments); }

CUresult cuLaunchKernel_ptsz(SHAPE, void **extra) {
    return launch(function, per_thread(stream), arguments);
}

CUresult cuLaunchCooperativeKernel_ptsz(SHAPE) {
    return launch(function, per_thread(stream), arguments);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments,
                          void **extra) {
    VALID(config);
    return launch(function, config->hStream, arguments);
}

CUresult cuLaunchKernelEx_ptsz(const CUlaunchConfig *config, CUfunction function, void **arguments,
                               void **extra) {
    VALID(config);
    return launch(function, per_thread(config->hStream), arguments);
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *argument) {
    ENTER();
    VALID(function);
    return stream_submit(
        stream, (struct task){.work.kind = WORK_HOLD, .function = function, .argument = argument});
}

static CUresult submit_on_word(CUstream stream, CUdeviceptr address, struct task task) {
    ENTER();
    VALID(address % sizeof *task.word == 0);
    TRY(contents_at(address, sizeof *task.word, (char **)&task.word));
    return stream_submit(stream, task);
}

/* This version does not take CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER. */
CUresult cuStreamWriteValue32_v2(CUstream stream, CUdeviceptr address, cuuint32_t value,
                                 unsigned flags) {
    VALID(flags == CU_STREAM_WRITE_VALUE_DEFAULT);
    return submit_on_word(stream, address, (struct task){.work = {WORK_MARK, .value = value}});
}

CUresult cuStreamWaitValue32_v2(CUstream stream, CUdeviceptr address, cuuint32_t value,
                                unsigned flags) {
    VALID(flags <= CU_STREAM_WAIT_VALUE_NOR);
    struct task task = {.work = {WORK_HOLD, .value = value}, .comparison = flags};
    return submit_on_word(stream, address, task);
}

CUresult cuLaunchHostFunc_ptsz(CUstream stream, CUhostFn function, void *argument) {
    return cuLaunchHostFunc(per_thread(stream), function, argument);
}

CUresult cuStreamWriteValue32_v2_ptsz(CUstream stream, CUdeviceptr address, cuuint32_t value,
                                      unsigned flags) {
    return cuStreamWriteValue32_v2(per_thread(stream), address, value, flags);
}

CUresult cuStreamWaitValue32_v2_ptsz(CUstream stream, CUdeviceptr address, cuuint32_t value,
                                     unsigned flags) {
    return cuStreamWaitValue32_v2(per_thread(stream), address, value, flags);
}
