/* Streams. Using one, even to query it, needs its own context to be current, which is stricter than a real driver. */
#include "driver.h"

static Id last_id;

static struct stream *add_stream(CUcontext context, enum stream_type type, pid_t thread) {
    return streams =
               NEW(struct stream, .id = ++last_id, .context = context, .type = type, .thread = thread, .next = streams);
}

static void free_destroyed_streams(void) {
    for (struct stream **link = &streams, *stream; (stream = *link);) {
        if (stream->destroyed && !stream->first) *link = stream->next, free(stream);
        else link = &stream->next;
    }
}

static void destroy(struct stream *stream) {
    if (stream->handle) drop_handle(stream->handle);
    stream->destroyed = true;
}

void destroy_streams(CUcontext context) {
    for (struct stream *stream = streams; stream; stream = stream->next)
        if (stream->context == context) destroy(stream);
    free_destroyed_streams();
}

/* The context's legacy stream if `thread` is zero, and otherwise that thread's own default stream. */
static struct stream *default_stream(CUcontext context, pid_t thread) {
    for (struct stream *stream = streams; stream; stream = stream->next)
        if (stream->context == context && !stream->handle && stream->thread == thread) return stream;
    return add_stream(context, thread ? BLOCKING : LEGACY, thread);
}

CUresult use_stream(CUcontext context, CUstream handle, struct stream **found) {
    struct stream *stream;
    if (!handle || handle == CU_STREAM_LEGACY) stream = default_stream(context, 0);
    else if (handle == CU_STREAM_PER_THREAD) stream = default_stream(context, gettid());
    else stream = object_of(STREAM_HANDLE, handle);
    REQUIRE(stream, INVALID_HANDLE);
    REQUIRE(stream->context == context, INVALID_HANDLE);
    if (stream->type != NON_BLOCKING) counters.default_stream_uses++;
    *found = stream;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *handle, unsigned flags) {
    ENTER_CONTEXT();
    REQUIRE(handle && flags <= CU_STREAM_NON_BLOCKING, INVALID_VALUE);
    struct stream *stream = add_stream(context, flags ? NON_BLOCKING : BLOCKING, 0);
    *handle = stream->handle = new_handle(STREAM_HANDLE, context, stream);
    return CUDA_SUCCESS;
}

/* A priority is a hint that changes no order. */
CUresult cuStreamCreateWithPriority(CUstream *handle, unsigned flags, int priority) {
    return cuStreamCreate(handle, flags);
}

CUresult cuStreamDestroy(CUstream handle) {
    ENTER();
    struct stream *stream = object_of(STREAM_HANDLE, handle);
    REQUIRE(stream, INVALID_HANDLE);
    destroy(stream);
    free_destroyed_streams();
    return CUDA_SUCCESS;
}

/* There are no graphs to capture, so the mode is only kept. */
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    static _Thread_local CUstreamCaptureMode current;
    ENTER();
    REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE);
    CUstreamCaptureMode previous = current;
    current = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

/* The work that the first query finds runs after a few more. What is queued meanwhile waits for the next round. */
CUresult cuStreamQuery(CUstream handle) {
    ENTER_CONTEXT();
    struct stream *stream;
    TRY(use_stream(context, handle, &stream));
    if (is_reached(stream->queried)) {
        stream->queried = end_of(stream);
        stream->queries = 0;
    }
    if (stream->queries++ == QUERIES_REFUSED) run_to(stream->queried);
    TRY(check_health(context));
    return is_reached(end_of(stream)) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream handle) {
    ENTER_CONTEXT();
    struct stream *stream;
    TRY(use_stream(context, handle, &stream));
    run_to(end_of(stream));
    return check_health(context);
}

/* The function runs on the thread that waits for it, with the driver's lock held. */
CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void *data) {
    ENTER_CONTEXT();
    struct stream *stream;
    TRY(use_stream(context, handle, &stream));
    REQUIRE(function, INVALID_VALUE);
    enqueue(stream, (struct work){CALL, .function = function, .data = data});
    return CUDA_SUCCESS;
}
