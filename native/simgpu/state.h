/* The file through which all processes share the GPUs. gpushare/sandbox/hardware/state.py makes it.
 *
 * Memory belongs to holders: a process, or an allocation exported as a file descriptor. A holder
 * lives while some descriptor keeps the lock on its byte of the file, so the kernel ends it however
 * its processes end, in any PID namespace. No total is stored and every update is one word, so a
 * process killed at any instruction leaves nothing to repair. Only charging takes a lock (flock).
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define FOLDER_IN_CONTAINERS "/.simgpu"

enum { STATE_VERSION = 1, MAX_GPUS = 16, MAX_HOLDERS = 4096, MAX_LINKS = 32 };
enum { MAX_XIDS = 256, MAX_FAULTS = 32, MAX_LIMITS = 1024, NVSWITCH = -1, EVERY_GPU = -1 };
enum { COMPUTE_MAJOR = 9, COMPUTE_MINOR = 0 };

struct gpu {
    uint64_t memory_bytes;
    uint64_t reserved_bytes;
    _Atomic uint64_t unattributed_bytes;
    char uuid[48];
    char model[64];
    uint32_t pci_bus;
    uint32_t numa_node;
    _Atomic uint32_t lost;
    _Atomic uint32_t needs_reset;
    _Atomic uint32_t mig;
    _Atomic uint32_t utilisation;
    _Atomic uint32_t hides_process_memory;
    uint32_t multiprocessors;
    uint32_t threads_per_multiprocessor;
    uint32_t is_numa_node; /* its unattributed bytes are then page cache, which gives way */
    _Atomic uint32_t compute_mode; /* NVML's numbers */
    _Atomic uint32_t fabric_state;
    uint32_t link_count;
    int16_t links[MAX_LINKS];
    _Atomic uint64_t peak_bytes;
};

struct xid {
    uint32_t gpu;
    uint32_t xid;
};

struct fault {
    char call[64];
    int32_t gpu;
    _Atomic uint32_t code;
};

struct cgroup_limit {
    uint64_t cgroup;
    uint64_t soft_bytes;
    uint64_t hard_bytes;
    int32_t gpu;
};

struct state {
    uint32_t version;
    uint32_t cuda_version;
    uint64_t context_bytes;
    uint64_t module_bytes;
    uint64_t page_bytes;
    uint64_t pool_chunk_bytes;
    uint64_t graph_bytes;
    uint32_t busy_streams;
    uint32_t lists_host_pids;
    uint32_t lists_imported_memory;
    uint32_t has_cgroup_limits;
    uint32_t gpu_count;
    _Atomic uint32_t nvml_stalled;
    _Atomic uint32_t limit_count; /* ever set; limits is a ring */
    _Atomic uint32_t nvml_error;
    _Atomic uint32_t xid_count;    /* ever sent; xids is a ring */
    _Atomic uint32_t holder_count; /* none beyond this was ever used */
    struct gpu gpus[MAX_GPUS];
    struct xid xids[MAX_XIDS];
    struct fault faults[MAX_FAULTS];
    struct cgroup_limit limits[MAX_LIMITS];
    _Atomic uint64_t cgroups[MAX_HOLDERS];
    _Atomic uint32_t pids[MAX_HOLDERS]; /* on the node; 0 marks a free holder */
    _Atomic uint32_t own_pids[MAX_HOLDERS]; /* in its own namespace */
    _Atomic uint64_t pid_namespaces[MAX_HOLDERS];
    _Atomic uint32_t contexts[MAX_GPUS][MAX_HOLDERS];
    _Atomic uint64_t held[MAX_GPUS][MAX_HOLDERS];
    _Atomic uint64_t managed[MAX_GPUS][MAX_HOLDERS];  /* the part of held that NVML leaves out */
    _Atomic uint64_t imported[MAX_GPUS][MAX_HOLDERS]; /* mapped here, and held by another */
};

extern struct state *state;

/* Callers run one of these at a time. */
bool state_open(void);
void state_close_after_fork(void);
bool state_is_same_file(int descriptor);

/* Whether this process can reach a GPU: in a container, whether it has the device node. */
bool gpu_is_present(int gpu);
uint64_t gpu_used_bytes(int gpu);
uint64_t gpu_free_bytes(int gpu);

/* The caller's PID namespace, or 0 for the node's. */
uint64_t pid_namespace(void);

/* A cgroup is known by a hash of its path. */
uint64_t cgroup_named(const char *path);
void cgroup_set_limit(struct cgroup_limit limit);
const struct cgroup_limit *cgroup_limit(uint64_t cgroup, int gpu);
uint64_t cgroup_used_bytes(uint64_t cgroup, int gpu);

/* Returns the holder, or -1. It lives while *descriptor or a copy of it is open. */
int holder_create(int *descriptor);
bool holder_is_alive(int holder);
bool holder_charge(int holder, int gpu, uint64_t bytes);
void holder_refund(int holder, int gpu, uint64_t bytes);
void holder_transfer(int from, int to, int gpu, uint64_t bytes);
