/* The calls that copy and fill: their checks, their counters, and whether they wait.
 *
 * A synchronous call has finished when it returns. An asynchronous one is queued, except where it touches pageable
 * memory or no device memory: a pageable source is read at once and delivered late, while a copy to pageable memory or
 * from host to host waits for the stream. */
#include "driver.h"

/* How a call is to be ordered. */
struct order {
    bool waits;
    CUstream stream;
};
#define SYNCHRONOUS ((struct order){true, CU_STREAM_LEGACY})
#define ON(stream) ((struct order){false, stream})

/* Checks that `span` bytes from the side's address are memory of the type named, and notes whose they are. */
static CUresult classify(struct side *side, CUmemorytype type, unsigned __int128 span) {
    const struct region *region = region_at(side->address);
    if (!region) {
        REQUIRE(type != CU_MEMORYTYPE_DEVICE, INVALID_VALUE);
        REQUIRE(side->address && !in_arena(side->address) && side->address + span <= HOST_LIMIT, INVALID_VALUE);
        return CUDA_SUCCESS;
    }
    REQUIRE(type != CU_MEMORYTYPE_HOST || cpu_can_touch(region->kind), INVALID_VALUE);
    REQUIRE(side->address + span <= region->base + region->size, INVALID_VALUE);
    REQUIRE(!is_stale(region), INVALID_VALUE);
    side->kind = region->kind;
    side->id = region->id;
    return CUDA_SUCCESS;
}

static void count_bytes(const struct transfer *transfer) {
    size_t bytes = transfer->width * transfer->height * transfer->depth;
    enum kind to = transfer->to.kind, from = transfer->from.kind;
    if (to == MAPPING || from == MAPPING) counters.ipc_bytes += bytes;
    else if (on_device(to) && on_device(from)) counters.device_bytes += bytes;
    else if (!on_device(to) && !on_device(from)) return;
    else if (to == PAGEABLE || from == PAGEABLE) counters.pageable_bytes += bytes;
    else counters.pinned_bytes += bytes;
}

/* Replaces the transfer's source with a dense copy of it, which the caller frees. */
static void *stage_source(struct transfer *transfer) {
    size_t slice = transfer->width * transfer->height;
    void *staged = resize(NULL, slice * transfer->depth);
    struct transfer staging = *transfer;
    staging.to = (struct side){(uintptr_t)staged, transfer->width, slice};
    run_transfer(&staging);
    transfer->from = staging.to;
    return staged;
}

/* Runs the work that something new in the stream would wait for. */
static void catch_up(struct stream *stream) { run_to(enqueue(stream, (struct work){WAIT})); }

static CUresult start(struct stream *stream, struct transfer *transfer, bool waits) {
    count_bytes(transfer);
    enum kind to = transfer->to.kind, from = transfer->from.kind;
    if (waits || to == PAGEABLE || (!on_device(to) && !on_device(from))) {
        catch_up(stream);
        stream->context->faulted = stream->context->faulted || !run_transfer(transfer);
        return check_health(stream->context);
    }
    void *staged = from == PAGEABLE ? stage_source(transfer) : NULL;
    enqueue(stream, (struct work){COPY, *transfer, staged});
    return CUDA_SUCCESS;
}

static CUresult copy_run(CUdeviceptr to, CUmemorytype to_type, CUdeviceptr from, CUmemorytype from_type, size_t bytes,
                         struct order order) {
    ENTER_CONTEXT();
    struct stream *stream;
    TRY(use_stream(context, order.stream, &stream));
    counters.copies++;
    if (bytes == 0) return CUDA_SUCCESS;
    struct transfer transfer = {{to}, {from}, bytes, 1, 1};
    TRY(classify(&transfer.to, to_type, bytes));
    TRY(classify(&transfer.from, from_type, bytes));
    return start(stream, &transfer, order.waits);
}

#define RUN_COPIES(name, To, to_type, From, from_type)                                                                 \
    CUresult name(To to, From from, size_t bytes) {                                                                    \
        return copy_run((CUdeviceptr)to, to_type, (CUdeviceptr)from, from_type, bytes, SYNCHRONOUS);                   \
    }                                                                                                                  \
    CUresult name##Async(To to, From from, size_t bytes, CUstream stream) {                                            \
        return copy_run((CUdeviceptr)to, to_type, (CUdeviceptr)from, from_type, bytes, ON(stream));                    \
    }
RUN_COPIES(cuMemcpy, CUdeviceptr, CU_MEMORYTYPE_UNIFIED, CUdeviceptr, CU_MEMORYTYPE_UNIFIED)
RUN_COPIES(cuMemcpyHtoD, CUdeviceptr, CU_MEMORYTYPE_DEVICE, const void *, CU_MEMORYTYPE_HOST)
RUN_COPIES(cuMemcpyDtoH, void *, CU_MEMORYTYPE_HOST, CUdeviceptr, CU_MEMORYTYPE_DEVICE)
RUN_COPIES(cuMemcpyDtoD, CUdeviceptr, CU_MEMORYTYPE_DEVICE, CUdeviceptr, CU_MEMORYTYPE_DEVICE)

/* One side of a strided copy, as the program gives it. */
struct box {
    CUmemorytype type;
    const void *host;
    CUdeviceptr device;
    size_t x, y, z, pitch, rows;
};
#define BOX(copy, side, z, rows)                                                                                       \
    ((struct box){copy->side##MemoryType, copy->side##Host, copy->side##Device, copy->side##XInBytes, copy->side##Y,   \
                  z, copy->side##Pitch, rows})

static CUresult place_box(struct side *side, struct box box, const struct transfer *shape) {
    REQUIRE(box.type == CU_MEMORYTYPE_HOST || box.type == CU_MEMORYTYPE_DEVICE || box.type == CU_MEMORYTYPE_UNIFIED,
            INVALID_VALUE);
    /* These limits keep the sums below from overflowing. */
    REQUIRE((box.x | box.y | box.z | shape->width | shape->height | shape->depth) < HOST_LIMIT, INVALID_VALUE);
    REQUIRE(box.pitch <= MOST_PITCH && box.rows < HOST_LIMIT, INVALID_VALUE);
    bool one_slice = box.z + shape->depth == 1, one_row = one_slice && box.y + shape->height == 1;
    REQUIRE(box.pitch >= box.x + shape->width || (one_row && box.pitch == 0), INVALID_VALUE);
    REQUIRE(box.rows >= box.y + shape->height || (one_slice && box.rows == 0), INVALID_VALUE);
    unsigned __int128 pitch = box.pitch, slice = pitch * box.rows;
    unsigned __int128 offset = box.z * slice + box.y * pitch + box.x;
    REQUIRE(offset < HOST_LIMIT, INVALID_VALUE);
    CUdeviceptr base = box.type == CU_MEMORYTYPE_HOST ? (uintptr_t)box.host : box.device;
    *side = (struct side){base + offset, pitch, slice};
    return classify(side, box.type, (shape->depth - 1) * slice + (shape->height - 1) * pitch + shape->width);
}

static CUresult copy_box(struct box to, struct box from, struct transfer transfer, struct order order) {
    ENTER_CONTEXT();
    struct stream *stream;
    TRY(use_stream(context, order.stream, &stream));
    counters.copies++;
    counters.strided_copies++;
    if (!transfer.width || !transfer.height || !transfer.depth) return CUDA_SUCCESS;
    TRY(place_box(&transfer.to, to, &transfer));
    TRY(place_box(&transfer.from, from, &transfer));
    return start(stream, &transfer, order.waits);
}

static CUresult copy_2d(const CUDA_MEMCPY2D *copy, struct order order) {
    REQUIRE(copy, INVALID_VALUE);
    struct transfer shape = {.width = copy->WidthInBytes, .height = copy->Height, .depth = 1};
    return copy_box(BOX(copy, dst, 0, 0), BOX(copy, src, 0, 0), shape, order);
}

static CUresult copy_3d(const CUDA_MEMCPY3D *copy, struct order order) {
    REQUIRE(copy && !copy->reserved0 && !copy->reserved1 && !copy->srcLOD && !copy->dstLOD, INVALID_VALUE);
    struct transfer shape = {.width = copy->WidthInBytes, .height = copy->Height, .depth = copy->Depth};
    return copy_box(BOX(copy, dst, copy->dstZ, copy->dstHeight), BOX(copy, src, copy->srcZ, copy->srcHeight), shape,
                    order);
}

CUresult cuMemcpy2D(const CUDA_MEMCPY2D *copy) { return copy_2d(copy, SYNCHRONOUS); }
CUresult cuMemcpy2DUnaligned(const CUDA_MEMCPY2D *copy) { return copy_2d(copy, SYNCHRONOUS); }
CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *copy, CUstream stream) { return copy_2d(copy, ON(stream)); }
CUresult cuMemcpy3D(const CUDA_MEMCPY3D *copy) { return copy_3d(copy, SYNCHRONOUS); }
CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D *copy, CUstream stream) { return copy_3d(copy, ON(stream)); }

static CUresult fill(CUdeviceptr to, uint32_t pattern, size_t element, size_t count, struct order order) {
    ENTER_CONTEXT();
    struct stream *stream;
    TRY(use_stream(context, order.stream, &stream));
    if (count == 0) return CUDA_SUCCESS;
    REQUIRE(to % element == 0, INVALID_VALUE);
    struct work work = {FILL, {{to}, .width = count * element}, .pattern = pattern};
    TRY(classify(&work.transfer.to, CU_MEMORYTYPE_DEVICE, (unsigned __int128)count * element));
    struct point done = enqueue(stream, work);
    if (order.waits) run_to(done);
    return check_health(context);
}

/* `spread` repeats the value over 32 bits. */
#define FILLS(name, Value, spread)                                                                                     \
    CUresult name(CUdeviceptr to, Value value, size_t count) {                                                         \
        return fill(to, value * spread, sizeof value, count, SYNCHRONOUS);                                             \
    }                                                                                                                  \
    CUresult name##Async(CUdeviceptr to, Value value, size_t count, CUstream stream) {                                 \
        return fill(to, value * spread, sizeof value, count, ON(stream));                                              \
    }
FILLS(cuMemsetD8, unsigned char, 0x01010101u)
FILLS(cuMemsetD16, unsigned short, 0x00010001u)
FILLS(cuMemsetD32, unsigned, 1u)
