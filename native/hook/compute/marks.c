#include "marks.h"

#include <stddef.h>
#include <stdio.h>

#include "../tally.h"
#include "lanes.h"

enum { TRIAL_NUMBER = 1, TRIAL_POLL_NS = 100000, FEWEST_TRIAL_POLLS = 100 };

static const uint64_t TRIAL_PATIENCE_NS = 2000000000;

/* The flags must be the default: this version refuses CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER. */
static CUresult write_number(CUstream stream, CUdeviceptr lanes, unsigned lane, uint32_t number)
{
    CUdeviceptr word = lanes + lane * sizeof(struct gs_lane) + offsetof(struct gs_lane, completed);
    return DRIVER(cuStreamWriteValue32_v2)(stream, word, number, CU_STREAM_WRITE_VALUE_DEFAULT);
}

static bool succeeds(const char *call, CUresult result, char *problem)
{
    if (result != CUDA_SUCCESS)
        snprintf(problem, GS_PROBLEM_LENGTH, "%s failed with CUDA error %d", call, (int)result);
    return result == CUDA_SUCCESS;
}

#define SUCCEEDS(name, ...) succeeds(#name, DRIVER(name)(__VA_ARGS__), problem)

/* Time alone would make a process give up that was stopped meanwhile. */
static bool arrives(const struct gs_lane *lane, char *problem)
{
    uint64_t deadline = gs_now_ns() + TRIAL_PATIENCE_NS;
    for (unsigned poll = 0; poll < FEWEST_TRIAL_POLLS || gs_now_ns() < deadline; poll++) {
        if (GS_LOAD(lane->completed) == TRIAL_NUMBER)
            return true;
        gs_pause(TRIAL_POLL_NS);
    }
    snprintf(problem, GS_PROBLEM_LENGTH, "the GPU's trial write to shared memory did not arrive");
    return false;
}

/* In a stream of its own, which waits for none of the program's work. */
static bool send_trial(CUdeviceptr address, struct gs_lane *lane, char *problem)
{
    CUstream stream;
    unsigned long long id;
    if (!SUCCEEDS(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING))
        return false;
    GS_STORE(lane->submitted, TRIAL_NUMBER);
    GS_STORE(lane->completed, 0);
    bool arrived = SUCCEEDS(cuStreamGetId, stream, &id) &&
                   succeeds("cuStreamWriteValue32_v2",
                            write_number(stream, address, GS_TRIAL_LANE, TRIAL_NUMBER), problem) &&
                   arrives(lane, problem);
    GS_STORE(lane->completed, TRIAL_NUMBER);
    DRIVER(cuStreamDestroy_v2)(stream);
    return arrived;
}

CUdeviceptr gs_try_marks(CUcontext context, void *view, size_t offset, struct gs_lane *lanes,
                         char problem[GS_PROBLEM_LENGTH])
{
    if (!SUCCEEDS(cuCtxPushCurrent_v2, context))
        return 0;
    CUstreamCaptureMode mode = gs_relax_capture();
    CUdeviceptr file = 0;
    bool work = SUCCEEDS(cuMemHostRegister_v2, view, sizeof(struct gs_activity_file),
                         CU_MEMHOSTREGISTER_DEVICEMAP) &&
                SUCCEEDS(cuMemHostGetDevicePointer_v2, &file, view, 0) &&
                send_trial(file + offset, &lanes[GS_TRIAL_LANE], problem);
    gs_restore_capture(mode);
    DRIVER(cuCtxPopCurrent_v2)(&context);
    return work ? file + offset : 0;
}

CUresult gs_queue_mark(CUcontext context, CUstream stream, CUdeviceptr lanes, unsigned lane,
                       uint32_t number)
{
    CUstreamCaptureStatus status;
    GS_TRY(DRIVER(cuStreamIsCapturing)(stream, &status));
    if (status != CU_STREAM_CAPTURE_STATUS_NONE)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    /* Graphs, and kernels from libraries, can be launched into another context's stream. */
    CUcontext current;
    GS_TRY(DRIVER(cuCtxGetCurrent)(&current));
    if (current != context)
        GS_TRY(DRIVER(cuCtxPushCurrent_v2)(context));
    CUstreamCaptureMode mode = gs_relax_capture();
    CUresult result = write_number(stream, lanes, lane, number);
    gs_restore_capture(mode);
    if (current != context)
        DRIVER(cuCtxPopCurrent_v2)(&current);
    return result;
}
