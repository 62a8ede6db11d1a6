/* Contexts: what needs one, and what goes with one. */
#include <pthread.h>

#include "selftest.h"

static void test_missing(void) {
    CUcontext context;
    OK(cuCtxCreate(&context, 0, 1));
    CUdeviceptr buffer = device_buffer(1);
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUevent event = new_event();
    OK(cuCtxPopCurrent(NULL));
    FAILS(cuCtxPopCurrent(NULL), INVALID_CONTEXT);
    FAILS(cuMemAlloc(&(CUdeviceptr){0}, 1), INVALID_CONTEXT);
    FAILS(cuMemcpyAsync(buffer, buffer + 1, 1, stream), INVALID_CONTEXT);
    FAILS(cuStreamQuery(stream), INVALID_CONTEXT);
    FAILS(cuMemGetAddressRange(NULL, NULL, buffer), INVALID_CONTEXT);
    CHECK(ATTRIBUTE(CONTEXT, buffer) == AT(context) && ATTRIBUTE(DEVICE_ORDINAL, buffer) == 1);

    CUcontext other;
    OK(cuCtxCreate(&other, 0, 1));
    FAILS(cuMemcpyAsync(buffer, buffer + 1, 1, stream), INVALID_HANDLE);
    FAILS(cuEventRecord(event, NULL), INVALID_HANDLE);
    OK(cuStreamWaitEvent(NULL, event, 0));
    CHECK(holds(buffer, 1));
    OK(cuCtxDestroy(other));
    OK(cuCtxDestroy(context));
    FAILS(cuCtxPushCurrent(context), INVALID_CONTEXT);
}

static CUcontext create(void) {
    CUcontext context;
    OK(cuCtxCreate(&context, 0, 0));
    OK(cuCtxPopCurrent(NULL));
    return context;
}

static CUcontext retain(void) {
    CUcontext context;
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    return context;
}

static void destroy(CUcontext context) { OK(cuCtxDestroy(context)); }
static void release(CUcontext context) { OK(cuDevicePrimaryCtxRelease(0)); }
static void reset(CUcontext context) {
    OK(cuDevicePrimaryCtxReset(0));
    FAILS(cuMemAlloc(&(CUdeviceptr){0}, 1), CONTEXT_IS_DESTROYED);
    release(context);
}

static void test_end(CUcontext (*begin)(void), void (*end)(CUcontext)) {
    static char registered[SIZE];
    unsigned long long id, next_id;
    CUcontext context = begin();
    OK(cuCtxGetId(context, &id));
    /* Destroying a context pops it once, so it is still current afterwards. */
    OK(cuCtxPushCurrent(context));
    OK(cuCtxPushCurrent(context));
    CUdeviceptr buffer = device_buffer(1), pooled;
    CUstream stream = new_stream(0);
    CUevent event = new_event();
    OK(cuMemHostRegister(registered, SIZE, 0));
    OK(cuMemAllocAsync(&pooled, SIZE, stream));
    OK(cuMemcpyAsync(AT(registered), buffer, SIZE, stream));
    end(context);
    FAILS(cuCtxSynchronize(), CONTEXT_IS_DESTROYED);
    CHECK(!ATTRIBUTE(MEMORY_TYPE, buffer) && !ATTRIBUTE(MEMORY_TYPE, AT(registered)));
    COUNTED(pinned_now, 0);

    CHECK(begin() == context);
    OK(cuCtxSetCurrent(context));
    OK(cuCtxGetId(NULL, &next_id));
    CHECK(next_id != id);
    FAILS(cuStreamSynchronize(stream), INVALID_HANDLE);
    FAILS(cuEventQuery(event), INVALID_HANDLE);
    FAILS(cuMemFree(buffer), INVALID_VALUE);
    OK(cuMemFree(pooled));
    end(context);
    while (cuCtxPopCurrent(NULL) == CUDA_SUCCESS) {}
}

static void *use_from_thread(void *context) {
    FAILS(cuCtxSynchronize(), INVALID_CONTEXT);
    OK(cuCtxPushCurrent(context));
    for (char round = 0; round < 100; round++) {
        CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
        CUdeviceptr from = device_buffer(round), to = device_buffer(-1);
        OK(cuMemcpyAsync(to, from, SIZE, stream));
        while (cuStreamQuery(stream) == CUDA_ERROR_NOT_READY) {}
        CHECK(holds(to, round));
        OK(cuMemFree(from));
        OK(cuMemFree(to));
        OK(cuStreamDestroy(stream));
    }
    return NULL;
}

static void test_threads(void) {
    CUcontext context;
    pthread_t threads[4];
    OK(cuCtxCreate(&context, 0, 0));
    for (int i = 0; i < 4; i++) CHECK(pthread_create(&threads[i], NULL, use_from_thread, context) == 0);
    for (int i = 0; i < 4; i++) CHECK(pthread_join(threads[i], NULL) == 0);
    OK(cuCtxDestroy(context));
}

void test_contexts(void) {
    test_missing();
    test_end(create, destroy);
    test_end(retain, release);
    test_end(retain, reset);
    test_threads();
}
