/* The table of every range of addresses that the driver knows, sorted from the highest down. No two overlap. */
#include "driver.h"

static struct region **regions;
static size_t count, room;
static Id last_id;

/* The index of the highest region that starts at or below the address. */
static size_t index_of(CUdeviceptr address) {
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (regions[middle]->base > address) low = middle + 1;
        else high = middle;
    }
    return low;
}

static bool is_pinned(enum kind kind) { return kind == PINNED || kind == REGISTERED; }

struct region *add_region(enum kind kind, CUcontext context, CUdeviceptr base, size_t size) {
    if (count == room) regions = resize(regions, (room = 2 * room + 64) * sizeof *regions);
    size_t index = index_of(base);
    memmove(regions + index + 1, regions + index, (count++ - index) * sizeof *regions);
    if (is_pinned(kind)) counters.pinned_now += size;
    return regions[index] = NEW(struct region, .base = base, .size = size, .kind = kind, .id = ++last_id,
                                .context = kind == POOLED ? NULL : context, .device = context->device, .storage = base);
}

struct region *nth_region(size_t n) { return n < count ? regions[n] : NULL; }

struct region *region_overlapping(CUdeviceptr base, size_t size) {
    struct region *region = nth_region(index_of(base + size - 1));
    return region && region->base + region->size > base ? region : NULL;
}

struct region *region_at(CUdeviceptr address) {
    struct region *region = region_overlapping(address, 1);
    return region && !region->freeing ? region : NULL;
}

struct region *region_with_id(Id id, CUdeviceptr address) {
    struct region *region = region_overlapping(address, 1);
    return region && region->id == id ? region : NULL;
}

void release_region(struct region *region) {
    size_t index = index_of(region->base);
    memmove(regions + index, regions + index + 1, (--count - index) * sizeof *regions);
    if (is_pinned(region->kind)) counters.pinned_now -= region->size;
    if (region->export_slot) withdraw_export(region);
    if (region->import) close_import(region);
    if (in_arena(region->base)) return_to_arena(region);
    free(region);
}

void retire_region(struct region *region) {
    Id id = region->id;
    CUdeviceptr base = region->base;
    /* The queued work may itself free the region. */
    finish_uses(id);
    if ((region = region_with_id(id, base))) release_region(region);
}

void retire_regions(CUcontext context) {
    for (size_t n = 0; n < count;) {
        if (regions[n]->context != context) {
            n++;
            continue;
        }
        CUdeviceptr base = regions[n]->base;
        retire_region(regions[n]);
        n = index_of(base);
    }
}
