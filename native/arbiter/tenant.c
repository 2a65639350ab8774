/* Nothing is mapped, since a file that shrinks would then raise SIGBUS. */
#include "tenant.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#ifndef F_OFD_GETLK
#define F_OFD_GETLK 36
#endif

#define MS UINT64_C(1000000)
static const uint64_t REOPEN_NS = 2000 * MS, LOOK_FOR_MISSING_NS = 250 * MS;
static const uint64_t CLOSED_BEAT_NS = 5 * MS, OPEN_BEAT_NS = 500 * MS;
static const uint64_t CHECK_BUSY_LOCK_NS = 10 * MS, CHECK_IDLE_LOCK_NS = 200 * MS;
/* Testing a lock walks all locks of the file, and the tenant chooses how many there are. */
enum { REST_AFTER_LOCK_TEST = 100 };

uint64_t gs_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 * MS + (uint64_t)now.tv_nsec;
}

static void replace(int *fd, int with)
{
    int error = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = with;
    errno = error;
}

/* Follows no link below `root`. The file is looked at before it is opened, because to open a device
 * can itself do harm. With -1, errno is ENOENT only if nothing is there. */
static int open_plain_file(const char *root, const char *path, int access, off_t size)
{
    char parts[sizeof((struct gs_order *)0)->activity], *rest = parts;
    snprintf(parts, sizeof parts, "%s", path);
    int fd = open(root, O_PATH | O_DIRECTORY);
    while (fd >= 0 && rest)
        replace(&fd, openat(fd, strsep(&rest, "/"), O_PATH | O_NOFOLLOW));
    if (fd < 0)
        return -1;
    struct stat status;
    char same_file[32];
    snprintf(same_file, sizeof same_file, "/proc/self/fd/%d", fd);
    bool plain = fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_size == size;
    errno = EINVAL;
    /* Without O_NONBLOCK, a lease would hold this up. */
    replace(&fd, plain ? open(same_file, access | O_NONBLOCK) : -1);
    return fd;
}

static void open_files(struct gs_tenant *tenant, uint64_t now)
{
    const struct gs_order *order = &tenant->order;
    replace(&tenant->activity, open_plain_file(order->root, order->activity, O_RDONLY,
                                               sizeof(struct gs_activity_file)));
    tenant->damaged = tenant->activity < 0 && errno != ENOENT;
    /* Nobody reads a gate before there is an activity file. */
    if (tenant->activity >= 0)
        replace(&tenant->gate,
                open_plain_file(order->root, order->gate, O_WRONLY, GS_GATE_FILE_SIZE));
    tenant->open_at = now + (tenant->activity < 0 ? LOOK_FOR_MISSING_NS : REOPEN_NS);
}

static void check_a_lock(struct gs_tenant *tenant)
{
    unsigned slot = tenant->slot_to_check++ % tenant->history.slots;
    size_t offset = sizeof(struct gs_activity_header) + slot * sizeof(struct gs_activity_slot);
    struct flock lock = {.l_type = F_RDLCK, .l_start = (off_t)offset, .l_len = 1};
    uint64_t before = gs_now_ns();
    if (fcntl(tenant->activity, F_OFD_GETLK, &lock) == 0)
        tenant->history.of[slot].dead = lock.l_type == F_UNLCK;
    uint64_t after = gs_now_ns();
    tenant->check_lock_at = after + REST_AFTER_LOCK_TEST * (after - before) +
                            (tenant->contender.wants ? CHECK_BUSY_LOCK_NS : CHECK_IDLE_LOCK_NS);
}

void gs_tenant_read(struct gs_tenant *tenant, uint64_t now)
{
    static struct gs_activity_file file;
    struct gs_signs *signs = &tenant->contender.signs;
    *signs = (struct gs_signs){0};
    if (now >= tenant->open_at)
        open_files(tenant, now);
    if (tenant->activity < 0)
        return;
    if (tenant->history.slots && now >= tenant->check_lock_at)
        check_a_lock(tenant);
    /* A new slot shows in the header first, and is read at the next tick. */
    size_t wanted = sizeof file.header + tenant->history.slots * sizeof *file.slots;
    ssize_t length = pread(tenant->activity, &file, wanted, 0);
    tenant->damaged =
        !gs_read_signs(&tenant->history, &file, length < 0 ? 0 : (size_t)length, now, signs);
    tenant->launches += signs->launches;
}

void gs_tenant_write(struct gs_tenant *tenant, uint32_t queue_target_us, uint64_t now)
{
    enum gs_gate_mode mode = tenant->contender.mode;
    uint32_t target = (uint32_t)(queue_target_us * tenant->contender.queue_scale);
    bool changed = mode != tenant->written.mode || target != tenant->written.queue_target_us;
    uint64_t beat = mode == GS_GATE_CLOSED ? CLOSED_BEAT_NS : OPEN_BEAT_NS;
    bool beat_due = mode != GS_GATE_UNWATCHED && now - tenant->written.heartbeat_ns >= beat;
    if (tenant->gate < 0 || !(changed || beat_due))
        return;
    struct gs_gate gate = {.mode = mode,
                           .version = GS_GATE_VERSION,
                           .heartbeat_ns = now,
                           .queue_target_us = target};
    if (pwrite(tenant->gate, &gate, sizeof gate, 0) != (ssize_t)sizeof gate) {
        replace(&tenant->gate, -1);
        return;
    }
    tenant->written = gate;
}

const char *gs_tenant_control(const struct gs_tenant *tenant)
{
    const struct gs_signs *signs = &tenant->contender.signs;
    if (tenant->damaged)
        return "damaged";
    if (!signs->contexts)
        return "absent";
    return signs->uncontrolled || tenant->gate < 0 ? "uncontrolled" : "controlled";
}

struct gs_tenant *gs_tenant_new(const struct gs_order *order)
{
    struct gs_tenant *tenant = calloc(1, sizeof *tenant);
    if (!tenant)
        return NULL;
    tenant->order = *order;
    tenant->contender.terms = order->terms;
    memcpy(tenant->history.uuid, order->uuid, sizeof order->uuid);
    tenant->activity = tenant->gate = -1;
    return tenant;
}

void gs_tenant_free(struct gs_tenant *tenant)
{
    tenant->contender.mode = GS_GATE_UNWATCHED;
    gs_tenant_write(tenant, 0, gs_now_ns());
    replace(&tenant->activity, -1);
    replace(&tenant->gate, -1);
    free(tenant);
}
