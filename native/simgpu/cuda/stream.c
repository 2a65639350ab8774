/* Streams, events and stream capture. */
#include "graph.h"
#include "queue.h"

struct capture {
    struct object object;
    CUgraph graph;
    CUstream origin;
    CUstreamCaptureMode mode;
    pthread_t thread;
    bool invalidated;
};

struct CUstream_st {
    struct object object;
    unsigned long long id; /* given at its first use */
    bool blocking, is_per_thread;
    pthread_t thread;
    struct capture *capture;
};

struct CUevent_st {
    struct object object;
    struct capture *capture;
    struct moment recorded;
    struct ticket ticket;
};

static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUgraph capture_graph(struct capture *capture) { return capture->graph; }

static CUresult invalidate(struct capture *capture, CUresult error) {
    capture->invalidated = true;
    return error;
}

CUresult captures_allow_unsafe_call(void) {
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_SUCCESS;
    FOR_EACH(struct capture, capture, CAPTURE) {
        bool forbids = pthread_equal(capture->thread, pthread_self())
                           ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
                           : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                                 thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
        if (forbids) return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    return CUDA_SUCCESS;
}

CUresult captures_allow_synchronising(CUcontext context) {
    FOR_EACH(struct capture, capture, CAPTURE)
        if (capture->object.owner == context)
            return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return CUDA_SUCCESS;
}

/* The legacy stream waits for every blocking stream, which it cannot while one is captured. */
static struct capture *capture_blocking_legacy_stream(CUcontext context) {
    if (!objects[CAPTURE]) return NULL;
    FOR_EACH(struct CUstream_st, stream, STREAM)
        if (stream->object.owner == context && stream->blocking && stream->capture)
            return stream->capture;
    return NULL;
}

static CUstream per_thread_stream(CUcontext context) {
    FOR_EACH(struct CUstream_st, stream, STREAM)
        if (stream->is_per_thread && stream->object.owner == context &&
            pthread_equal(stream->thread, pthread_self()))
            return stream;
    CUstream stream = object_create(sizeof *stream, STREAM, context, NULL);
    stream->blocking = stream->is_per_thread = true;
    stream->thread = pthread_self();
    return stream;
}

/* *stream is NULL for the legacy stream. */
static CUresult find_stream(CUstream handle, CUstream *stream, CUcontext *context) {
    if (!handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD) {
        TRY(context_or_current(NULL, context));
        *stream = handle == CU_STREAM_PER_THREAD ? per_thread_stream(*context) : NULL;
        return CUDA_SUCCESS;
    }
    REQUIRE(object_is(handle, STREAM), CUDA_ERROR_INVALID_HANDLE);
    *stream = handle;
    *context = handle->object.owner;
    return CUDA_SUCCESS;
}

#define ENTER_STREAM(handle)                                                                       \
    ENTER();                                                                                       \
    CUstream stream;                                                                               \
    CUcontext context;                                                                             \
    TRY(find_stream(handle, &stream, &context))

CUresult stream_use(CUstream handle, CUcontext *context, struct capture **capture) {
    CUstream stream;
    TRY(find_stream(handle, &stream, context));
    REQUIRE(!state->gpus[(*context)->gpu].lost, CUDA_ERROR_UNKNOWN);
    *capture = stream ? stream->capture : capture_blocking_legacy_stream(*context);
    if (!*capture) return CUDA_SUCCESS;
    if (!stream) return invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    return (*capture)->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

/* Of a stream that stream_use has accepted. Odd IDs are the contexts' legacy streams. */
static struct lane lane_of(CUstream handle) {
    static unsigned long long last_id;
    CUstream stream = NULL;
    CUcontext context = NULL;
    find_stream(handle, &stream, &context);
    if (!stream) return (struct lane){context, 2 * context->id - 1, .legacy = true};
    if (!stream->id) stream->id = last_id += 2;
    return (struct lane){context, stream->id, .blocking = stream->blocking};
}

CUresult stream_submit(CUstream handle, struct task task) {
    CUcontext context;
    struct capture *capture;
    TRY(stream_use(handle, &context, &capture));
    if (!capture) {
        if (task.work.kind == WORK_KERNEL && !task.work.duration_ns && !queue_is_used())
            return CUDA_SUCCESS;
        return queue_submit(lane_of(handle), task);
    }
    /* Only kernels are replayed, so anything else fails here instead of going missing. */
    if (task.work.kind != WORK_KERNEL) return invalidate(capture, CUDA_ERROR_NOT_SUPPORTED);
    capture->graph->duration_ns += task.work.duration_ns;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream handle, unsigned long long *id) {
    ENTER_STREAM(handle);
    VALID(id);
    if (stream && stream->capture)
        return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    *id = lane_of(handle).id;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *handle, unsigned flags) {
    ENTER_CONTEXT(context);
    VALID(handle && flags <= CU_STREAM_NON_BLOCKING);
    *handle = object_create(sizeof **handle, STREAM, context, NULL);
    (*handle)->blocking = flags != CU_STREAM_NON_BLOCKING;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *handle, unsigned flags, UNUSED int priority) {
    return cuStreamCreate(handle, flags);
}

CUresult cuStreamDestroy_v2(CUstream stream) {
    ENTER();
    REQUIRE(object_is(stream, STREAM), CUDA_ERROR_INVALID_HANDLE);
    if (stream->capture && stream->capture->origin == stream) object_destroy(stream->capture);
    object_destroy(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext *result) {
    ENTER_STREAM(handle);
    VALID(result);
    *result = context;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetDevice(CUstream handle, CUdevice *device) {
    ENTER_STREAM(handle);
    VALID(device);
    *device = device_of(context->gpu);
    return CUDA_SUCCESS;
}

static CUresult finish_work(struct ticket ticket, bool synchronise) {
    TRY(captures_allow_unsafe_call());
    if (synchronise) queue_await(ticket);
    else REQUIRE(queue_has_passed(ticket), CUDA_ERROR_NOT_READY);
    if (synchronise) pools_synchronised();
    return objects[PENDING_FREE] ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

static CUresult wait_for_stream(CUstream handle, bool synchronise) {
    ENTER();
    CUcontext context;
    struct capture *capture;
    TRY(stream_use(handle, &context, &capture));
    if (capture) return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    struct ticket ticket = {0};
    if (queue_is_used()) TRY(queue_ticket(lane_of(handle), &ticket));
    return finish_work(ticket, synchronise);
}

CUresult cuStreamSynchronize(CUstream handle) { return wait_for_stream(handle, true); }
CUresult cuStreamQuery(CUstream handle) { return wait_for_stream(handle, false); }

static void finish_capture(void *object) {
    struct capture *capture = object;
    FOR_EACH(struct CUstream_st, stream, STREAM)
        if (stream->capture == capture) stream->capture = NULL;
    FOR_EACH(struct CUevent_st, event, EVENT)
        if (event->capture == capture) event->capture = NULL;
    if (capture->graph) object_destroy(capture->graph);
}

CUresult cuStreamBeginCapture_v2(CUstream handle, CUstreamCaptureMode mode) {
    ENTER_STREAM(handle);
    VALID(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    REQUIRE(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(!stream->capture, CUDA_ERROR_ILLEGAL_STATE);
    struct capture *made = object_create(sizeof *made, CAPTURE, context, finish_capture);
    *made = (struct capture){made->object, graph_create(), stream, mode, pthread_self(), false};
    stream->capture = made;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph) {
    ENTER_STREAM(handle);
    REQUIRE(stream && stream->capture, CUDA_ERROR_ILLEGAL_STATE);
    struct capture *capture = stream->capture;
    REQUIRE(capture->origin == stream, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    REQUIRE(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
                pthread_equal(capture->thread, pthread_self()),
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    bool valid = !capture->invalidated;
    if (graph) *graph = valid ? capture->graph : NULL;
    if (graph && valid) capture->graph = NULL;
    object_destroy(capture);
    return valid ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status) {
    ENTER_STREAM(handle);
    VALID(status);
    REQUIRE(stream || !capture_blocking_legacy_stream(context), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    *status = !stream || !stream->capture    ? CU_STREAM_CAPTURE_STATUS_NONE
              : stream->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                             : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    ENTER();
    VALID(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

#define ENTER_EVENT(event)                                                                         \
    ENTER();                                                                                       \
    REQUIRE(object_is(event, EVENT), CUDA_ERROR_INVALID_HANDLE)

CUresult cuEventCreate(CUevent *event, UNUSED unsigned flags) {
    ENTER_CONTEXT(context);
    VALID(event);
    *event = object_create(sizeof **event, EVENT, context, NULL);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event) {
    ENTER_EVENT(event);
    object_destroy(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    ENTER_EVENT(event);
    CUcontext context;
    event->recorded = pools_moment(stream);
    TRY(stream_use(stream, &context, &event->capture));
    if (event->capture || !queue_is_used()) return CUDA_SUCCESS;
    struct ticket ticket;
    TRY(queue_ticket(lane_of(stream), &ticket));
    if (object_is(event, EVENT)) event->ticket = ticket;
    return CUDA_SUCCESS;
}

static CUresult wait_for_event(CUevent event, bool synchronise) {
    ENTER_EVENT(event);
    if (event->capture) return invalidate(event->capture, CUDA_ERROR_CAPTURED_EVENT);
    return finish_work(event->ticket, synchronise);
}

CUresult cuEventSynchronize(CUevent event) { return wait_for_event(event, true); }
CUresult cuEventQuery(CUevent event) { return wait_for_event(event, false); }

/* Waiting for a captured event draws the stream into that capture. */
CUresult cuStreamWaitEvent(CUstream handle, CUevent event, UNUSED unsigned flags) {
    ENTER_STREAM(handle);
    REQUIRE(object_is(event, EVENT), CUDA_ERROR_INVALID_HANDLE);
    pools_follow(handle, event->recorded);
    if (!event->capture)
        return stream && stream->capture ? CUDA_SUCCESS
                                         : queue_follow(lane_of(handle), event->ticket);
    if (!stream) return invalidate(event->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (stream->capture && stream->capture != event->capture)
        return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
    stream->capture = event->capture;
    return CUDA_SUCCESS;
}
