/* Which ranks relocate, and the wrappers that are not generated: those that start MPI, and those that return the
 * address of a buffer. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda.h"
#include "relocate.h"
#include "stand-in.h"

static bool relocates;

/* A program that uses only sessions has no MPI_COMM_WORLD, so the rank comes from the launcher. */
static int launched_rank(void) { return atoi(getenv("PMI_RANK") ?: getenv("PMIX_RANK") ?: "0"); }

static void choose(void) {
    const char *ranks = getenv("STAND_IN_RELOCATE") ?: "";
    bool all = !*ranks || !strcmp(ranks, "all");
    if (!all && strcmp(ranks, "odd")) {
        fprintf(stderr, "stand-in: STAND_IN_RELOCATE=%s is not valid. Give all or odd.\n", ranks);
        abort();
    }
    relocates = all || launched_rank() % 2 == 1;
    cuInit(0);
}

static void start(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose);
}

word relocate(word buffer) {
    start();
    return relocates ? (word)standInToShadow((void *)buffer) : buffer;
}

void *find_next(const char *name) {
    /* An interpreter loads MPI privately, where RTLD_NEXT does not look. */
    static const char *const libraries[] = {"libmpi.so.12", "libmpi_abi.so.1", "libmpi.so.40"};
    void *function = dlsym(RTLD_NEXT, name);
    for (size_t i = 0; !function && i < sizeof libraries / sizeof *libraries; i++) {
        void *library = dlopen(libraries[i], RTLD_LAZY | RTLD_NOLOAD);
        if (library) function = dlsym(library, name);
    }
    if (function) return function;
    fprintf(stderr, "stand-in: the program called %s, but has loaded no MPI library that has it.\n", name);
    abort();
}

int MPI_Init(word argc, word argv) {
    start();
    return NEXT(MPI_Init)(argc, argv);
}

int MPI_Init_thread(word argc, word argv, word required, word provided) {
    start();
    return NEXT(MPI_Init_thread)(argc, argv, required, provided);
}

int MPI_Session_init(word info, word handler, word session) {
    start();
    return NEXT(MPI_Session_init)(info, handler, session);
}

/* The number of MPI_WIN_BASE depends on the ABI, but it is the only attribute that holds a device address. */
int MPI_Win_get_attr(word window, word key, void **value, int *found) {
    int error = NEXT(MPI_Win_get_attr)(window, key, value, found);
    if (!error && *found) *value = standInFromShadow(*value);
    return error;
}

#define SHARED_QUERY(name)                                                                                             \
    int name(word window, word rank, word size, word unit, void **base) {                                              \
        int error = NEXT(name)(window, rank, size, unit, base);                                                        \
        if (!error) *base = standInFromShadow(*base);                                                                  \
        return error;                                                                                                  \
    }
SHARED_QUERY(MPI_Win_shared_query)
SHARED_QUERY(MPI_Win_shared_query_c)
