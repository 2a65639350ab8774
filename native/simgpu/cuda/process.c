/* A process's start with the driver: cuInit, its numbering of GPUs, fork, and what it holds. */
#include <time.h>
#include <unistd.h>

#include "driver.h"
#include "shared_time.h"

int own_holder, device_count;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static enum { FRESH, READY, FORKED } phase;
static int holder_descriptor = -1;
static int gpus[MAX_GPUS];

CUresult driver_enter(void) {
    pthread_mutex_lock(&lock);
    return phase == READY ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

void driver_leave(UNUSED CUresult *entered) { pthread_mutex_unlock(&lock); }

void driver_wait(pthread_cond_t *condition, uint64_t nanoseconds) {
    if (nanoseconds == UINT64_MAX) {
        pthread_cond_wait(condition, &lock);
        return;
    }
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    nanoseconds += until.tv_nsec;
    until = (struct timespec){until.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    pthread_cond_timedwait(condition, &lock, &until);
}

static void before_fork(void) { pthread_mutex_lock(&lock); }
static void in_parent(void) { pthread_mutex_unlock(&lock); }

/* The child of a process that has called cuInit cannot use CUDA until it calls exec. */
static void in_child(void) {
    if (phase == READY) {
        phase = FORKED;
        close(holder_descriptor);
    }
    state_close_after_fork();
    time_close_after_fork();
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(before_fork, in_parent, in_child);
}

/* An entry of CUDA_VISIBLE_DEVICES is an index, or the start of exactly one UUID. */
static int gpu_named(const char *name, size_t length, const int *present, int count) {
    if (strncmp(name, "GPU-", 4) != 0) {
        char *end;
        long index = strtol(name, &end, 10);
        return end != name && index >= 0 && index < count ? present[index] : -1;
    }
    int found = -1;
    for (int i = 0; i < count; i++) {
        if (strncmp(state->gpus[present[i]].uuid, name, length) != 0) continue;
        if (found >= 0) return -1;
        found = present[i];
    }
    return found;
}

static CUresult number_devices(void) {
    int present[MAX_GPUS], count = 0;
    for (uint32_t gpu = 0; gpu < state->gpu_count; gpu++)
        if (gpu_is_present(gpu) && !state->gpus[gpu].lost && !state->gpus[gpu].mig)
            present[count++] = gpu;

    const char *names = getenv("CUDA_VISIBLE_DEVICES");
    device_count = names ? 0 : count;
    memcpy(gpus, present, count * sizeof *gpus);
    while (names && *names) {
        size_t length = strcspn(names, ",");
        int gpu = gpu_named(names, length, present, count);
        if (gpu < 0) break; /* those before an invalid entry stay visible */
        REQUIRE(device_of(gpu) == CU_DEVICE_INVALID, CUDA_ERROR_INVALID_DEVICE);
        gpus[device_count++] = gpu;
        names += length + (names[length] == ',');
    }
    return device_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuInit(unsigned flags) {
    __attribute__((cleanup(driver_leave))) CUresult entered = driver_enter();
    VALID(flags == 0);
    if (phase != FRESH) return entered;
    REQUIRE(state_open(), CUDA_ERROR_NO_DEVICE);
    TRY(number_devices());
    own_holder = holder_create(&holder_descriptor);
    REQUIRE(own_holder >= 0, CUDA_ERROR_OUT_OF_MEMORY);
    phase = READY;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    __attribute__((cleanup(driver_leave))) UNUSED CUresult entered = driver_enter();
    VALID(version);
    *version = state || state_open() ? state->cuda_version : CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult gpu_of(CUdevice device, int *gpu) {
    REQUIRE(device >= 0 && device < device_count, CUDA_ERROR_INVALID_DEVICE);
    *gpu = gpus[device];
    return CUDA_SUCCESS;
}

CUresult gpu_at(const CUmemLocation *location, int *gpu) {
    VALID(location);
    if (location->type == CU_MEM_LOCATION_TYPE_DEVICE) return gpu_of(location->id, gpu);
    VALID(location->type == CU_MEM_LOCATION_TYPE_HOST ||
          location->type == CU_MEM_LOCATION_TYPE_HOST_NUMA);
    *gpu = ON_HOST;
    return CUDA_SUCCESS;
}

CUdevice device_of(int gpu) {
    for (CUdevice device = 0; device < device_count; device++)
        if (gpus[device] == gpu) return device;
    return CU_DEVICE_INVALID;
}

CUresult charge(int gpu, uint64_t bytes) {
    if (gpu == ON_HOST) return CUDA_SUCCESS;
    REQUIRE(!state->gpus[gpu].lost, CUDA_ERROR_UNKNOWN);
    if (holder_charge(own_holder, gpu, bytes)) return CUDA_SUCCESS;
    /* Before it gives up, the driver takes back what this process's pools hold unused. */
    pools_release_unused(gpu);
    return holder_charge(own_holder, gpu, bytes) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

void refund(int gpu, uint64_t bytes) {
    if (gpu != ON_HOST) holder_refund(own_holder, gpu, bytes);
}
