/* The version, the names of errors, and finding a call by its name. All of these work before cuInit. */
#include <dlfcn.h>

#include "driver.h"

#define ROW(name, value, text) {name, #name, text},
static const struct description {
    CUresult result;
    const char *name, *text;
} descriptions[] = {STAND_IN_RESULTS(ROW)};

static struct description describe(CUresult result) {
    for (size_t i = 0; i < sizeof descriptions / sizeof *descriptions; i++)
        if (descriptions[i].result == result) return descriptions[i];
    return (struct description){0};
}

CUresult cuGetErrorName(CUresult result, const char **name) {
    REQUIRE(name && (*name = describe(result).name), INVALID_VALUE);
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult result, const char **text) {
    REQUIRE(text && (*text = describe(result).text), INVALID_VALUE);
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    REQUIRE(version, INVALID_VALUE);
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

/* The symbol that a caller built for this version means. Only these two calls have forms with other parameters. */
static const char *symbol_for(const char *name, int version) {
    if (!strcmp(name, "cuGetProcAddress") && version >= 12000) return "cuGetProcAddress_v2";
    if (!strcmp(name, "cuCtxCreate") && version >= 11040) return "cuCtxCreate_v3";
    return name;
}

static void *find_call(const char *name, int version) {
    Dl_info self;
    if (strncmp(name, "cu", 2) || name[2] < 'A' || name[2] > 'Z' || !dladdr(descriptions, &self)) return NULL;
    void *library = dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    if (!library) return NULL;
    void *function = dlsym(library, symbol_for(name, version));
    dlclose(library);
    return function;
}

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status) {
    REQUIRE(name && function && version <= CUDA_VERSION, INVALID_VALUE);
    REQUIRE(flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, INVALID_VALUE);
    REQUIRE(flags != CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, NOT_SUPPORTED);
    *function = find_call(name, version);
    if (status) *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

#undef cuGetProcAddress
CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags) {
    TRY(cuGetProcAddress_v2(name, function, version, flags, NULL));
    REQUIRE(*function, NOT_FOUND);
    return CUDA_SUCCESS;
}
