/* Buffers in the memory that the program's argument chooses:
 *
 *   host, device, managed   All buffers are in that memory.
 *   odd                     Odd ranks use device memory. Even ranks use host memory and never initialise the driver.
 *   mixed                   The kind changes with the rank and with each buffer, and may be pinned or from a pool too.
 *
 * Each buffer lies between guard bytes and has a twin in host memory. A program puts into the twin what the buffer
 * should come to hold, and VERIFY compares the two, so a byte that is written outside the data is noticed as well.
 */
#ifndef BUFFERS_H
#define BUFFERS_H
#include "counters.h"
#include <cuda.h>

#define CUDA(call) CHECK((call) == CUDA_SUCCESS)
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
#define WORLD MPI_COMM_WORLD

enum { GUARD = 64, MIB = 1 << 20 };
typedef enum { HOST, PINNED, DEVICE, MANAGED, POOL } Kind;

/* Where a program allocates and copies. */
typedef struct {
    CUcontext context;
    CUstream stream;
} Place;

typedef struct {
    char *at, *twin;
    size_t bytes;
    Kind kind;
    Place place;
} Buffer;

static int rank, size, next, previous;
static const char *memory;
static Place home;
/* The context that the program has made current in this thread. The library must leave it so. */
static _Thread_local CUcontext current;

static inline Place place_in(CUcontext context)
{
    Place place = {context};
    CUDA(cuCtxPushCurrent(context));
    CUDA(cuStreamCreate(&place.stream, CU_STREAM_NON_BLOCKING));
    CUDA(cuCtxPopCurrent(&context));
    return place;
}

static inline Place primary_place(int ordinal)
{
    CUdevice device;
    CUcontext context;
    CUDA(cuInit(0));
    CUDA(cuDeviceGet(&device, ordinal));
    CUDA(cuDevicePrimaryCtxRetain(&context, device));
    return place_in(context);
}

static inline void make_current(CUcontext context)
{
    CUDA(cuCtxSetCurrent(current = context));
}

static inline void enter(Place place)
{
    CUcontext found;
    CUDA(cuCtxGetCurrent(&found));
    CHECK(found == current);
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    CUDA(cuThreadExchangeStreamCaptureMode(&mode));
    CHECK(mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
    CUDA(cuCtxPushCurrent(place.context));
}

/* A program's own work on the device must have finished before it calls MPI. */
static inline void leave(Place place)
{
    CUDA(cuStreamSynchronize(place.stream));
    CUDA(cuCtxPopCurrent(&place.context));
}

static inline void start(int argc, char **argv)
{
    int provided;
    CHECK(argc == 2);
    memory = argv[1];
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    if (!strcmp(memory, "odd"))
        memory = rank % 2 ? "device" : "host";
    if (strcmp(memory, "host")) {
        home = primary_place(0);
        make_current(home.context);
    }
}

static inline int finish(void)
{
    int code = MPI_Finalize();
    check_manners();
    return code;
}

static inline Kind chosen_kind(void)
{
    static const Kind MIXED[] = {DEVICE, HOST, DEVICE, DEVICE, MANAGED, PINNED, POOL};
    static _Atomic int made;
    if (!strcmp(memory, "mixed"))
        return MIXED[(rank + made++) % LENGTH(MIXED)];
    if (!strcmp(memory, "host"))
        return HOST;
    CHECK(!strcmp(memory, "device") || !strcmp(memory, "managed"));
    return strcmp(memory, "device") ? MANAGED : DEVICE;
}

/* The word at `index` of the data that a `seed` stands for. */
static inline unsigned word(int seed, size_t index)
{
    return ((unsigned)index + 1) * 0x9e3779b1u + ((unsigned)seed + 1) * 0x85ebca6bu;
}

/* Writes the first bytes of that data to host memory. */
static inline void pattern(void *to, size_t bytes, int seed)
{
    unsigned last = word(seed, bytes / 4);
    for (size_t index = 0; index < bytes / 4; index++)
        memcpy((char *)to + 4 * index, &(unsigned){word(seed, index)}, 4);
    memcpy((char *)to + bytes / 4 * 4, &last, bytes % 4);
}

/* Copies to or from a buffer's memory. */
static inline void copy(Buffer buffer, void *to, const void *from, size_t bytes)
{
    if (buffer.kind <= PINNED) {
        memcpy(to, from, bytes);
        return;
    }
    enter(buffer.place);
    CUDA(cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, bytes, buffer.place.stream));
    leave(buffer.place);
}

/* Gives a buffer the contents of its twin. */
static inline void store(Buffer buffer)
{
    copy(buffer, buffer.at - GUARD, buffer.twin - GUARD, buffer.bytes + 2 * GUARD);
}

/* Gives both the data of a seed. */
static inline void fill(Buffer buffer, int seed)
{
    pattern(buffer.twin - GUARD, GUARD, seed + 1000000);
    pattern(buffer.twin, buffer.bytes, seed);
    pattern(buffer.twin + buffer.bytes, GUARD, seed + 2000000);
    store(buffer);
}

static inline Buffer make_in(Place place, Kind kind, size_t bytes, int seed)
{
    size_t all = bytes + 2 * GUARD;
    CUdeviceptr address = 0;
    void *pinned;
    if (kind == HOST) {
        address = (CUdeviceptr)malloc(all);
    } else {
        enter(place);
        /* Pinning may be refused, and the buffer is then in ordinary memory. */
        if (kind == PINNED && cuMemHostAlloc(&pinned, all, 0) == CUDA_SUCCESS)
            address = (CUdeviceptr)pinned;
        else if (kind == PINNED)
            kind = HOST, address = (CUdeviceptr)malloc(all);
        else if (kind == MANAGED)
            CUDA(cuMemAllocManaged(&address, all, CU_MEM_ATTACH_GLOBAL));
        else
            CUDA(kind == POOL ? cuMemAllocAsync(&address, all, place.stream) : cuMemAlloc(&address, all));
        leave(place);
    }
    Buffer buffer = {(char *)address + GUARD, (char *)malloc(all) + GUARD, bytes, kind, place};
    fill(buffer, seed);
    return buffer;
}

static inline Buffer make(size_t bytes, int seed)
{
    return make_in(home, chosen_kind(), bytes, seed);
}

static inline void release(Buffer buffer)
{
    char *all = buffer.at - GUARD;
    free(buffer.twin - GUARD);
    if (buffer.kind == HOST) {
        free(all);
        return;
    }
    enter(buffer.place);
    if (buffer.kind == PINNED)
        CUDA(cuMemFreeHost(all));
    else
        CUDA(buffer.kind == POOL ? cuMemFreeAsync((CUdeviceptr)all, buffer.place.stream) : cuMemFree((CUdeviceptr)all));
    leave(buffer.place);
}

/* What a loop over cases is at, for the message of a failure. */
static _Thread_local char the_case[200];
#define CASE(...) snprintf(the_case, sizeof the_case, __VA_ARGS__)

static inline void verify(Buffer buffer, const char *file, int line)
{
    size_t all = buffer.bytes + 2 * GUARD;
    char *found = malloc(all);
    copy(buffer, found, buffer.at - GUARD, all);
    if (memcmp(found, buffer.twin - GUARD, all)) {
        long at = -GUARD;
        while (found[GUARD + at] == buffer.twin[at])
            at++;
        fprintf(stderr, "%s:%d: rank %d: byte %ld of %zu in memory of kind %d is wrong. %s\n", file, line, rank, at,
                buffer.bytes, buffer.kind, the_case);
        exit(1);
    }
    free(found);
}

#define VERIFY(buffer) verify(buffer, __FILE__, __LINE__)
/* Verifies a buffer for the last time. */
#define RETIRE(buffer) (VERIFY(buffer), release(buffer))

static inline int count_of(const MPI_Status *status, MPI_Datatype type)
{
    int count;
    MPI_Get_count(status, type, &count);
    return count;
}

/* Sends `out`, which holds the data of the seed `round + rank`, to the next rank, and checks what comes into `in`. */
static inline void pass_on(Buffer out, Buffer in, int round)
{
    MPI_Sendrecv(out.at, out.bytes, MPI_BYTE, next, round, in.at, in.bytes, MPI_BYTE, previous, round, WORLD,
                 MPI_STATUS_IGNORE);
    pattern(in.twin, in.bytes, round + previous);
    VERIFY(in);
}

#endif
