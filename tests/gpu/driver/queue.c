/* When queued work runs: as late as the rules of streams allow, and only what the caller waits for.
 *
 * Work waits for the earlier work of its stream, and for the events that the stream was told to wait for. Within a
 * context, the legacy stream and each blocking stream also wait for each other's earlier work. Work depends only on
 * lower tickets, so the recursion here ends. */
#include "driver.h"

struct stream *streams;
static Id last_ticket;

struct point end_of(const struct stream *stream) { return (struct point){stream->id, last_ticket}; }

struct point enqueue(struct stream *stream, struct work description) {
    struct work *work = resize(NULL, sizeof *work);
    *work = description;
    work->ticket = ++last_ticket;
    *(stream->first ? &stream->last->next : &stream->first) = work;
    stream->last = work;
    if (work->type == COPY && ++counters.copies_pending > counters.most_copies_pending)
        counters.most_copies_pending = counters.copies_pending;
    return end_of(stream);
}

static struct stream *stream_with_id(Id id) {
    struct stream *stream = streams;
    while (stream && stream->id != id) stream = stream->next;
    return stream;
}

static bool are_ordered(const struct stream *a, const struct stream *b) {
    return a->context == b->context &&
           ((a->type == LEGACY && b->type == BLOCKING) || (a->type == BLOCKING && b->type == LEGACY));
}

/* Whether waiting for `stream` waits for `other`. Waiting for the legacy stream waits for the blocking ones. */
static bool covers(const struct stream *stream, const struct stream *other) {
    return other == stream || (stream->type == LEGACY && are_ordered(stream, other));
}

static bool has_work(const struct stream *stream, Id ticket) {
    return stream->first && stream->first->ticket <= ticket;
}

static void perform(CUcontext context, const struct work *work) {
    const struct transfer *transfer = &work->transfer;
    switch (work->type) {
    case COPY:
        context->faulted = context->faulted || !run_transfer(transfer);
        counters.copies_pending--;
        return free(work->staged);
    case FILL:
        context->faulted = context->faulted || !run_fill(&transfer->to, work->pattern, transfer->width);
        return;
    case FREE:
        return release_region(region_with_id(transfer->to.id, transfer->to.address));
    case CALL:
        if (!context->faulted) work->function(work->data);
        return;
    case RECORD:
        return stamp_event(work->event, work->ticket);
    case WAIT:
        return run_to(work->awaited);
    }
}

static void run_stream(struct stream *stream, Id ticket) {
    while (has_work(stream, ticket)) {
        struct work *work = stream->first;
        if (stream->type != NON_BLOCKING)
            for (struct stream *other = streams; other; other = other->next)
                if (are_ordered(stream, other)) run_stream(other, work->ticket - 1);
        perform(stream->context, work);
        stream->first = work->next;
        free(work);
    }
}

bool is_reached(struct point point) {
    const struct stream *stream = stream_with_id(point.stream);
    for (const struct stream *other = streams; stream && other; other = other->next)
        if (covers(stream, other) && has_work(other, point.ticket)) return false;
    return true;
}

void run_to(struct point point) {
    const struct stream *stream = stream_with_id(point.stream);
    for (struct stream *other = streams; stream && other; other = other->next)
        if (covers(stream, other)) run_stream(other, point.ticket);
}

void finish_context(CUcontext context) {
    for (struct stream *stream = streams; stream; stream = stream->next)
        if (stream->context == context) run_stream(stream, last_ticket);
}

void finish_uses(Id region) {
    for (struct stream *stream = streams; stream; stream = stream->next) {
        Id last_use = 0;
        for (const struct work *work = stream->first; work; work = work->next)
            if (work->transfer.to.id == region || work->transfer.from.id == region) last_use = work->ticket;
        run_stream(stream, last_use);
    }
}
