/* Contexts, primary contexts, and each thread's stack of them. */
#include "queue.h"

enum { STACK_DEPTH = 64 };

static _Thread_local CUcontext stack[STACK_DEPTH];
static _Thread_local int depth;
static CUcontext primaries[MAX_GPUS]; /* a primary keeps its handle through resets */

static CUcontext current(void) { return depth ? stack[depth - 1] : NULL; }

CUresult context_or_current(CUcontext handle, CUcontext *context) {
    *context = handle ? handle : current();
    REQUIRE(*context && (!handle || object_is(handle, CONTEXT)), CUDA_ERROR_INVALID_CONTEXT);
    REQUIRE(object_is(*context, CONTEXT) && (*context)->active, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    return CUDA_SUCCESS;
}

static void deactivate(CUcontext context) {
    if (!context->active) return;
    queue_drop(context);
    objects_destroy_owned(context);
    refund(context->gpu, context->own_bytes + context->limit_bytes);
    context->limit_bytes = 0;
    memset(context->limits, 0, sizeof context->limits);
    state->contexts[context->gpu][own_holder]--;
    context->active = false;
}

static CUresult admit(int gpu) {
    enum { FABRIC_NOT_STARTED = 1, FABRIC_IN_PROGRESS = 2 };
    uint32_t fabric = state->gpus[gpu].fabric_state, mode = state->gpus[gpu].compute_mode;
    REQUIRE(fabric != FABRIC_NOT_STARTED && fabric != FABRIC_IN_PROGRESS,
            CUDA_ERROR_SYSTEM_NOT_READY);
    REQUIRE(mode != CU_COMPUTEMODE_PROHIBITED, CUDA_ERROR_DEVICE_UNAVAILABLE);
    if (mode == CU_COMPUTEMODE_EXCLUSIVE_PROCESS)
        for (int holder = 0; holder < (int)state->holder_count; holder++)
            REQUIRE(holder == own_holder || !state->contexts[gpu][holder] ||
                        !holder_is_alive(holder),
                    CUDA_ERROR_DEVICE_UNAVAILABLE);
    return CUDA_SUCCESS;
}

static CUresult activate(CUcontext context) {
    static unsigned long long last_id;
    if (context->active) return CUDA_SUCCESS;
    TRY(admit(context->gpu));
    context->own_bytes = state->context_bytes;
    TRY(charge(context->gpu, context->own_bytes));
    state->contexts[context->gpu][own_holder]++;
    context->active = true;
    context->id = ++last_id;
    CUresult result = libraries_load_into(context);
    if (result != CUDA_SUCCESS) deactivate(context);
    return result;
}

CUresult cuCtxCreate_v2(CUcontext *handle, unsigned flags, CUdevice device) {
    ENTER();
    int gpu;
    VALID(handle && !(flags & ~CU_CTX_FLAGS_MASK));
    TRY(gpu_of(device, &gpu));
    REQUIRE(depth < STACK_DEPTH, CUDA_ERROR_OUT_OF_MEMORY);
    CUcontext context = object_create(sizeof *context, CONTEXT, NULL, NULL);
    context->gpu = gpu;
    context->flags = flags;
    CUresult result = activate(context);
    if (result == CUDA_SUCCESS) *handle = stack[depth++] = context;
    else object_destroy(context);
    return result;
}

CUresult cuCtxCreate(CUcontext *handle, unsigned flags, CUdevice device) {
    return cuCtxCreate_v2(handle, flags, device);
}

CUresult cuCtxCreate_v3(CUcontext *handle, UNUSED CUexecAffinityParam *affinity, UNUSED int count,
                        unsigned flags, CUdevice device) {
    return cuCtxCreate_v2(handle, flags, device);
}

CUresult cuCtxCreate_v4(CUcontext *handle, UNUSED CUctxCreateParams *parameters, unsigned flags,
                        CUdevice device) {
    return cuCtxCreate_v2(handle, flags, device);
}

CUresult cuCtxDestroy_v2(CUcontext context) {
    ENTER();
    VALID(context);
    REQUIRE(object_is(context, CONTEXT) && !context->primary, CUDA_ERROR_INVALID_CONTEXT);
    if (current() == context) depth--;
    deactivate(context);
    object_destroy(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxDestroy(CUcontext context) { return cuCtxDestroy_v2(context); }

CUresult cuCtxAttach(CUcontext *handle, unsigned flags) {
    ENTER_CONTEXT(context);
    VALID(handle && !flags);
    context->retained++;
    *handle = context;
    return CUDA_SUCCESS;
}

/* Whether an attachment beyond the creator's own was there to undo. */
static bool undo_attach(CUcontext context) {
    __attribute__((cleanup(driver_leave))) CUresult entered = driver_enter();
    if (entered != CUDA_SUCCESS || !object_is(context, CONTEXT) || !context->retained) return false;
    context->retained--;
    return true;
}

CUresult cuCtxDetach(CUcontext context) {
    return undo_attach(context) ? CUDA_SUCCESS : cuCtxDestroy_v2(context);
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    ENTER();
    VALID(context);
    REQUIRE(object_is(context, CONTEXT), CUDA_ERROR_INVALID_CONTEXT);
    REQUIRE(depth < STACK_DEPTH, CUDA_ERROR_OUT_OF_MEMORY);
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *handle) {
    ENTER();
    REQUIRE(depth, CUDA_ERROR_INVALID_CONTEXT);
    if (handle) *handle = current();
    depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) { return cuCtxPushCurrent_v2(context); }
CUresult cuCtxPopCurrent(CUcontext *handle) { return cuCtxPopCurrent_v2(handle); }

CUresult cuCtxSetCurrent(CUcontext context) {
    ENTER();
    REQUIRE(!context || object_is(context, CONTEXT), CUDA_ERROR_INVALID_CONTEXT);
    if (depth) depth--;
    if (context) stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *handle) {
    ENTER();
    VALID(handle);
    *handle = current();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext context) {
    ENTER();
    VALID(device);
    TRY(context_or_current(context, &context));
    *device = device_of(context->gpu);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) { return cuCtxGetDevice_v2(device, NULL); }

CUresult cuCtxGetFlags(unsigned *flags) {
    ENTER_CONTEXT(context);
    VALID(flags);
    *flags = context->flags;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id) {
    ENTER();
    VALID(id);
    TRY(context_or_current(context, &context));
    *id = context->id;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize_v2(CUcontext context) {
    ENTER();
    TRY(context_or_current(context, &context));
    TRY(captures_allow_synchronising(context));
    REQUIRE(!state->gpus[context->gpu].lost, CUDA_ERROR_UNKNOWN);
    queue_await_context(context);
    pools_synchronised();
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) { return cuCtxSynchronize_v2(NULL); }

static CUresult primary_of(CUdevice device, CUcontext *context) {
    int gpu;
    TRY(gpu_of(device, &gpu));
    if (!primaries[gpu]) {
        primaries[gpu] = object_create(sizeof **context, CONTEXT, NULL, NULL);
        primaries[gpu]->gpu = gpu;
        primaries[gpu]->primary = true;
    }
    *context = primaries[gpu];
    return CUDA_SUCCESS;
}

#define ENTER_PRIMARY(name, device)                                                                \
    ENTER();                                                                                       \
    CUcontext name;                                                                                \
    TRY(primary_of(device, &name))

CUresult cuDevicePrimaryCtxRetain(CUcontext *handle, CUdevice device) {
    ENTER_PRIMARY(context, device);
    VALID(handle);
    TRY(activate(context));
    context->retained++;
    *handle = context;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    ENTER_PRIMARY(context, device);
    REQUIRE(context->retained, CUDA_ERROR_INVALID_CONTEXT);
    if (--context->retained == 0) deactivate(context);
    return CUDA_SUCCESS;
}

/* A reset releases nobody's reference. */
CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) {
    ENTER_PRIMARY(context, device);
    deactivate(context);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxSetFlags_v2(CUdevice device, unsigned flags) {
    ENTER_PRIMARY(context, device);
    VALID(!(flags & ~CU_CTX_FLAGS_MASK));
    context->flags = flags;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    ENTER_PRIMARY(context, device);
    VALID(flags && active);
    *flags = context->flags;
    *active = context->active;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) { return cuDevicePrimaryCtxRelease_v2(device); }
CUresult cuDevicePrimaryCtxReset(CUdevice device) { return cuDevicePrimaryCtxReset_v2(device); }

CUresult cuDevicePrimaryCtxSetFlags(CUdevice device, unsigned flags) {
    return cuDevicePrimaryCtxSetFlags_v2(device, flags);
}
