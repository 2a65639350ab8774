#include "state.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define CGROUP_IN_CONTAINERS "/.simgpu-cgroup"
enum { HOLDERS_BETWEEN_SWEEPS = 64 };

struct state *state;

static char state_path[PATH_MAX];
static char own_pid_path[PATH_MAX];
static bool in_container;
/* Not the descriptor that was mapped: a mapping would keep its lock alive in forked children. */
static int lock_descriptor = -1;

static struct state *map_state(void) {
    int descriptor = open(state_path, O_RDWR | O_CLOEXEC);
    if (descriptor < 0) return NULL;
    struct state *mapped = MAP_FAILED;
    if (lseek(descriptor, 0, SEEK_END) == sizeof *mapped)
        mapped = mmap(NULL, sizeof *mapped, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    close(descriptor);
    if (mapped == MAP_FAILED) return NULL;
    if (mapped->version == STATE_VERSION) return mapped;
    munmap(mapped, sizeof *mapped);
    return NULL;
}

bool state_open(void) {
    if (!state) {
        const char *folder = getenv("SIMGPU_STATE");
        in_container = !folder;
        if (in_container) folder = FOLDER_IN_CONTAINERS;
        snprintf(state_path, sizeof state_path, "%s/gpus", folder);
        snprintf(own_pid_path, sizeof own_pid_path, "%s/proc/self", folder);
        state = map_state();
    }
    if (state && lock_descriptor < 0) lock_descriptor = open(state_path, O_RDWR | O_CLOEXEC);
    return lock_descriptor >= 0;
}

void state_close_after_fork(void) {
    if (lock_descriptor >= 0) close(lock_descriptor);
    lock_descriptor = -1;
}

bool state_is_same_file(int descriptor) {
    struct stat ours, theirs;
    return fstat(lock_descriptor, &ours) == 0 && fstat(descriptor, &theirs) == 0 &&
           ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
}

static void lock(void) {
    while (flock(lock_descriptor, LOCK_EX) != 0 && errno == EINTR) {}
}

static void unlock(void) { flock(lock_descriptor, LOCK_UN); }

static struct flock byte_of(int holder) {
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = holder, .l_len = 1};
}

bool holder_is_alive(int holder) {
    struct flock query = byte_of(holder);
    return fcntl(lock_descriptor, F_OFD_GETLK, &query) != 0 || query.l_type != F_UNLCK;
}

static void sweep_dead_holders(void) {
    for (uint32_t holder = 0; holder < state->holder_count; holder++) {
        if (!state->pids[holder] || holder_is_alive(holder)) continue;
        for (uint32_t gpu = 0; gpu < state->gpu_count; gpu++) {
            state->held[gpu][holder] = 0;
            state->contexts[gpu][holder] = 0;
            state->managed[gpu][holder] = 0;
            state->imported[gpu][holder] = 0;
        }
        state->pids[holder] = 0; /* last, so that a sweep cut short is done again */
    }
}

static uint32_t first_free_holder(void) {
    uint32_t holder = 0;
    while (holder < state->holder_count && state->pids[holder]) holder++;
    return holder;
}

static uint32_t pid_on_node(void) {
    char text[16] = "";
    return readlink(own_pid_path, text, sizeof text - 1) > 0 ? atoi(text) : getpid();
}

uint64_t pid_namespace(void) {
    char path[PATH_MAX + 8];
    struct stat status;
    snprintf(path, sizeof path, "%s/ns/pid", own_pid_path);
    return pid_on_node() != (uint32_t)getpid() && stat(path, &status) == 0 ? status.st_ino : 0;
}

uint64_t cgroup_named(const char *path) {
    uint64_t hash = 0;
    while (*path) hash = hash * 1099511628211u + (unsigned char)*path++;
    return hash;
}

/* Cgroups are simulated too, so that any machine can run this. 0 stands for none. */
static uint64_t own_cgroup(void) {
    const char *named = in_container ? NULL : getenv("SIMGPU_CGROUP");
    if (named) return cgroup_named(named);
    char path[PATH_MAX] = "";
    int descriptor = open(CGROUP_IN_CONTAINERS, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return 0;
    bool known = read(descriptor, path, sizeof path - 1) > 0;
    close(descriptor);
    return known ? cgroup_named(path) : 0;
}

void cgroup_set_limit(struct cgroup_limit limit) {
    lock();
    state->limits[state->limit_count % MAX_LIMITS] = limit;
    state->limit_count++;
    unlock();
}

const struct cgroup_limit *cgroup_limit(uint64_t cgroup, int gpu) {
    uint32_t count = cgroup ? state->limit_count : 0;
    for (uint32_t age = 1; age <= count && age <= MAX_LIMITS; age++) {
        const struct cgroup_limit *limit = &state->limits[(count - age) % MAX_LIMITS];
        if (limit->cgroup == cgroup && limit->gpu == gpu) return limit;
    }
    return NULL;
}

uint64_t cgroup_used_bytes(uint64_t cgroup, int gpu) {
    uint64_t used = 0;
    for (uint32_t holder = 0; holder < state->holder_count; holder++)
        if (state->cgroups[holder] == cgroup && holder_is_alive(holder))
            used += state->held[gpu][holder];
    return used;
}

static bool cgroup_has_room(uint64_t cgroup, int gpu, uint64_t bytes) {
    const struct cgroup_limit *limit = cgroup_limit(cgroup, gpu);
    return !limit || cgroup_used_bytes(cgroup, gpu) + bytes <= limit->hard_bytes;
}

int holder_create(int *descriptor) {
    *descriptor = open(state_path, O_RDWR | O_CLOEXEC);
    if (*descriptor < 0) return -1;
    uint32_t pid = pid_on_node();
    uint64_t namespace = pid_namespace(), cgroup = own_cgroup();
    lock();
    uint32_t holder = first_free_holder();
    if (holder == state->holder_count && holder % HOLDERS_BETWEEN_SWEEPS == 0) {
        sweep_dead_holders();
        holder = first_free_holder();
    }
    struct flock claim = byte_of(holder);
    bool claimed = holder < MAX_HOLDERS && fcntl(*descriptor, F_OFD_SETLK, &claim) == 0;
    if (claimed) {
        if (holder == state->holder_count) state->holder_count++;
        state->own_pids[holder] = getpid();
        state->pid_namespaces[holder] = namespace;
        state->cgroups[holder] = cgroup;
        state->pids[holder] = pid;
    }
    unlock();
    if (claimed) return holder;
    close(*descriptor);
    *descriptor = -1;
    return -1;
}

static uint64_t free_after(int gpu, uint64_t used) {
    uint64_t taken = used + state->gpus[gpu].reserved_bytes;
    return taken < state->gpus[gpu].memory_bytes ? state->gpus[gpu].memory_bytes - taken : 0;
}

/* Makes no system call, and so counts the dead until they are swept. */
static uint64_t recorded_bytes(int gpu) {
    uint64_t used = state->gpus[gpu].is_numa_node ? 0 : state->gpus[gpu].unattributed_bytes;
    for (uint32_t holder = 0; holder < state->holder_count; holder++)
        used += state->held[gpu][holder];
    return used;
}

bool holder_charge(int holder, int gpu, uint64_t bytes) {
    if (!bytes) return true;
    _Atomic uint64_t *peak = &state->gpus[gpu].peak_bytes;
    lock();
    uint64_t used = recorded_bytes(gpu);
    if (bytes > free_after(gpu, used) || used + bytes > *peak) {
        sweep_dead_holders();
        used = recorded_bytes(gpu);
    }
    bool fits =
        bytes <= free_after(gpu, used) && cgroup_has_room(state->cgroups[holder], gpu, bytes);
    if (fits) state->held[gpu][holder] += bytes;
    if (fits && used + bytes > *peak) *peak = used + bytes;
    unlock();
    return fits;
}

void holder_refund(int holder, int gpu, uint64_t bytes) { state->held[gpu][holder] -= bytes; }

void holder_transfer(int from, int to, int gpu, uint64_t bytes) {
    lock();
    state->held[gpu][from] -= bytes;
    state->held[gpu][to] += bytes;
    unlock();
}

bool gpu_is_present(int gpu) {
    char node[32];
    snprintf(node, sizeof node, "/dev/nvidia%d", gpu);
    return !in_container || access(node, R_OK | W_OK) == 0;
}

uint64_t gpu_used_bytes(int gpu) {
    uint64_t used = state->gpus[gpu].unattributed_bytes;
    for (uint32_t holder = 0; holder < state->holder_count; holder++) {
        uint64_t held = state->held[gpu][holder];
        if (held && holder_is_alive(holder)) used += held;
    }
    return used;
}

uint64_t gpu_free_bytes(int gpu) { return free_after(gpu, gpu_used_bytes(gpu)); }
