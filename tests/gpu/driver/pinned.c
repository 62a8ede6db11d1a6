/* Pinned host memory, allocated or registered. With unified addresses, it counts as pinned in every context. */
#include <sys/mman.h>

#include "driver.h"

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
    ENTER_CONTEXT();
    REQUIRE(address && flags < 2 * CU_MEMHOSTALLOC_WRITECOMBINED, INVALID_VALUE);
    if (settings.refuse_pin) return CUDA_ERROR_OUT_OF_MEMORY;
    if (bytes == 0) return *address = NULL, CUDA_SUCCESS;
    struct region *region;
    TRY(allocate(PINNED, context, bytes, &region));
    *address = (void *)region->base;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost(void **address, size_t bytes) { return cuMemHostAlloc(address, bytes, 0); }

CUresult cuMemFreeHost(void *address) {
    ENTER_CONTEXT();
    if (!address) return CUDA_SUCCESS;
    struct region *region = region_at((uintptr_t)address);
    REQUIRE(region && region->kind == PINNED && region->base == (uintptr_t)address, INVALID_VALUE);
    retire_region(region);
    return CUDA_SUCCESS;
}

static bool is_mapped(uintptr_t base, size_t bytes) {
    size_t lead = base % getpagesize();
    return msync((void *)(base - lead), lead + bytes, MS_ASYNC) == 0;
}

CUresult cuMemHostRegister(void *address, size_t bytes, unsigned flags) {
    ENTER_CONTEXT();
    uintptr_t base = (uintptr_t)address;
    REQUIRE(flags < 2 * CU_MEMHOSTREGISTER_READ_ONLY, INVALID_VALUE);
    REQUIRE(bytes > 0 && bytes < HOST_LIMIT && !in_arena(base) && is_mapped(base, bytes), INVALID_VALUE);
    REQUIRE(!region_overlapping(base, bytes), HOST_MEMORY_ALREADY_REGISTERED);
    if (settings.refuse_pin) return CUDA_ERROR_OUT_OF_MEMORY;
    add_region(REGISTERED, context, base, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *address) {
    ENTER_CONTEXT();
    struct region *region = region_at((uintptr_t)address);
    REQUIRE(region, HOST_MEMORY_NOT_REGISTERED);
    REQUIRE(region->kind == REGISTERED && region->base == (uintptr_t)address, INVALID_VALUE);
    retire_region(region);
    return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *pointer, void *address, unsigned flags) {
    ENTER_CONTEXT();
    const struct region *region = region_at((uintptr_t)address);
    REQUIRE(pointer && flags == 0 && region && cpu_can_touch(region->kind), INVALID_VALUE);
    *pointer = (uintptr_t)address;
    return CUDA_SUCCESS;
}
