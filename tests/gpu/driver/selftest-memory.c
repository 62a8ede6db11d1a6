/* Allocations: who can touch them, what is told about them, and what happens to their addresses. */
#include <errno.h>
#include <sys/uio.h>

#include "selftest.h"

static void test_protection(void) {
    CUdeviceptr device = device_buffer(1), managed;
    OK(cuMemAllocManaged(&managed, SIZE, CU_MEM_ATTACH_GLOBAL));
    CHECK(cpu_faults_at(device) && !cpu_faults_at(managed));
    struct iovec here = {&(char){0}, 1}, there = {(void *)device, 1};
    CHECK(process_vm_readv(getpid(), &here, 1, &there, 1, 0) == -1);
    CHECK(getcwd((char *)device, SIZE) == NULL && errno == EFAULT);
    memset((void *)managed, 2, SIZE);
    OK(cuMemcpyDtoD(device, managed, SIZE));
    CHECK(holds(device, 2) && ATTRIBUTE(IS_MANAGED, managed) && !ATTRIBUTE(IS_MANAGED, device));
    OK(cuMemFree(managed));
    CHECK(cpu_faults_at(managed));
}

static void test_attributes(void) {
    CUdeviceptr device = device_buffer(0), pooled, inside = device + 9;
    char pageable;
    unsigned type = 9;
    standInResetCounters();
    CHECK(ATTRIBUTE(RANGE_START_ADDR, inside) == device && ATTRIBUTE(RANGE_SIZE, inside) == SIZE);
    COUNTED(queries, 2);
    CHECK(ATTRIBUTE(MEMORY_TYPE, inside) == CU_MEMORYTYPE_DEVICE && ATTRIBUTE(DEVICE_POINTER, inside) == inside);
    CHECK(!ATTRIBUTE(HOST_POINTER, inside) && !ATTRIBUTE(SYNC_MEMOPS, inside));
    OK(cuPointerSetAttribute(&(unsigned){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, device));
    CHECK(ATTRIBUTE(SYNC_MEMOPS, inside) && ATTRIBUTE(IS_LEGACY_CUDA_IPC_CAPABLE, inside));
    CHECK(ATTRIBUTE(MEMORY_TYPE, AT(pinned_buffer(0))) == CU_MEMORYTYPE_HOST);

    FAILS(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, AT(&pageable)), INVALID_VALUE);
    OK(cuPointerGetAttributes(1, &(CUpointer_attribute){2}, (void *[]){&type}, AT(&pageable)));
    CHECK(type == 0);
    FAILS(cuMemGetAddressRange(NULL, NULL, AT(&pageable)), NOT_FOUND);

    OK(cuMemAllocAsync(&pooled, SIZE, NULL));
    CHECK(!ATTRIBUTE(CONTEXT, pooled) && !ATTRIBUTE(IS_LEGACY_CUDA_IPC_CAPABLE, pooled));
    FAILS(cuIpcGetMemHandle(&(CUipcMemHandle){0}, pooled), INVALID_VALUE);
    OK(cuMemFreeAsync(pooled, NULL));
    FAILS(cuMemsetD8(pooled, 0, 1), INVALID_VALUE);
}

static void test_reuse(void) {
    CUdeviceptr first = device_buffer(1), other, second;
    unsigned long long id = ATTRIBUTE(BUFFER_ID, first);
    char byte;
    FAILS(cuMemFree(first + 1), INVALID_VALUE);
    OK(cuMemFree(first));
    FAILS(cuMemFree(first), INVALID_VALUE);
    FAILS(cuMemcpy(AT(&byte), first, 1), INVALID_VALUE);
    OK(cuMemAlloc(&other, 1));
    OK(cuMemAlloc(&second, SIZE));
    CHECK(second == first && ATTRIBUTE(BUFFER_ID, second) != id && !holds(second, 0) && !holds(second, 1));
    FAILS(cuMemAlloc(&other, 1ull << 40), OUT_OF_MEMORY);
}

static void test_many(void) {
    static CUdeviceptr buffers[5000];
    size_t before, during, after;
    OK(cuMemGetInfo(&before, NULL));
    for (unsigned i = 0; i < 5000; i++) {
        OK(cuMemAlloc(&buffers[i], 4 + i % 700));
        OK(cuMemsetD32(buffers[i], i, 1));
    }
    OK(cuMemGetInfo(&during, NULL));
    for (unsigned i = 0, found; i < 5000; i++) {
        OK(cuMemcpyDtoH(&found, buffers[i], sizeof found));
        CHECK(found == i);
        OK(cuMemFree(buffers[i]));
    }
    OK(cuMemGetInfo(&after, NULL));
    CHECK(during < before && after == before);
}

static void test_registration(void) {
    static char host[2 * SIZE];
    unsigned long long before = standInCounter("pinned_now");
    OK(cuMemHostRegister(host + 1, SIZE, CU_MEMHOSTREGISTER_PORTABLE));
    standInResetCounters();
    COUNTED(pinned_now, before + SIZE);
    FAILS(cuMemHostRegister(host, 2, 0), HOST_MEMORY_ALREADY_REGISTERED);
    FAILS(cuMemHostRegister((void *)device_buffer(0), 1, 0), INVALID_VALUE);
    FAILS(cuMemcpyHtoD(device_buffer(0), host + 2, SIZE), INVALID_VALUE);
    OK(cuMemHostUnregister(host + 1));
    FAILS(cuMemHostUnregister(host + 1), HOST_MEMORY_NOT_REGISTERED);
    COUNTED(pinned_now, before);
}

static void test_shadow(void) {
    char host[SIZE] = {0};
    CUcontext before, after, primary;
    OK(cuCtxGetCurrent(&before));
    void *shadow = standInToShadow(host), *device = (void *)device_buffer(3);
    OK(cuCtxGetCurrent(&after));
    OK(cuDevicePrimaryCtxRetain(&primary, 0));
    CHECK(before == after && ATTRIBUTE(CONTEXT, AT(shadow)) == AT(primary) && cpu_faults_at(AT(shadow)));
    CHECK(standInFromShadow(shadow) == host && standInFromShadow(host) == host);
    void *unchanged[] = {NULL, (void *)1, (void *)-1, shadow, device};
    for (int i = 0; i < 5; i++) CHECK(standInToShadow(unchanged[i]) == unchanged[i]);
    OK(cuMemcpyAsync(AT(shadow), AT(device), SIZE, NULL));
    CHECK(host[0] == 0);
    OK(cuStreamSynchronize(NULL));
    CHECK(host[0] == 3);
}

void test_memory(void) {
    test_protection();
    test_attributes();
    test_reuse();
    test_many();
    test_registration();
    test_shadow();
}
