/* What the driver tells about an address. None of these calls needs a context. */
#include "driver.h"

/* All of this region's attributes are zero. */
static const struct region pageable = {.kind = PAGEABLE};

static CUresult describe(void *value, CUpointer_attribute attribute, const struct region *region, CUdeviceptr address) {
    REQUIRE(value, INVALID_VALUE);
    enum kind kind = region->kind;
    if (kind == PAGEABLE) address = 0;
#define ANSWER(name, type, answer)                                                                                     \
    case CU_POINTER_ATTRIBUTE_##name:                                                                                  \
        memcpy(value, &(type){answer}, sizeof(type));                                                                  \
        return CUDA_SUCCESS
    switch (attribute) {
        ANSWER(CONTEXT, CUcontext, region->context);
        ANSWER(MEMORY_TYPE, unsigned, on_device(kind) ? CU_MEMORYTYPE_DEVICE : address ? CU_MEMORYTYPE_HOST : 0);
        ANSWER(DEVICE_POINTER, CUdeviceptr, address);
        ANSWER(HOST_POINTER, uintptr_t, cpu_can_touch(kind) ? address : 0);
        ANSWER(SYNC_MEMOPS, unsigned, region->sync_memops);
        ANSWER(BUFFER_ID, Id, region->id);
        ANSWER(IS_MANAGED, unsigned, kind == MANAGED);
        ANSWER(DEVICE_ORDINAL, int, region->device);
        ANSWER(IS_LEGACY_CUDA_IPC_CAPABLE, unsigned, kind == DEVICE || kind == SHADOW);
        ANSWER(RANGE_START_ADDR, CUdeviceptr, region->base);
        ANSWER(RANGE_SIZE, size_t, region->size);
    }
    return fail(CUDA_ERROR_INVALID_VALUE, __func__, "an attribute that cuda.h lists");
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    ENTER();
    counters.queries++;
    const struct region *region = region_at(address);
    REQUIRE(region, INVALID_VALUE);
    REQUIRE(attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER || cpu_can_touch(region->kind), INVALID_VALUE);
    return describe(value, attribute, region, address);
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values, CUdeviceptr address) {
    ENTER();
    counters.queries++;
    REQUIRE(count > 0 && attributes && values, INVALID_VALUE);
    const struct region *region = region_at(address) ?: &pageable;
    for (unsigned i = 0; i < count; i++) TRY(describe(values[i], attributes[i], region, address));
    return CUDA_SUCCESS;
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    ENTER();
    struct region *region = region_at(address);
    REQUIRE(value && region && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, INVALID_VALUE);
    region->sync_memops = *(const unsigned char *)value;
    return CUDA_SUCCESS;
}
