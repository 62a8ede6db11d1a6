/* The shadow: one allocation of device memory as long as the CPU's address space, whose storage is that address space.
 * With it, a program keeps its data in ordinary memory while a library sees only device pointers. */
#include "driver.h"

#define RANGES (64 * 128)

/* Range zero is this process's shadow, and the others are for mappings. Each has bit 54 set and bit 55 clear, so that
 * even a CPU that ignores the top byte of an address faults on it. */
static CUdeviceptr range(CUdeviceptr n) { return 1ull << 54 | n % 64 << 48 | n / 64 << 56; }

CUdeviceptr unused_shadow_range(void) {
    for (unsigned n = 1; n < RANGES; n++)
        if (!region_at(range(n))) return range(n);
    return 0;
}

static CUresult relocate(CUdeviceptr *address) {
    TRY(cuInit(0));
    ENTER();
    /* The shadow goes when its context is reset, and returns when it is next needed. */
    if (!region_at(range(0))) add_region(SHADOW, retain_primary(0), range(0), HOST_LIMIT)->storage = 0;
    if (!in_arena(*address)) *address += range(0);
    return CUDA_SUCCESS;
}

void *standInToShadow(const void *host) {
    CUdeviceptr address = (uintptr_t)host;
    if (address < 4096 || address >= HOST_LIMIT) return (void *)host;
    CUresult result = relocate(&address);
    if (result) {
        const char *name;
        cuGetErrorName(result, &name);
        fprintf(stderr, "stand-in: cannot move a buffer to device memory: %s\n", name);
        abort();
    }
    return (void *)address;
}

void *standInFromShadow(const void *address) {
    CUdeviceptr offset = (uintptr_t)address - range(0);
    return offset < HOST_LIMIT ? (void *)offset : (void *)address;
}
