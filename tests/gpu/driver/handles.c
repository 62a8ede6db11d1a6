/* The handles of streams and events. A handle is a number that is given out once, so a stale one is always noticed. */
#include "driver.h"

/* The numbers below this include those of the default streams. */
#define FIRST 0x100

static struct slot {
    enum handle_type type;
    CUcontext context;
    void *object;
} *slots;
static size_t count, room;

void *new_handle(enum handle_type type, CUcontext context, void *object) {
    if (count == room) slots = resize(slots, (room = 2 * room + 64) * sizeof *slots);
    slots[count] = (struct slot){type, context, object};
    return (void *)(FIRST + count++);
}

void *object_of(enum handle_type type, const void *handle) {
    size_t index = (uintptr_t)handle - FIRST;
    return index < count && slots[index].type == type ? slots[index].object : NULL;
}

void drop_handle(const void *handle) { slots[(uintptr_t)handle - FIRST].object = NULL; }

void free_objects(enum handle_type type, CUcontext context) {
    for (struct slot *slot = slots; slot < slots + count; slot++) {
        if (slot->type != type || slot->context != context) continue;
        free(slot->object);
        slot->object = NULL;
    }
}
