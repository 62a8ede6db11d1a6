/* Checks that the stand-in driver is as strict as it claims. Run it as `stand-in DIRECTORY/selftest`. */
#include <dlfcn.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "selftest.h"

static unsigned checks;

void check(long long found, long long expected, const char *what, const char *file, int line) {
    __atomic_fetch_add(&checks, 1, __ATOMIC_RELAXED);
    if (found == expected) return;
    fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", file, line, what, found, expected);
    exit(1);
}

CUdeviceptr device_buffer(char value) {
    CUdeviceptr buffer;
    OK(cuMemAlloc(&buffer, SIZE));
    OK(cuMemsetD8(buffer, value, SIZE));
    return buffer;
}

char *pinned_buffer(char value) {
    void *buffer;
    OK(cuMemAllocHost(&buffer, SIZE));
    return memset(buffer, value, SIZE);
}

CUstream new_stream(unsigned flags) {
    CUstream stream;
    OK(cuStreamCreate(&stream, flags));
    return stream;
}

CUevent new_event(void) {
    CUevent event;
    OK(cuEventCreate(&event, CU_EVENT_DEFAULT));
    return event;
}

bool holds(CUdeviceptr buffer, char value) {
    char found[SIZE], expected[SIZE];
    OK(cuMemcpy(AT(found), buffer, SIZE));
    return !memcmp(found, memset(expected, value, SIZE), SIZE);
}

unsigned long long attribute(CUpointer_attribute which, CUdeviceptr address) {
    unsigned long long value = 0;
    OK(cuPointerGetAttributes(1, &which, (void *[]){&value}, address));
    return value;
}

int status_of(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    return WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
}

/* The child is expected to die, so it leaves no core file and no message. */
static pid_t fork_quietly(void) {
    pid_t child = fork();
    if (child == 0) prctl(PR_SET_DUMPABLE, 0, 0, 0, 0), close(STDERR_FILENO);
    return child;
}

bool cpu_faults_at(CUdeviceptr address) {
    pid_t child = fork_quietly();
    if (child == 0) *(volatile char *)address, _exit(0);
    return status_of(child) == -SIGSEGV;
}

pid_t start_part(const char *part, char *setting, int *socket) {
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0);
    pid_t child = fork();
    if (child == 0) {
        if (setting) putenv(setting);
        dup2(ends[1], STDIN_FILENO);
        execl("/proc/self/exe", "selftest", part, NULL);
        _exit(127);
    }
    close(ends[1]);
    if (socket) *socket = ends[0];
    else close(ends[0]);
    return child;
}

static void test_before_init(void) {
    int number;
    const char *name;
    CUcontext context;
    FAILS(cuDeviceGetCount(&number), NOT_INITIALIZED);
    FAILS(cuCtxGetCurrent(&context), NOT_INITIALIZED);
    FAILS(cuPointerGetAttributes(1, &(CUpointer_attribute){2}, (void *[]){&number}, AT(&number)), NOT_INITIALIZED);
    OK(cuDriverGetVersion(&number));
    CHECK(number == CUDA_VERSION);
    OK(cuGetErrorName(600, &name));
    CHECK(!strcmp(name, "CUDA_ERROR_NOT_READY"));
    FAILS(cuGetErrorString(12345, &name), INVALID_VALUE);
    COUNTED(errors, 4);
}

static void test_names(void) {
    void *function;
    CUdriverProcAddressQueryResult status;
    OK(cuGetProcAddress("cuMemAlloc", &function, CUDA_VERSION, 0, &status));
    CHECK(function == cuMemAlloc_v2 && status == CU_GET_PROC_ADDRESS_SUCCESS);
    OK(cuGetProcAddress("malloc", &function, CUDA_VERSION, 0, &status));
    CHECK(!function && status == CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
    CHECK(dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), "cuMemcpyHtoD") == cuMemcpyHtoD_v2);
    pid_t child = fork_quietly();
    if (child == 0) _exit(standInCounter("no such counter"));
    CHECK(status_of(child) == -SIGABRT);
}

static void test_fork(void) {
    pid_t child = fork();
    if (child == 0) _exit(cuDeviceGetCount(&(int){0}));
    CHECK(status_of(child) == CUDA_ERROR_NOT_INITIALIZED);
}

/* The exit status is the number of devices. */
static int play_census(void) {
    int count;
    if (cuInit(0) == CUDA_ERROR_NO_DEVICE) return 0;
    OK(cuDeviceGetCount(&count));
    FAILS(cuDeviceGet(&(CUdevice){0}, count), INVALID_DEVICE);
    return count;
}

static void test_settings(void) {
    CHECK(status_of(start_part("census", "STAND_IN_DEVICES=0", NULL)) == 0);
    CHECK(status_of(start_part("census", "STAND_IN_DEVICES=5", NULL)) == 5);

    char directory[] = P_tmpdir "/selftest.XXXXXX", text[1024] = "";
    CHECK(mkdtemp(directory));
    sprintf(text, "STAND_IN_COUNTS=%s", directory);
    pid_t child = start_part("census", text, NULL);
    CHECK(status_of(child) == 2);
    sprintf(text, "%s/%d", directory, child);
    FILE *file = fopen(text, "r");
    CHECK(file && unlink(text) == 0 && rmdir(directory) == 0);
    text[fread(text, 1, sizeof text - 1, file)] = 0;
    CHECK(!strncmp(text, "copies 0\n", 9) && strstr(text, "\nerrors 1\n"));
    fclose(file);
}

int main(int argc, char **argv) {
    if (argc > 1) {
        if (!strcmp(argv[1], "census")) return play_census();
        if (!strcmp(argv[1], "exporter")) return play_exporter(), 0;
        if (!strcmp(argv[1], "refused")) return play_refused(), 0;
        return fputs("selftest takes no arguments.\n", stderr), 2;
    }
    unsetenv("STAND_IN_DEVICES"), unsetenv("STAND_IN_REFUSE"), unsetenv("STAND_IN_COUNTS");
    test_before_init();
    test_names();
    OK(cuInit(0));
    test_fork();
    test_settings();
    test_contexts();
    void (*const parts[])(void) = {test_memory, test_copies, test_streams, test_ipc};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        CUcontext context;
        OK(cuCtxCreate(&context, 0, 0));
        parts[i]();
        OK(cuCtxDestroy(context));
        COUNTED(pinned_now, 0);
    }
    printf("The stand-in driver passed %u checks.\n", checks);
}
