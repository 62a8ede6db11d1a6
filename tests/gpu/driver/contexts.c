/* Contexts, and each thread's stack of them. A handle's address is reused as soon as it can be, and an id never is. */
#include "driver.h"

#define MOST_CONTEXTS 1024
#define DEEPEST 64

/* The primary contexts come first, in the order of their devices. */
static struct CUctx_st contexts[MOST_CONTEXTS];
static Id last_id;

static _Thread_local struct entry {
    CUcontext context;
    Id id;
} stack[DEEPEST];
static _Thread_local int depth;

static bool is_primary(CUcontext context) { return context < contexts + MOST_DEVICES; }

/* A primary context's handle stays valid while the context is inactive. */
static CUresult check_handle(CUcontext context) {
    uintptr_t offset = (uintptr_t)context - (uintptr_t)contexts;
    REQUIRE(offset < sizeof contexts && offset % sizeof *contexts == 0, INVALID_CONTEXT);
    REQUIRE(is_primary(context) || context->id, INVALID_CONTEXT);
    return CUDA_SUCCESS;
}

static CUresult top_of_stack(CUcontext *context) {
    REQUIRE(depth > 0, INVALID_CONTEXT);
    struct entry top = stack[depth - 1];
    REQUIRE(top.context->id && (is_primary(top.context) || top.context->id == top.id), CONTEXT_IS_DESTROYED);
    *context = top.context;
    return CUDA_SUCCESS;
}

CUresult check_health(CUcontext context) {
    REQUIRE(!context->faulted, ILLEGAL_ADDRESS);
    return CUDA_SUCCESS;
}

CUresult current_context(CUcontext *context) {
    TRY(top_of_stack(context));
    return check_health(*context);
}

static void begin(CUcontext context, CUdevice device) {
    context->id = ++last_id;
    context->device = device;
    context->faulted = false;
}

static void end(CUcontext context) {
    finish_context(context);
    retire_regions(context);
    destroy_streams(context);
    free_objects(EVENT_HANDLE, context);
    context->id = 0;
}

CUresult cuCtxCreate(CUcontext *created, unsigned flags, CUdevice device) {
    ENTER();
    REQUIRE(created && flags <= 0xff, INVALID_VALUE);
    TRY(check_device(device));
    CUcontext context = contexts + MOST_DEVICES;
    while (context < contexts + MOST_CONTEXTS && context->id) context++;
    REQUIRE(context < contexts + MOST_CONTEXTS && depth < DEEPEST, OUT_OF_MEMORY);
    begin(context, device);
    stack[depth++] = (struct entry){context, context->id};
    *created = context;
    return CUDA_SUCCESS;
}

/* The later forms add limits on a context's share of the processors, which mean nothing without kernels. */
CUresult cuCtxCreate_v3(CUcontext *created, void *limits, int count, unsigned flags, CUdevice device) {
    return cuCtxCreate(created, flags, device);
}

CUresult cuCtxCreate_v4(CUcontext *created, void *limits, unsigned flags, CUdevice device) {
    return cuCtxCreate(created, flags, device);
}

CUresult cuCtxDestroy(CUcontext context) {
    ENTER();
    REQUIRE(context, INVALID_VALUE);
    TRY(check_handle(context));
    REQUIRE(!is_primary(context), INVALID_CONTEXT);
    end(context);
    if (depth > 0 && stack[depth - 1].context == context) depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    ENTER();
    REQUIRE(context, INVALID_VALUE);
    TRY(check_handle(context));
    REQUIRE(depth < DEEPEST, OUT_OF_MEMORY);
    stack[depth++] = (struct entry){context, context->id};
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    ENTER();
    REQUIRE(depth > 0, INVALID_CONTEXT);
    depth--;
    if (context) *context = stack[depth].context;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    ENTER();
    if (context) TRY(check_handle(context));
    if (depth > 0) depth--;
    if (context) stack[depth++] = (struct entry){context, context->id};
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    ENTER();
    REQUIRE(context, INVALID_VALUE);
    *context = depth > 0 ? stack[depth - 1].context : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    ENTER();
    REQUIRE(device, INVALID_VALUE);
    CUcontext context;
    TRY(top_of_stack(&context));
    *device = context->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id) {
    ENTER();
    REQUIRE(id, INVALID_VALUE);
    TRY(context ? check_handle(context) : top_of_stack(&context));
    REQUIRE(context->id, CONTEXT_IS_DESTROYED);
    *id = context->id;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    ENTER_CONTEXT();
    counters.device_waits++;
    finish_context(context);
    return check_health(context);
}

CUcontext retain_primary(CUdevice device) {
    CUcontext context = &contexts[device];
    if (!context->id) begin(context, device);
    context->retains++;
    return context;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    ENTER();
    REQUIRE(context, INVALID_VALUE);
    TRY(check_device(device));
    *context = retain_primary(device);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    ENTER();
    TRY(check_device(device));
    REQUIRE(contexts[device].retains > 0, INVALID_CONTEXT);
    if (--contexts[device].retains == 0) end(&contexts[device]);
    return CUDA_SUCCESS;
}

/* A reset releases nobody's hold. The context is inactive until it is next retained. */
CUresult cuDevicePrimaryCtxReset(CUdevice device) {
    ENTER();
    TRY(check_device(device));
    end(&contexts[device]);
    contexts[device].flags = 0;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    ENTER();
    REQUIRE(flags && active, INVALID_VALUE);
    TRY(check_device(device));
    *flags = contexts[device].flags;
    *active = contexts[device].id != 0;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice device, unsigned flags) {
    ENTER();
    REQUIRE(flags <= 0xff, INVALID_VALUE);
    TRY(check_device(device));
    contexts[device].flags = flags;
    return CUDA_SUCCESS;
}
