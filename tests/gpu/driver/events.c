/* Events. Using one needs its own context to be current, except that a stream of any context may wait for it. */
#include <time.h>

#include "driver.h"

struct event {
    CUcontext context;
    bool timed;
    /* The ticket is zero until the event is first recorded. */
    struct point point;
    unsigned queries;
    struct timespec time;
};

static CUresult find_event(CUcontext context, CUevent handle, struct event **found) {
    struct event *event = *found = object_of(EVENT_HANDLE, handle);
    REQUIRE(event, INVALID_HANDLE);
    REQUIRE(event->context == context, INVALID_HANDLE);
    return CUDA_SUCCESS;
}

void stamp_event(CUevent handle, Id ticket) {
    struct event *event = object_of(EVENT_HANDLE, handle);
    if (event && event->point.ticket == ticket) clock_gettime(CLOCK_MONOTONIC, &event->time);
}

CUresult cuEventCreate(CUevent *handle, unsigned flags) {
    ENTER_CONTEXT();
    REQUIRE(handle && flags <= (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING), INVALID_VALUE);
    *handle = new_handle(EVENT_HANDLE, context, NEW(struct event, context, !(flags & CU_EVENT_DISABLE_TIMING)));
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent handle) {
    ENTER();
    struct event *event = object_of(EVENT_HANDLE, handle);
    REQUIRE(event, INVALID_HANDLE);
    drop_handle(handle);
    free(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent handle, CUstream stream_handle) {
    ENTER_CONTEXT();
    struct event *event;
    struct stream *stream;
    TRY(find_event(context, handle, &event));
    TRY(use_stream(context, stream_handle, &stream));
    event->point = enqueue(stream, (struct work){RECORD, .event = handle});
    event->queries = 0;
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent handle) {
    ENTER_CONTEXT();
    struct event *event;
    TRY(find_event(context, handle, &event));
    if (event->queries++ == QUERIES_REFUSED) run_to(event->point);
    TRY(check_health(context));
    return is_reached(event->point) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent handle) {
    ENTER_CONTEXT();
    struct event *event;
    TRY(find_event(context, handle, &event));
    run_to(event->point);
    return check_health(context);
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start_handle, CUevent end_handle) {
    ENTER_CONTEXT();
    struct event *start, *end;
    REQUIRE(milliseconds, INVALID_VALUE);
    TRY(find_event(context, start_handle, &start));
    TRY(find_event(context, end_handle, &end));
    REQUIRE(start->timed && start->point.ticket && end->timed && end->point.ticket, INVALID_HANDLE);
    if (!is_reached(start->point) || !is_reached(end->point)) return CUDA_ERROR_NOT_READY;
    *milliseconds = (end->time.tv_sec - start->time.tv_sec) * 1e3 + (end->time.tv_nsec - start->time.tv_nsec) / 1e6;
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent handle, unsigned flags) {
    ENTER_CONTEXT();
    struct stream *stream;
    TRY(use_stream(context, stream_handle, &stream));
    const struct event *event = object_of(EVENT_HANDLE, handle);
    REQUIRE(event, INVALID_HANDLE);
    REQUIRE(flags == 0, INVALID_VALUE);
    enqueue(stream, (struct work){WAIT, .awaited = event->point});
    return CUDA_SUCCESS;
}
