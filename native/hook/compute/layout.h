/* The two files through which a container's hooks and its node's arbiter speak.
 *
 * This header is the only definition of both formats. Numbers are little-endian. A running pod
 * keeps the hook it started with, so a change that an older reader or writer would get wrong needs
 * a new version, and the arbiter must go on serving the old ones.
 */
#pragma once

#include <stdint.h>

/* `activity` lies beside the account. The hooks make it, as they do the account, and they and the
 * GPU write it. The arbiter only reads it, and trusts nothing in it. */
#define GS_ACTIVITY_NAME "activity"
#define GS_ACTIVITY_MAGIC "GPUSHACT"
#define GS_ACTIVITY_VERSION 1
#define GS_ACTIVITY_SLOTS 255
#define GS_LANES 26

/* One stream's progress. A mark is a command in the stream that stores a number in `completed`.
 * The number counts the watched launches before it. The stream is busy while the two differ. */
struct gs_lane {
    uint32_t submitted; /* the number of the last mark that was queued */
    uint32_t completed;
};

enum gs_slot_state {
    GS_SLOT_UNUSED,       /* being set up, or its context is gone */
    GS_SLOT_CONTROLLED,   /* the trial mark arrived */
    GS_SLOT_UNCONTROLLED, /* marks do not work here, so launches pass */
};

/* One process on one GPU. It counts for as long as its first byte is write-locked (F_OFD_SETLK).
 * A new owner clears it, and stores `state` last. Counters wrap. */
struct gs_activity_slot {
    uint8_t uuid[16];
    uint32_t state;
    uint32_t launches;
    uint32_t waiting; /* threads at the closed gate */
    uint32_t polls;   /* their looks at it, which a stopped process no longer takes */
    uint32_t unused[4];
    struct gs_lane lanes[GS_LANES];
};

struct gs_activity_header {
    char magic[8];
    uint32_t version;
    uint32_t slots_used; /* no slot from this one on has had an owner; low ones are taken first */
    uint32_t unused[60];
};

struct gs_activity_file {
    struct gs_activity_header header;
    struct gs_activity_slot slots[GS_ACTIVITY_SLOTS];
};

_Static_assert(sizeof(struct gs_activity_file) == 65536, "whole pages, on any processor");

/* `gate` lies beside the limits. It is made as GS_GATE_FILE_SIZE zeros, the hooks map it read-only,
 * and the arbiter writes it in place. One gate serves the container, since one with several GPUs
 * is never held. */
#define GS_GATE_NAME "gate"
#define GS_GATE_VERSION 1
#define GS_GATE_FILE_SIZE 4096
/* A gate whose heartbeat is older counts as unwatched. One that holds nobody back lasts longer, so
 * that an idle node's arbiter need seldom write. */
#define GS_HEARTBEAT_LIFE_NS UINT64_C(50000000)
#define GS_OPEN_HEARTBEAT_LIFE_NS UINT64_C(3000000000)

enum gs_gate_mode {
    GS_GATE_UNWATCHED, /* count and pass */
    GS_GATE_UNBOUNDED, /* mark, and never wait */
    GS_GATE_OPEN,      /* mark, and keep the queue short */
    GS_GATE_CLOSED,
};

struct gs_gate {
    uint32_t mode;
    uint32_t version;      /* 0 until an arbiter has written */
    uint64_t heartbeat_ns; /* CLOCK_MONOTONIC */
    uint32_t queue_target_us;
    uint32_t unused[3];
};
