/* Handles to device memory for other processes.
 *
 * A handle names the exporter and two of its descriptors, which the importer opens through /proc. One is the file that
 * holds the memory. The other is the table of exports, where each export has a key until its memory is freed, so the
 * importer can tell at any time whether a handle is stale. The shadow's storage is the exporter's ordinary memory,
 * which the importer reads and writes through /proc/PID/mem. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "driver.h"

#define MAGIC 0x5374616e
#define SLOTS (1u << 18)
#define TABLE_BYTES (SLOTS * sizeof(uint64_t))

struct handle {
    uint32_t magic;
    pid_t pid;
    /* The shadow has no file, and its descriptor is -1. */
    int table_file, storage_file;
    unsigned slot;
    CUdevice device;
    uint64_t key, offset, size;
};
_Static_assert(sizeof(struct handle) <= sizeof(CUipcMemHandle), "a handle fits");

struct import {
    struct handle handle;
    const _Atomic uint64_t *table;
    /* The importer holds either a view of the exporter's file or a descriptor of its memory. */
    char *view;
    int memory;
    unsigned opens;
};

static _Atomic uint64_t *table;
static int table_file = -1;
/* Slot zero is never used. No slot below `first_free` is free, and none from `slots_used` on has been used. */
static unsigned first_free = 1, slots_used = 1;
/* Keys are random from process to process, so that a reused process id matches no old handle. */
static uint64_t first_key;

static bool open_table(void) {
    if (table) return true;
    if (table_file < 0) table_file = memfd_create("stand-in-exports", MFD_CLOEXEC);
    if (table_file < 0 || ftruncate(table_file, TABLE_BYTES) || getentropy(&first_key, sizeof first_key)) return false;
    first_key >>= 1;
    void *range = mmap(NULL, TABLE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, table_file, 0);
    if (range != MAP_FAILED) table = range;
    return table;
}

static CUresult publish(struct region *region) {
    REQUIRE(open_table(), OUT_OF_MEMORY);
    while (first_free < SLOTS && table[first_free]) first_free++;
    REQUIRE(first_free < SLOTS, OUT_OF_MEMORY);
    region->export_slot = first_free;
    table[first_free] = first_key + region->id;
    if (slots_used <= first_free) slots_used = first_free + 1;
    /* Where Yama guards a process's memory, this admits the other children of the same launcher. */
    if (region->kind == SHADOW && getppid() > 1) prctl(PR_SET_PTRACER, getppid(), 0, 0, 0);
    return CUDA_SUCCESS;
}

void withdraw_export(const struct region *region) {
    table[region->export_slot] = 0;
    if (first_free > region->export_slot) first_free = region->export_slot;
}

/* A process that exits frees its memory. */
__attribute__((destructor)) static void withdraw_exports(void) {
    if (initialised_by != getpid()) return;
    for (unsigned slot = 1; slot < slots_used; slot++) table[slot] = 0;
}

/* As with the real driver, an address inside an allocation gives the handle of the whole. */
CUresult cuIpcGetMemHandle(CUipcMemHandle *exported, CUdeviceptr address) {
    ENTER_CONTEXT();
    struct region *region = region_at(address);
    REQUIRE(exported && region && (region->kind == DEVICE || region->kind == SHADOW), INVALID_VALUE);
    if (settings.refuse_export) return CUDA_ERROR_NOT_SUPPORTED;
    if (!region->export_slot) TRY(publish(region));
    struct handle handle = {MAGIC,
                            getpid(),
                            table_file,
                            -1,
                            region->export_slot,
                            region->device,
                            .key = table[region->export_slot],
                            .size = region->size};
    if (region->kind == DEVICE) handle.storage_file = storage_file(region, &handle.offset);
    memset(exported, 0, sizeof *exported);
    memcpy(exported, &handle, sizeof handle);
    return CUDA_SUCCESS;
}

static bool is_withdrawn(const struct import *import) {
    return import->table[import->handle.slot] != import->handle.key;
}

bool is_stale(const struct region *region) { return region->import && is_withdrawn(region->import); }
int remote_memory(const struct region *region) { return region->import ? region->import->memory : -1; }

/* Maps part of a file that another process has open. The result is NULL if there is no such file. */
static void *map_remote(pid_t pid, int descriptor, uint64_t offset, size_t bytes, bool writable) {
    char path[64];
    struct stat status;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", pid, descriptor);
    if (stat(path, &status) || !S_ISREG(status.st_mode) || (uint64_t)status.st_size < offset + bytes) return NULL;
    int file = open(path, (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC);
    if (file < 0) return NULL;
    void *range = mmap(NULL, bytes, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, file, offset);
    close(file);
    return range == MAP_FAILED ? NULL : range;
}

/* How far into its first page the allocation starts. */
static size_t lead_of(const struct handle *handle) { return handle->offset % getpagesize(); }

static void disconnect(struct import *import) {
    if (import->table) munmap((void *)import->table, TABLE_BYTES);
    if (import->view) munmap(import->view, lead_of(&import->handle) + import->handle.size);
    if (import->memory >= 0) close(import->memory);
    free(import);
}

void close_import(const struct region *region) { disconnect(region->import); }

static CUresult map_allocation(struct import *import, CUcontext context, struct region **region) {
    const struct handle *handle = &import->handle;
    size_t lead = lead_of(handle);
    import->view = map_remote(handle->pid, handle->storage_file, handle->offset - lead, lead + handle->size, true);
    REQUIRE(import->view, MAP_FAILED);
    TRY(allocate(MAPPING, context, handle->size, region));
    (*region)->storage = (uintptr_t)import->view + lead;
    return CUDA_SUCCESS;
}

static CUresult map_shadow(struct import *import, CUcontext context, struct region **region) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/mem", import->handle.pid);
    import->memory = open(path, O_RDWR | O_CLOEXEC);
    CUdeviceptr base = unused_shadow_range();
    REQUIRE(import->memory >= 0 && base, MAP_FAILED);
    *region = add_region(MAPPING, context, base, HOST_LIMIT);
    (*region)->storage = 0;
    return CUDA_SUCCESS;
}

static bool overlap(const struct handle *a, const struct handle *b) {
    return a->pid == b->pid && a->storage_file == b->storage_file && a->offset < b->offset + b->size &&
           b->offset < a->offset + a->size;
}

/* A device maps an address of the exporter once. Opening the same handle again in the same context gives the same
 * mapping. A mapping of memory that was at that address before must be closed first. */
static CUresult find_mapping(const struct handle *handle, CUcontext context, struct region **found) {
    struct region *region;
    for (size_t n = 0; (region = nth_region(n)); n++) {
        if (!region->import || region->context->device != context->device) continue;
        if (!overlap(&region->import->handle, handle)) continue;
        REQUIRE(region->import->handle.key == handle->key, ALREADY_MAPPED);
        REQUIRE(region->context == context, ALREADY_MAPPED);
        break;
    }
    *found = region;
    return CUDA_SUCCESS;
}

static CUresult connect_import(struct import *import, CUcontext context, struct region **region) {
    const struct handle *handle = &import->handle;
    import->table = map_remote(handle->pid, handle->table_file, 0, TABLE_BYTES, false);
    REQUIRE(import->table && !is_withdrawn(import), INVALID_HANDLE);
    TRY(find_mapping(handle, context, region));
    if (*region) return CUDA_SUCCESS;
    TRY(handle->storage_file < 0 ? map_shadow(import, context, region) : map_allocation(import, context, region));
    (*region)->import = import;
    (*region)->device = handle->device;
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle exported, unsigned flags) {
    ENTER_CONTEXT();
    struct handle handle;
    memcpy(&handle, &exported, sizeof handle);
    REQUIRE(address && flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, INVALID_VALUE);
    REQUIRE(handle.magic == MAGIC && handle.slot < SLOTS, INVALID_VALUE);
    REQUIRE(handle.pid != getpid(), INVALID_CONTEXT);
    if (settings.refuse_open) return CUDA_ERROR_MAP_FAILED;
    struct import *import = NEW(struct import, handle, .memory = -1);
    struct region *region = NULL;
    CUresult result = connect_import(import, context, &region);
    if (result || region->import != import) disconnect(import);
    TRY(result);
    region->import->opens++;
    counters.ipc_opens++;
    *address = region->base;
    return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
    ENTER_CONTEXT();
    struct region *region = region_at(address);
    REQUIRE(region && region->import && region->base == address, INVALID_VALUE);
    REQUIRE(region->context == context, INVALID_CONTEXT);
    counters.ipc_closes++;
    if (--region->import->opens == 0) retire_region(region);
    return CUDA_SUCCESS;
}
