/* The stand-in driver's counters for this process. A real driver has none, and the checks of them are then left out. */
#ifndef COUNTERS_H
#define COUNTERS_H
#include "../../programs/check.h"
#include <dlfcn.h>

/* A function of the driver, or NULL if the driver lacks it or is not loaded. */
static inline void *driver_symbol(const char *name)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), *symbol = driver ? dlsym(driver, name) : NULL;
    if (driver)
        dlclose(driver);
    return symbol;
}

static inline void check_count(const char *name, unsigned long long least, unsigned long long most, const char *file,
                               int line)
{
    unsigned long long (*counter)(const char *) = driver_symbol("standInCounter");
    if (counter && (counter(name) < least || counter(name) > most)) {
        fprintf(stderr, "%s:%d: %s is %llu, not from %llu to %llu\n", file, line, name, counter(name), least, most);
        exit(1);
    }
}

#define COUNTED(name, least, most) check_count(#name, least, most, __FILE__, __LINE__)
#define ANY (~0ULL)

/* The programs here use only streams of their own that do not block, so any of these is the library's doing. */
static inline void check_manners(void)
{
    COUNTED(device_waits, 0, 0);
    COUNTED(default_stream_uses, 0, 0);
}

static inline void reset_counters(void)
{
    void (*reset)(void) = driver_symbol("standInResetCounters");
    check_manners();
    if (reset)
        reset();
}

/* Whether the job's transport and settings call for this way of copying a long message. Whoever starts the job lists
 * them in EXPECTED_WAYS: "pinned" or "pageable" for staging, and "handles" if devices can be reached directly. */
static inline int expects(const char *way)
{
    CHECK(getenv("EXPECTED_WAYS"));
    return strstr(getenv("EXPECTED_WAYS"), way) != NULL;
}

#endif
