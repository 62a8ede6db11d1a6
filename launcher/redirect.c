/* What `ferrule exec` puts into LD_AUDIT. The dynamic linker shows it each library that it is about to look for, and it
 * answers with Ferrule's if that is one of MPI's.
 *
 * So the program itself chooses the ABI, also when it loads MPI later. Nothing is preloaded, so a sanitizer or a
 * profiler stays the first library. It is C because it is loaded into every process, and must be small. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fnmatch.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The names that the other libraries go by, each also with further numbers after it. The first that fits counts.
 * MVAPICH's end in 0, Debian's start with libmpich, and Cray's have a compiler's name. */
static const struct {
    const char *theirs, *ours;
} NAMES[] = {
    {"libmpi?(ch)fort?(_*).so.@(12|0)", "libmpifort.so.12"},
    {"libmpi?(ch)cxx?(_*).so.@(12|0)", "libmpicxx.so.12"},
    {"libmpi?(ch).so.@(12|0)", "libmpi.so.12"},
    {"libmpi_@(cray|gnu|intel|nvidia|amd|aocc)*.so.12", "libmpi.so.12"},
    {"libmpi_abi.so.1", "libmpi_abi.so.1"},
    {"libmpi.so.40", "libmpi.so.40"},
    {"libmpi_cxx.so.40", "libmpi_cxx.so.40"},
    {"libmpi_@(mpifh|usempif08|usempi_ignore_tkr)?(-gfortran).so.40", "libmpi_mpifh.so.40"},
};

static char **arguments;
static bool has_started, has_open_mpi_s_abi;

__attribute__((constructor)) static void remember_arguments(int argc, char **argv) { arguments = argv; }

unsigned la_version(unsigned version) { return 1; }

static const char *replacement(const char *file)
{
    /* A program that has its MPI already may open it again by the plain name, to make its symbols global. */
    if (has_open_mpi_s_abi && strcmp(file, "libmpi.so") == 0)
        return "libmpi.so.40";
    for (size_t i = 0; strncmp(file, "libmpi", 6) == 0 && i < sizeof NAMES / sizeof *NAMES; i++) {
        char pattern[128];
        snprintf(pattern, sizeof pattern, "%s?(.[0-9]*)", NAMES[i].theirs);
        if (fnmatch(pattern, file, FNM_EXTMATCH) == 0)
            return NAMES[i].ours;
    }
    return NULL;
}

/* The dynamic linker holds its lock, and is done with the answer before it asks again. */
char *la_objsearch(const char *name, uintptr_t *cookie, unsigned stage)
{
    static char path[PATH_MAX];
    const char *ours = replacement(basename(name));
    /* The plain name is a link, which tells the ABI. */
    if (!ours && strncmp(basename(name), "libmpi", 6) == 0 && strchr(name, '/') && realpath(name, path))
        ours = replacement(basename(path));
    Dl_info self;
    if (!ours || !dladdr(path, &self))
        return (char *)name;
    has_open_mpi_s_abi |= strstr(ours, ".so.40") != NULL;
    snprintf(path, sizeof path, "%.*s%s", (int)(basename(self.dli_fname) - self.dli_fname), self.dli_fname, ours);
    return path;
}

/* The bytes of a library's thread-local variables, if they must be at a fixed place in each thread. */
static size_t static_tls_of(const struct link_map *library)
{
    const ElfW(Dyn) *entry = library->l_ld;
    while (entry->d_tag != DT_NULL && entry->d_tag != DT_FLAGS)
        entry++;
    if (entry->d_tag == DT_NULL || !(entry->d_un.d_val & DF_STATIC_TLS) || !library->l_addr)
        return 0;
    const ElfW(Ehdr) *header = (void *)library->l_addr;
    const ElfW(Phdr) *segments = (void *)(library->l_addr + header->e_phoff);
    for (int i = 0; i < header->e_phnum; i++)
        if (segments[i].p_type == PT_TLS)
            return segments[i].p_memsz + segments[i].p_align;
    return 0;
}

/* With an auditor, glibc lays out its threads before it has seen the program's libraries, and leaves them about 1 KiB.
 * ThreadSanitizer and jemalloc need more. The program then starts again, before any of its code has run, with that. */
unsigned la_objopen(struct link_map *library, Lmid_t namespace, uintptr_t *cookie)
{
    static const char TUNABLE[] = "glibc.rtld.optional_static_tls=";
    static size_t needed;
    if (has_started || !*library->l_name || (needed += static_tls_of(library)) <= 1024)
        return 0;
    const char *tunables = getenv("GLIBC_TUNABLES") ?: "";
    size_t granted = 0;
    for (const char *at = tunables; (at = strstr(at, TUNABLE)); at++)
        granted = strtoul(at + strlen(TUNABLE), NULL, 0);
    char *more, program[PATH_MAX];
    if (needed > granted && realpath("/proc/self/exe", program) &&
        asprintf(&more, "%s%s%s%zu", tunables, *tunables ? ":" : "", TUNABLE, needed + 4096) > 0) {
        setenv("GLIBC_TUNABLES", more, true);
        execv(program, arguments);
    }
    return 0;
}

void la_activity(uintptr_t *cookie, unsigned state) { has_started |= state == LA_ACT_CONSISTENT; }
