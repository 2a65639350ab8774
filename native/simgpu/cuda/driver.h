/* What the parts of the simulated libcuda share. All of it is guarded by one lock per process. */
#pragma once

#include <pthread.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "checks.h"
#include "state.h"

/* Declares every version of every call under its real name, and exports just those. */
#define __CUDA_API_VERSION_INTERNAL
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#define VALID(condition) REQUIRE(condition, CUDA_ERROR_INVALID_VALUE)

/* Holds the lock until the function returns, and fails before cuInit. */
#define ENTER()                                                                                    \
    __attribute__((cleanup(driver_leave))) CUresult entered_ = driver_enter();                     \
    TRY(entered_)
#define ENTER_CONTEXT(name)                                                                        \
    ENTER();                                                                                       \
    CUcontext name;                                                                                \
    TRY(context_or_current(NULL, &name))

enum { ON_HOST = -1 }; /* in place of a GPU: nothing is charged */
#define TOO_LARGE (1ull << 44)

static inline uint64_t round_up(uint64_t n, uint64_t step) { return (n + step - 1) / step * step; }
static inline uint64_t larger(uint64_t a, uint64_t b) { return a > b ? a : b; }
static inline uint64_t smaller(uint64_t a, uint64_t b) { return a < b ? a : b; }

/* process.c. A "gpu" is an index on the machine; a CUdevice is this process's number for one. */
CUresult driver_enter(void);
void driver_leave(CUresult *entered);
/* Lets go of the lock until a signal, or for so long. UINT64_MAX is for ever. */
void driver_wait(pthread_cond_t *condition, uint64_t nanoseconds);
extern int own_holder, device_count;
CUresult gpu_of(CUdevice device, int *gpu);
CUresult gpu_at(const CUmemLocation *location, int *gpu);
CUdevice device_of(int gpu);
CUresult charge(int gpu, uint64_t bytes);
void refund(int gpu, uint64_t bytes);

/* objects.c. Every handle points to a struct that starts with an object. */
enum kind {
    /* First those that a context can own, in the order in which it destroys them. */
    CAPTURE,
    STREAM,
    EVENT,
    MODULE,
    ARRAY,
    MIPMAP,
    DEVICE_MEMORY,
    HOST_MEMORY,
    REGISTERED_MEMORY,
    IMPORTED_MEMORY,
    CONTEXT,
    LIBRARY,
    POOL,
    POOL_MEMORY,
    PENDING_FREE,
    GRAPH,
    GRAPH_EXEC,
    GRAPH_MEMORY,
    PHYSICAL_MEMORY,
    MAPPING,
    RESERVATION,
    GRAPH_NODE,
    GREEN_CONTEXT,
    ARRAY_MAPPING,
    KIND_COUNT
};

struct object {
    enum kind kind;
    CUcontext owner;
    void (*finish)(void *object);
    struct object *previous, *next;
};

extern struct object *objects[KIND_COUNT];
/* The body may destroy the current object, but no other of its kind. */
#define FOR_EACH(type, name, kind)                                                                 \
    for (type *name = (type *)objects[kind], *following_;                                          \
         name && (following_ = (type *)((struct object *)name)->next, true); name = following_)

void *object_create(size_t size, enum kind kind, CUcontext owner, void (*finish)(void *));
bool object_is(const void *handle, enum kind kind);
void object_destroy(void *object);
void objects_destroy_owned(CUcontext owner);

/* addresses.c. An object that occupies addresses starts with a range. */
struct range {
    struct object object;
    CUdeviceptr base;
    uint64_t size;
    int gpu;
    void *contents; /* made at the first copy */
};

CUdeviceptr addresses_take(uint64_t size, uint64_t alignment);
void addresses_return(CUdeviceptr base, uint64_t size, uint64_t alignment);
void range_insert(struct range *range, CUdeviceptr base, uint64_t size, int gpu);
void range_remove(struct range *range);
void range_take(struct range *range, uint64_t size, int gpu); /* at new addresses */
void range_return(void *range);
struct range *range_overlapping(CUdeviceptr base, uint64_t size);
void *range_starting_at(CUdeviceptr base, enum kind kind);
void *map_host_memory(uint64_t size);

/* context.c */
struct CUctx_st {
    struct object object;
    int gpu;
    bool active, primary;
    unsigned flags, retained;
    unsigned long long id;
    size_t limits[CU_LIMIT_MAX];
    uint64_t limit_bytes; /* for stacks and heaps beyond their defaults */
    uint64_t own_bytes;
    uint64_t small_bytes, small_charged; /* allocations that share pages */
};

CUresult context_or_current(CUcontext handle, CUcontext *context);

/* host.c */
CUresult contents_at(CUdeviceptr address, size_t size, char **contents);

/* launch.c */
CUfunction kernel_named(const char *name, CUmodule module);

/* memory.c */
CUresult memory_free(CUdeviceptr address, bool in_stream_order);

/* stream.c. *capture is the capture that the stream is part of, or NULL. */
struct capture;
CUresult stream_use(CUstream handle, CUcontext *context, struct capture **capture);
CUgraph capture_graph(struct capture *capture);
CUresult captures_allow_unsafe_call(void);
CUresult captures_allow_synchronising(CUcontext context);
static inline CUstream per_thread(CUstream stream) {
    return stream ? stream : CU_STREAM_PER_THREAD;
}

/* pool.c */
void pool_free(struct range *memory, bool in_stream_order);
/* A point in a stream's work. Frees up to it are behind whichever stream waits for it. */
struct moment {
    CUstream stream;
    uint64_t frees;
};
struct moment pools_moment(CUstream stream);
void pools_follow(CUstream stream, struct moment moment);
void pools_synchronised(void);
void pools_release_unused(int gpu);

/* graph.c */
CUgraph graph_create(void);
CUresult graph_add_allocation(CUgraph graph, int gpu, uint64_t size, CUdeviceptr *address);
CUresult graph_add_free(CUgraph graph, CUdeviceptr address);
CUresult graph_memory_free(struct range *memory);

/* virtual.c. A sparse or deferred array keeps the memory that is mapped into it. */
void physical_unmap_array(const void *array);

/* module.c */
CUresult libraries_load_into(CUcontext context);
