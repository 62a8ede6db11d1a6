/* Initialisation, the settings, and the lock and checks with which every call begins. */
#include <pthread.h>

#include "driver.h"

struct settings settings;
_Atomic pid_t initialised_by;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* A thread that holds the lock can call the driver only from a host function, which is forbidden. */
static _Thread_local bool holds_lock;
/* As with the real driver, the child of a process that has initialised it cannot use it. */
static bool forked;

CUresult fail(CUresult result, const char *function, const char *unmet) {
    counters.errors++;
    if (getenv("STAND_IN_EXPLAIN")) {
        const char *name;
        cuGetErrorName(result, &name);
        fprintf(stderr, "stand-in: process %d: %s: %s requires %s\n", getpid(), name, function, unmet);
    }
    return result;
}

CUresult enter(void) {
    REQUIRE(initialised_by && !forked, NOT_INITIALIZED);
    REQUIRE(!holds_lock, NOT_PERMITTED);
    pthread_mutex_lock(&lock);
    holds_lock = true;
    return CUDA_SUCCESS;
}

void leave(const CUresult *entered) {
    if (*entered != CUDA_SUCCESS) return;
    holds_lock = false;
    pthread_mutex_unlock(&lock);
}

void *resize(void *block, size_t bytes) {
    block = realloc(block, bytes);
    if (!block) perror("stand-in: cannot allocate host memory"), abort();
    return block;
}

static void reject(const char *variable, const char *remedy) {
    fprintf(stderr, "stand-in: %s=%s is not valid. Give %s.\n", variable, getenv(variable), remedy);
    abort();
}

static void read_devices(void) {
    const char *text = getenv("STAND_IN_DEVICES");
    char *end;
    long devices = strtol(text && *text ? text : "2", &end, 10);
    if (*end || devices < 0 || devices > MOST_DEVICES) reject("STAND_IN_DEVICES", "a number from 0 to 16");
    settings.devices = devices;
}

static void read_refusals(void) {
    char *list = strdupa(getenv("STAND_IN_REFUSE") ?: ""), *rest;
    for (char *word = strtok_r(list, ", ", &rest); word; word = strtok_r(NULL, ", ", &rest)) {
        if (!strcmp(word, "export")) settings.refuse_export = true;
        else if (!strcmp(word, "open")) settings.refuse_open = true;
        else if (!strcmp(word, "pin")) settings.refuse_pin = true;
        else reject("STAND_IN_REFUSE", "a list of export, open and pin");
    }
}

static void note_fork(void) { forked = true; }

static void initialise(void) {
    read_devices();
    read_refusals();
    pthread_atfork(NULL, NULL, note_fork);
    if (settings.devices > 0) initialised_by = getpid();
}

CUresult cuInit(unsigned flags) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    REQUIRE(flags == 0, INVALID_VALUE);
    REQUIRE(!forked, NOT_INITIALIZED);
    pthread_once(&once, initialise);
    REQUIRE(settings.devices > 0, NO_DEVICE);
    return CUDA_SUCCESS;
}
