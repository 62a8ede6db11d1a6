/* The addresses and the storage of allocations.
 *
 * Every allocation takes its address from the arena, a range on which the CPU faults. Managed and pinned memory make
 * their part of it accessible. The bytes of device memory are at the same offset in a sparse file, which this process
 * maps elsewhere, and which another process maps when it opens a handle. */
#include <fcntl.h>
#include <sys/mman.h>

#include "driver.h"

#define ARENA_BYTES (MOST_DEVICES * DEVICE_BYTES)
/* Only this much of an allocation is filled with garbage, so that a huge one that is barely used costs no memory. */
#define GARBAGE_BYTES (256u << 20)
#define RESERVATION (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

static CUdeviceptr arena, cursor;
static char *storage;
static int file = -1;
static size_t in_use[MOST_DEVICES];

/* The places that have been freed, with the latest last. */
static struct place {
    CUdeviceptr base;
    size_t span;
    enum kind kind;
} *freed;
static size_t freed_count, freed_room;

static bool in_file(enum kind kind) { return kind == DEVICE || kind == POOLED; }
static size_t unit_of(enum kind kind) { return in_file(kind) ? ALIGNMENT : getpagesize(); }

bool in_arena(CUdeviceptr address) { return arena && address - arena < ARENA_BYTES; }
size_t bytes_in_use(CUdevice device) { return in_use[device]; }

int storage_file(const struct region *region, uint64_t *offset) {
    *offset = region->base - arena;
    return file;
}

static bool reserve_arena(void) {
    if (arena) return true;
    /* As with a real driver, device memory shares no aligned 2 MiB with the host's. */
    const size_t granule = 2 << 20;
    void *range = mmap(NULL, ARENA_BYTES + granule, PROT_NONE, RESERVATION, -1, 0);
    if (range != MAP_FAILED) arena = cursor = round_up((uintptr_t)range, granule);
    return arena;
}

static bool open_storage(void) {
    if (storage) return true;
    if (file < 0) file = memfd_create("stand-in-device", MFD_CLOEXEC);
    if (file < 0 || ftruncate(file, ARENA_BYTES)) return false;
    void *range = mmap(NULL, ARENA_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file, 0);
    if (range == MAP_FAILED) return false;
    madvise(range, ARENA_BYTES, MADV_DONTDUMP);
    storage = range;
    return true;
}

/* The place that an allocation of this kind and span left last, or zero. */
static CUdeviceptr reuse_place(enum kind kind, size_t span) {
    for (size_t i = freed_count; i-- > 0;) {
        struct place place = freed[i];
        if (place.kind != kind || place.span != span) continue;
        memmove(freed + i, freed + i + 1, (--freed_count - i) * sizeof *freed);
        if (!region_overlapping(place.base, span)) return place.base;
    }
    return 0;
}

/* The first gap from the cursor on, or zero. */
static CUdeviceptr next_place(enum kind kind, size_t span) {
    for (CUdeviceptr base = cursor; (base = round_up(base, unit_of(kind))) + span <= arena + ARENA_BYTES;) {
        const struct region *obstacle = region_overlapping(base, span);
        if (!obstacle) return cursor = base + span, base;
        base = obstacle->base + round_up(obstacle->size, unit_of(obstacle->kind));
    }
    return 0;
}

static CUdeviceptr find_place(enum kind kind, size_t span) {
    CUdeviceptr base = reuse_place(kind, span) ?: next_place(kind, span);
    if (base) return base;
    cursor = arena;
    return next_place(kind, span);
}

CUresult allocate(enum kind kind, CUcontext context, size_t size, struct region **allocated) {
    REQUIRE(size > 0, INVALID_VALUE);
    REQUIRE(size <= DEVICE_BYTES && reserve_arena(), OUT_OF_MEMORY);
    size_t span = round_up(size, unit_of(kind));
    if (in_file(kind)) REQUIRE(span <= DEVICE_BYTES - in_use[context->device] && open_storage(), OUT_OF_MEMORY);
    CUdeviceptr base = find_place(kind, span);
    REQUIRE(base, OUT_OF_MEMORY);
    if (cpu_can_touch(kind)) REQUIRE(mprotect((void *)base, span, PROT_READ | PROT_WRITE) == 0, OUT_OF_MEMORY);
    struct region *region = *allocated = add_region(kind, context, base, size);
    if (in_file(kind)) {
        region->storage = (uintptr_t)storage + (base - arena);
        in_use[region->device] += span;
    }
    /* The garbage differs from one allocation to the next, and is never zero. */
    if (kind != MAPPING)
        memset((void *)region->storage, 0xc0 + region->id % 61, size < GARBAGE_BYTES ? size : GARBAGE_BYTES);
    return CUDA_SUCCESS;
}

void return_to_arena(const struct region *region) {
    size_t span = round_up(region->size, unit_of(region->kind));
    if (in_file(region->kind)) {
        fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, region->base - arena, span);
        in_use[region->device] -= span;
    }
    if (cpu_can_touch(region->kind)) mmap((void *)region->base, span, PROT_NONE, RESERVATION | MAP_FIXED, -1, 0);
    if (freed_count == freed_room) freed = resize(freed, (freed_room = 2 * freed_room + 64) * sizeof *freed);
    freed[freed_count++] = (struct place){region->base, span, region->kind};
}
