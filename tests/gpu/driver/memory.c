/* Allocating and freeing device and managed memory. */
#include "driver.h"

static CUresult allocate_at(CUdeviceptr *address, enum kind kind, CUcontext context, size_t bytes) {
    REQUIRE(address, INVALID_VALUE);
    struct region *region;
    TRY(allocate(kind, context, bytes, &region));
    *address = region->base;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    ENTER_CONTEXT();
    return allocate_at(address, DEVICE, context, bytes);
}

CUresult cuMemAllocPitch(CUdeviceptr *address, size_t *pitch, size_t width, size_t height, unsigned element) {
    ENTER_CONTEXT();
    REQUIRE(pitch && (element == 4 || element == 8 || element == 16), INVALID_VALUE);
    REQUIRE(width <= MOST_PITCH && height <= UINT32_MAX, OUT_OF_MEMORY);
    *pitch = round_up(width, ALIGNMENT);
    return allocate_at(address, DEVICE, context, *pitch * height);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned flags) {
    ENTER_CONTEXT();
    REQUIRE(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST, INVALID_VALUE);
    return allocate_at(address, MANAGED, context, bytes);
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream handle) {
    ENTER_CONTEXT();
    struct stream *stream;
    TRY(use_stream(context, handle, &stream));
    if (address && bytes == 0) return *address = 0, CUDA_SUCCESS;
    return allocate_at(address, POOLED, context, bytes);
}

static CUresult allocation_at(CUdeviceptr address, struct region **found) {
    struct region *region = *found = region_at(address);
    REQUIRE(region && region->base == address, INVALID_VALUE);
    REQUIRE(region->kind == DEVICE || region->kind == POOLED || region->kind == MANAGED, INVALID_VALUE);
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    ENTER_CONTEXT();
    if (!address) return CUDA_SUCCESS;
    struct region *region;
    TRY(allocation_at(address, &region));
    retire_region(region);
    return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle) {
    ENTER_CONTEXT();
    struct stream *stream;
    TRY(use_stream(context, handle, &stream));
    if (!address) return CUDA_SUCCESS;
    struct region *region;
    TRY(allocation_at(address, &region));
    REQUIRE(region->kind != MANAGED, NOT_SUPPORTED);
    region->freeing = true;
    enqueue(stream, (struct work){FREE, .transfer.to = {address, .id = region->id}});
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *available, size_t *total) {
    ENTER_CONTEXT();
    if (available) *available = DEVICE_BYTES - bytes_in_use(context->device);
    if (total) *total = DEVICE_BYTES;
    return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *bytes, CUdeviceptr address) {
    ENTER_CONTEXT();
    const struct region *region = region_at(address);
    REQUIRE(region, NOT_FOUND);
    if (base) *base = region->base;
    if (bytes) *bytes = region->size;
    return CUDA_SUCCESS;
}
