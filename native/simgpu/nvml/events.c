/* Event sets. A set gets the XIDs that its cards have after they were registered. */
#include <time.h>

#include "library.h"

enum { POLL_MS = 50 };
#define SUPPORTED_EVENTS                                                                           \
    (nvmlEventTypeXidCriticalError | nvmlEventTypeSingleBitEccError |                              \
     nvmlEventTypeDoubleBitEccError)

struct event_set {
    uint32_t next_xid;
    bool watches[MAX_GPUS];
    uint32_t first_xid[MAX_GPUS];
};

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *handle) {
    ENTER();
    VALID(handle);
    struct event_set *set = calloc(1, sizeof *set);
    REQUIRE(set, NVML_ERROR_MEMORY);
    set->next_xid = state->xid_count;
    *handle = (nvmlEventSet_t)set;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t handle) {
    ENTER();
    free(handle);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSupportedEventTypes(nvmlDevice_t device, unsigned long long *types) {
    ENTER_DEVICE(device);
    VALID(types);
    *types = SUPPORTED_EVENTS;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                      nvmlEventSet_t handle) {
    ENTER_DEVICE(device);
    VALID(handle);
    REQUIRE(!(types & ~SUPPORTED_EVENTS), NVML_ERROR_NOT_SUPPORTED);
    struct event_set *set = (struct event_set *)handle;
    int gpu = gpu_of(device);
    if (types & nvmlEventTypeXidCriticalError && !set->watches[gpu]) {
        set->first_xid[gpu] = state->xid_count;
        set->watches[gpu] = true;
    }
    return NVML_SUCCESS;
}

static bool take_event(struct event_set *set, nvmlEventData_t *event) {
    uint32_t count = state->xid_count;
    if (count - set->next_xid > MAX_XIDS) set->next_xid = count - MAX_XIDS;
    while (set->next_xid != count) {
        uint32_t number = set->next_xid++;
        struct xid xid = state->xids[number % MAX_XIDS];
        if (!set->watches[xid.gpu] || number < set->first_xid[xid.gpu]) continue;
        *event = (nvmlEventData_t){handle_of(xid.gpu), nvmlEventTypeXidCriticalError, xid.xid,
                                   UINT32_MAX, UINT32_MAX};
        return true;
    }
    return false;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t handle, nvmlEventData_t *event, unsigned left_ms) {
    for (;;) {
        ENTER();
        VALID(handle && event);
        if (take_event((struct event_set *)handle, event)) return NVML_SUCCESS;
        REQUIRE(left_ms, NVML_ERROR_TIMEOUT);
        unsigned pause_ms = left_ms < POLL_MS ? left_ms : POLL_MS;
        nanosleep(&(struct timespec){.tv_nsec = pause_ms * 1000000l}, NULL);
        left_ms -= pause_ms;
    }
}
