/* What a process has asked of the driver: read by name, and written to a file at exit. */
#include <limits.h>

#include "driver.h"

struct counters counters;

#define ROW(name) {#name, &counters.name},
static const struct {
    const char *name;
    _Atomic unsigned long long *value;
} table[] = {COUNTERS(ROW)};
#define ROWS (sizeof table / sizeof *table)

unsigned long long standInCounter(const char *name) {
    for (size_t i = 0; i < ROWS; i++)
        if (!strcmp(table[i].name, name)) return *table[i].value;
    fprintf(stderr, "stand-in: there is no counter named %s. They are listed in stand-in.h.\n", name);
    abort();
}

void standInResetCounters(void) {
    for (size_t i = 0; i < ROWS; i++)
        if (table[i].value != &counters.pinned_now) *table[i].value = 0;
    counters.most_copies_pending = counters.copies_pending;
}

/* Launchers and shells may have the library loaded too, so only a process that initialised it writes a file. */
__attribute__((destructor)) static void write_counters(void) {
    const char *directory = getenv("STAND_IN_COUNTS");
    if (!directory || !*directory || initialised_by != getpid()) return;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%d", directory, getpid());
    FILE *file = fopen(path, "we");
    if (!file) return perror(path);
    for (size_t i = 0; i < ROWS; i++) fprintf(file, "%s %llu\n", table[i].name, *table[i].value);
    fclose(file);
}
