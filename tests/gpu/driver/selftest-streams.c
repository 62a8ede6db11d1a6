/* When queued work runs. Each test watches pinned memory, which shows whether a copy has happened. */
#include "selftest.h"

#define NON_BLOCKING CU_STREAM_NON_BLOCKING

/* Queues a copy that turns the result's first byte from 0 to 1. */
static char *queue_probe(CUdeviceptr ones, CUstream stream) {
    char *probe = pinned_buffer(0);
    OK(cuMemcpyDtoHAsync(probe, ones, SIZE, stream));
    return probe;
}

static void test_lateness(CUdeviceptr ones) {
    CUstream stream = new_stream(NON_BLOCKING), other = new_stream(NON_BLOCKING);
    CUdeviceptr device = device_buffer(0);
    char *source = pinned_buffer(1), *untouched = queue_probe(ones, other);
    OK(cuMemcpyHtoDAsync(device, source, SIZE, stream));
    memset(source, 2, SIZE);
    char *probe = queue_probe(device, stream);
    int queries = 0;
    for (; cuStreamQuery(stream) == CUDA_ERROR_NOT_READY; queries++) CHECK(!*probe && holds(device, 0) && queries < 10);
    CHECK(queries >= 2 && *probe == 2 && !*untouched);
    OK(cuStreamDestroy(other));
    FAILS(cuStreamQuery(other), INVALID_HANDLE);
    CHECK(!*untouched);
    OK(cuCtxSynchronize());
    CHECK(*untouched);
}

static void test_pageable(CUdeviceptr ones) {
    CUstream stream = new_stream(NON_BLOCKING);
    CUdeviceptr device = device_buffer(0);
    char pageable[SIZE];
    OK(cuMemcpyHtoDAsync(device, memset(pageable, 1, SIZE), SIZE, stream));
    memset(pageable, 2, SIZE);
    CHECK(holds(device, 0));
    OK(cuMemcpyDtoHAsync(pageable, device, SIZE, stream));
    CHECK(pageable[SIZE - 1] == 1);
    char *from = queue_probe(ones, stream), *to = pinned_buffer(0);
    OK(cuMemcpyAsync(AT(to), AT(from), SIZE, stream));
    CHECK(*to == 1);
}

static void test_default_stream(CUdeviceptr ones) {
    CUstream blocking = new_stream(0), second = new_stream(0), apart = new_stream(NON_BLOCKING);
    char *on_default = queue_probe(ones, NULL);
    queue_probe(ones, apart);
    OK(cuStreamSynchronize(apart));
    CHECK(!*on_default);
    char *on_second = queue_probe(ones, second), *on_apart = queue_probe(ones, apart);
    char *on_thread = queue_probe(ones, CU_STREAM_PER_THREAD);
    queue_probe(ones, blocking);
    OK(cuStreamSynchronize(blocking));
    CHECK(*on_default && !*on_second && !*on_thread);
    FAILS(cuStreamQuery(CU_STREAM_LEGACY), NOT_READY);
    CHECK(holds(ones, 1) && *on_second && *on_thread && !*on_apart);
}

static void test_events(CUdeviceptr ones) {
    CUstream stream = new_stream(NON_BLOCKING), waiter = new_stream(NON_BLOCKING);
    CUevent first = new_event(), second = new_event();
    float time = -1;
    OK(cuEventQuery(first));
    char *a = queue_probe(ones, stream);
    OK(cuEventRecord(first, stream));
    char *b = queue_probe(ones, stream);
    OK(cuEventRecord(second, stream));
    OK(cuStreamWaitEvent(waiter, second, 0));
    char *c = queue_probe(ones, stream);
    OK(cuEventRecord(second, stream));
    int queries = 0;
    for (; cuEventQuery(first) == CUDA_ERROR_NOT_READY; queries++) CHECK(!*a && queries < 10);
    CHECK(queries >= 2 && *a && !*b);
    OK(cuStreamSynchronize(waiter));
    CHECK(*b && !*c);
    FAILS(cuEventElapsedTime(&time, first, second), NOT_READY);
    OK(cuEventSynchronize(second));
    OK(cuEventElapsedTime(&time, first, second));
    CHECK(*c && time >= 0);
    OK(cuEventDestroy(first));
    FAILS(cuEventSynchronize(first), INVALID_HANDLE);
}

static void host_function(void *probe) {
    FAILS(cuCtxSynchronize(), NOT_PERMITTED);
    *(char *)probe *= 5;
}

static void test_host_function(CUdeviceptr ones) {
    CUstream stream = new_stream(NON_BLOCKING);
    char *probe = queue_probe(ones, stream);
    OK(cuLaunchHostFunc(stream, host_function, probe));
    OK(cuStreamSynchronize(stream));
    CHECK(*probe == 5);
}

/* cuMemFree waits for the memory's users. cuMemFreeAsync waits only for its own stream. */
static void test_free_in_use(void) {
    CUcontext context;
    OK(cuCtxCreate(&context, 0, 0));
    CUstream stream = new_stream(NON_BLOCKING), other = new_stream(NON_BLOCKING);
    CUdeviceptr buffer = device_buffer(1);
    char *probe = queue_probe(buffer, stream);
    OK(cuMemFree(buffer));
    CHECK(*probe);
    OK(cuMemAllocAsync(&buffer, SIZE, other));
    probe = queue_probe(buffer, stream);
    OK(cuMemFreeAsync(buffer, other));
    OK(cuStreamSynchronize(other));
    FAILS(cuStreamSynchronize(stream), ILLEGAL_ADDRESS);
    FAILS(cuMemAlloc(&buffer, 1), ILLEGAL_ADDRESS);
    CHECK(!*probe);
    OK(cuCtxDestroy(context));
}

void test_streams(void) {
    CUdeviceptr ones = device_buffer(1);
    test_lateness(ones);
    test_pageable(ones);
    test_default_stream(ones);
    test_events(ones);
    test_host_function(ones);
    test_free_in_use();
}
