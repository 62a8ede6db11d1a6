/* What the files of the stand-in driver share.
 *
 * One lock guards everything, and each call of the interface holds it from ENTER until it returns. The driver has no
 * thread: queued work runs inside the call that waits for it or polls it. */
#ifndef STAND_IN_DRIVER_H
#define STAND_IN_DRIVER_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cuda.h"
#include "stand-in.h"

#define MOST_DEVICES 16
#define DEVICE_BYTES (16ull << 30)
#define MOST_PITCH 0x7fffffff
#define ALIGNMENT 512
/* A query reports unfinished work this many times before it lets the work run. */
#define QUERIES_REFUSED 3
/* No address that the CPU can map is this high. */
#define HOST_LIMIT (1ull << 48)

typedef unsigned long long Id;

static inline size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

/* entry.c */

struct settings {
    int devices;
    bool refuse_export, refuse_open, refuse_pin;
};
extern struct settings settings;
/* The process that called cuInit, or zero. */
extern _Atomic pid_t initialised_by;

CUresult enter(void);
void leave(const CUresult *entered);
CUresult fail(CUresult result, const char *function, const char *unmet);
/* Resizes a block of the driver's own, and aborts if it cannot. */
void *resize(void *block, size_t bytes);
#define NEW(type, ...) ((type *)memcpy(resize(NULL, sizeof(type)), &(type){__VA_ARGS__}, sizeof(type)))

/* Every failure starts at a REQUIRE, which counts it, and TRY hands it on. */
#define REQUIRE(condition, error)                                                                                      \
    do {                                                                                                               \
        if (!(condition)) return fail(CUDA_ERROR_##error, __func__, #condition);                                       \
    } while (0)
#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        CUresult tried = (call);                                                                                       \
        if (tried) return tried;                                                                                       \
    } while (0)
#define ENTER()                                                                                                        \
    __attribute__((cleanup(leave))) const CUresult entered = enter();                                                  \
    TRY(entered)
/* Enters, and declares `context` as the thread's current context, which must be usable. */
#define ENTER_CONTEXT()                                                                                                \
    ENTER();                                                                                                           \
    CUcontext context;                                                                                                 \
    TRY(current_context(&context))

/* counters.c */

#define COUNTERS(X)                                                                                                    \
    X(copies)                                                                                                          \
    X(strided_copies)                                                                                                  \
    X(pinned_bytes) X(pageable_bytes) X(device_bytes) X(ipc_bytes) X(ipc_opens) X(ipc_closes) X(most_copies_pending)   \
        X(device_waits) X(default_stream_uses) X(queries) X(pinned_now) X(errors)
#define COUNTER_FIELD(name) _Atomic unsigned long long name;
struct counters {
    COUNTERS(COUNTER_FIELD)
    _Atomic unsigned long long copies_pending;
};
extern struct counters counters;

/* devices.c */

CUresult check_device(CUdevice device);

/* contexts.c */

struct CUctx_st {
    /* The id is zero while the context is not alive. */
    Id id;
    CUdevice device;
    unsigned flags, retains;
    /* Queued work has touched memory that was gone. As on a GPU, the context is then of no more use. */
    bool faulted;
};

CUresult current_context(CUcontext *context);
CUresult check_health(CUcontext context);
CUcontext retain_primary(CUdevice device);

/* handles.c: the handles of streams and events, which are never reused. */

enum handle_type { STREAM_HANDLE, EVENT_HANDLE };
void *new_handle(enum handle_type type, CUcontext context, void *object);
/* The object, or NULL if the handle is stale or was never one of that type. */
void *object_of(enum handle_type type, const void *handle);
void drop_handle(const void *handle);
/* Drops the context's handles of one type, and frees their objects. */
void free_objects(enum handle_type type, CUcontext context);

/* regions.c: every range of addresses that the driver knows. */

enum kind { PAGEABLE, REGISTERED, PINNED, MANAGED, DEVICE, POOLED, MAPPING, SHADOW };

struct region {
    CUdeviceptr base;
    size_t size;
    enum kind kind;
    Id id;
    /* Memory from cuMemAllocAsync has no context. */
    CUcontext context;
    CUdevice device;
    /* Where the first byte really is: in this process, or in another if `import` has a descriptor of its memory. */
    uintptr_t storage;
    bool sync_memops;
    /* cuMemFreeAsync has been called, and its turn has not come. */
    bool freeing;
    /* The region's place in the table of exports, or zero. */
    unsigned export_slot;
    struct import *import;
};

static inline bool on_device(enum kind kind) { return kind >= MANAGED; }
static inline bool cpu_can_touch(enum kind kind) { return kind <= MANAGED; }

struct region *add_region(enum kind kind, CUcontext context, CUdeviceptr base, size_t size);
struct region *region_overlapping(CUdeviceptr base, size_t size);
/* The region around an address, as the program sees it: one that it has freed is not there. */
struct region *region_at(CUdeviceptr address);
/* The region that had this id and address, if it still exists. */
struct region *region_with_id(Id id, CUdeviceptr address);
/* The regions from the highest address down. The result is NULL past the last. */
struct region *nth_region(size_t n);
/* Removes a region at once. */
void release_region(struct region *region);
/* Removes a region after running the queued work that uses it. */
void retire_region(struct region *region);
void retire_regions(CUcontext context);

/* arena.c: the addresses and the storage of allocations. */

CUresult allocate(enum kind kind, CUcontext context, size_t size, struct region **region);
void return_to_arena(const struct region *region);
bool in_arena(CUdeviceptr address);
size_t bytes_in_use(CUdevice device);
/* The descriptor of the file that holds the region's bytes, and their offset in it. */
int storage_file(const struct region *region, uint64_t *offset);

/* shadow.c */

/* An unused range as long as the shadow, for a mapping of another process's shadow. It is zero if none is left. */
CUdeviceptr unused_shadow_range(void);

/* ipc.c */

void withdraw_export(const struct region *region);
void close_import(const struct region *region);
/* Whether the region is a mapping whose exporter has freed the memory. */
bool is_stale(const struct region *region);
/* The descriptor through which the region's storage is reached, or -1 if it is in this process. */
int remote_memory(const struct region *region);

/* transfer.c: moving the bytes. */

struct side {
    CUdeviceptr address;
    size_t pitch, slice;
    enum kind kind;
    /* The id of the region, or zero for pageable memory. */
    Id id;
};

struct transfer {
    struct side to, from;
    size_t width, height, depth;
};

/* Each returns false if the memory is gone. */
bool run_transfer(const struct transfer *transfer);
bool run_fill(const struct side *to, uint32_t pattern, size_t bytes);

/* queue.c: when work runs. */

/* A moment in a stream. It is reached when the stream's work up to that ticket has run. */
struct point {
    Id stream, ticket;
};

struct work {
    enum { COPY, FILL, FREE, CALL, RECORD, WAIT } type;
    struct transfer transfer;
    /* The copy of a pageable source, which the work owns. */
    void *staged;
    uint32_t pattern;
    CUhostFn function;
    void *data;
    CUevent event;
    struct point awaited;
    /* Tickets rise in the order of the calls, over all streams. */
    Id ticket;
    struct work *next;
};

enum stream_type { NON_BLOCKING, BLOCKING, LEGACY };

struct stream {
    Id id;
    CUcontext context;
    enum stream_type type;
    /* The thread whose per-thread default stream this is, or zero. */
    pid_t thread;
    CUstream handle;
    /* A destroyed stream stays until its work has run. */
    bool destroyed;
    struct work *first, *last;
    /* How often the work up to `queried` has been reported as unfinished. */
    unsigned queries;
    struct point queried;
    struct stream *next;
};
extern struct stream *streams;

struct point enqueue(struct stream *stream, struct work work);
/* The point after all that has been queued so far. */
struct point end_of(const struct stream *stream);
bool is_reached(struct point point);
void run_to(struct point point);
void finish_context(CUcontext context);
void finish_uses(Id region);

/* streams.c */

/* Finds the stream that a call in this context names, and counts the use of a default or blocking one. */
CUresult use_stream(CUcontext context, CUstream handle, struct stream **stream);
void destroy_streams(CUcontext context);

/* events.c */

void stamp_event(CUevent handle, Id ticket);

#endif
