/* Interprocess handles, against a second process that allocates, exports and frees on request. */
#include "selftest.h"

#define LAZY CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS

enum request { ALLOCATE, SHADOW, LOOK, FREE };

struct reply {
    CUipcMemHandle handle;
    CUdeviceptr address, offset;
    char first_byte;
};

void play_exporter(void) {
    static char host[SIZE];
    struct reply reply = {0};
    CUdeviceptr base;
    OK(cuInit(0));
    OK(cuCtxCreate(&(CUcontext){0}, 0, 1));
    /* This puts the later allocations at an offset within a page. */
    OK(cuMemAlloc(&base, 1));
    for (enum request request; read(STDIN_FILENO, &request, sizeof request) > 0;) {
        if (request == ALLOCATE || request == SHADOW) {
            reply.address = request == SHADOW ? AT(standInToShadow(memset(host, 1, SIZE))) : device_buffer(1);
            OK(cuIpcGetMemHandle(&reply.handle, reply.address + 1));
            OK(cuMemGetAddressRange(&base, NULL, reply.address));
            reply.offset = reply.address - base;
            FAILS(cuIpcOpenMemHandle(&base, reply.handle, LAZY), INVALID_CONTEXT);
        }
        if (request == LOOK) OK(cuMemcpyDtoH(&reply.first_byte, reply.address, 1));
        if (request == FREE) OK(cuMemFree(reply.address));
        CHECK(write(STDIN_FILENO, &reply, sizeof reply) == sizeof reply);
    }
}

static struct reply ask(int exporter, enum request request) {
    struct reply reply;
    CHECK(write(exporter, &request, sizeof request) == sizeof request);
    CHECK(read(exporter, &reply, sizeof reply) == sizeof reply);
    return reply;
}

static CUdeviceptr open_handle(struct reply reply) {
    CUdeviceptr base;
    OK(cuIpcOpenMemHandle(&base, reply.handle, LAZY));
    return base;
}

static void test_mapping(int exporter, enum request kind) {
    struct reply reply = ask(exporter, kind);
    CUdeviceptr twos = device_buffer(2);
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    standInResetCounters();
    CUdeviceptr base = open_handle(reply), remote = base + reply.offset;
    CHECK(open_handle(reply) == base);
    OK(cuIpcCloseMemHandle(base));
    CHECK(cpu_faults_at(remote) && holds(remote, 1));
    OK(cuMemcpyAsync(remote + 8, twos, 8, stream));
    OK(cuMemcpyAsync(remote, remote + 8, 8, stream));
    CHECK(ask(exporter, LOOK).first_byte == 1);
    OK(cuStreamSynchronize(stream));
    CHECK(ask(exporter, LOOK).first_byte == 2);
    FAILS(cuMemFree(base), INVALID_VALUE);
    FAILS(cuIpcGetMemHandle(&reply.handle, base), INVALID_VALUE);
    OK(cuIpcCloseMemHandle(base));
    FAILS(cuIpcCloseMemHandle(base), INVALID_VALUE);
    FAILS(cuMemcpy(twos, remote, 1), INVALID_VALUE);
    COUNTED(ipc_opens, 2);
    COUNTED(ipc_closes, 2);
    COUNTED(ipc_bytes, SIZE + 16);
    COUNTED(device_bytes, 0);
}

static void test_stale(int exporter) {
    CUcontext context;
    OK(cuCtxCreate(&context, 0, 0));
    struct reply old = ask(exporter, ALLOCATE);
    CUdeviceptr local = device_buffer(0), remote = open_handle(old), unused;
    FAILS(cuMemcpy(local, remote + 1, SIZE), INVALID_VALUE);
    ask(exporter, FREE);
    struct reply new = ask(exporter, ALLOCATE);
    CHECK(new.address == old.address && memcmp(&new.handle, &old.handle, sizeof new.handle));
    FAILS(cuMemcpy(local, remote, 1), INVALID_VALUE);
    FAILS(cuIpcOpenMemHandle(&unused, old.handle, LAZY), INVALID_HANDLE);
    FAILS(cuIpcOpenMemHandle(&unused, (CUipcMemHandle){0}, LAZY), INVALID_VALUE);
    FAILS(cuIpcOpenMemHandle(&unused, new.handle, LAZY), ALREADY_MAPPED);
    OK(cuIpcCloseMemHandle(remote));
    remote = open_handle(new);
    OK(cuMemcpyAsync(local, remote, SIZE, NULL));
    ask(exporter, FREE);
    FAILS(cuStreamSynchronize(NULL), ILLEGAL_ADDRESS);
    OK(cuCtxDestroy(context));
    CHECK(!ATTRIBUTE(MEMORY_TYPE, remote));
}

void play_refused(void) {
    static char host[SIZE];
    int exporter;
    pid_t child = start_part("exporter", "STAND_IN_REFUSE=", &exporter);
    struct reply reply = ask(exporter, ALLOCATE);
    OK(cuInit(0));
    OK(cuCtxCreate(&(CUcontext){0}, 0, 0));
    FAILS(cuIpcOpenMemHandle(&reply.address, reply.handle, LAZY), MAP_FAILED);
    FAILS(cuIpcGetMemHandle(&reply.handle, device_buffer(0)), NOT_SUPPORTED);
    FAILS(cuMemHostRegister(host, SIZE, 0), OUT_OF_MEMORY);
    FAILS(cuMemHostAlloc(&(void *){0}, SIZE, 0), OUT_OF_MEMORY);
    COUNTED(errors, 0);
    close(exporter);
    CHECK(status_of(child) == 0);
}

void test_ipc(void) {
    int exporter;
    pid_t child = start_part("exporter", NULL, &exporter);
    test_mapping(exporter, ALLOCATE);
    test_mapping(exporter, SHADOW);
    test_stale(exporter);
    CUdeviceptr remote = open_handle(ask(exporter, ALLOCATE));
    close(exporter);
    CHECK(status_of(child) == 0);
    FAILS(cuMemsetD8(remote, 0, 1), INVALID_VALUE);
    CHECK(status_of(start_part("refused", "STAND_IN_REFUSE=export,open,pin", NULL)) == 0);
}
