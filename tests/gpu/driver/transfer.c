/* Moving the bytes of a copy or a fill whose turn has come. */
#include "driver.h"

/* Where bytes are: at an address of this process, or of the one whose memory `file` opens. */
struct place {
    uintptr_t address;
    int file;
};

static struct place local(const void *address) { return (struct place){(uintptr_t)address, -1}; }
static struct place after(struct place place, size_t bytes) { return place.address += bytes, place; }

static bool locate(const struct side *side, struct place *place) {
    if (side->kind == PAGEABLE) return *place = local((void *)side->address), true;
    const struct region *region = region_with_id(side->id, side->address);
    if (!region || is_stale(region)) return false;
    *place = (struct place){region->storage + (side->address - region->base), remote_memory(region)};
    return true;
}

static bool move(struct place to, struct place from, size_t bytes) {
    /* The driver's lock guards the buffer, which carries bytes between two other processes. */
    static char relay[1 << 16];
    if (to.file < 0 && from.file < 0) return memmove((void *)to.address, (void *)from.address, bytes), true;
    for (ssize_t moved; bytes > 0; bytes -= moved, to = after(to, moved), from = after(from, moved)) {
        if (to.file < 0) moved = pread(from.file, (void *)to.address, bytes, from.address);
        else if (from.file < 0) moved = pwrite(to.file, (void *)from.address, bytes, to.address);
        else {
            moved = bytes < sizeof relay ? bytes : sizeof relay;
            if (!move(local(relay), from, moved) || !move(to, local(relay), moved)) return false;
        }
        if (moved <= 0) return false;
    }
    return true;
}

bool run_transfer(const struct transfer *transfer) {
    const struct side *to = &transfer->to, *from = &transfer->from;
    struct place target, source;
    if (!locate(to, &target) || !locate(from, &source)) return false;
    for (size_t z = 0; z < transfer->depth; z++)
        for (size_t y = 0; y < transfer->height; y++)
            if (!move(after(target, z * to->slice + y * to->pitch), after(source, z * from->slice + y * from->pitch),
                      transfer->width))
                return false;
    return true;
}

bool run_fill(const struct side *to, uint32_t pattern, size_t bytes) {
    uint32_t block[1024];
    for (size_t i = 0; i < sizeof block / sizeof *block; i++) block[i] = pattern;
    struct place target;
    if (!locate(to, &target)) return false;
    for (size_t done = 0; done < bytes; done += sizeof block)
        if (!move(after(target, done), local(block), bytes - done < sizeof block ? bytes - done : sizeof block))
            return false;
    return true;
}
