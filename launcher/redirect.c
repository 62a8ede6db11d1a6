/* What `ferrule exec` puts into LD_AUDIT. The dynamic linker shows it each library that it is about to look for, and it
 * answers with Ferrule's if that is one of MPI's.
 *
 * So the program itself chooses the ABI, also when it loads MPI later. Nothing is preloaded, so a sanitizer or a
 * profiler stays the first library.
 *
 * It uses no C library. An auditor would get a second copy of that, and Valgrind cannot run a process that has two. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The names that the other libraries go by. A `*` is any text, and further numbers may follow. MVAPICH's names end in
 * 0, Debian's start with libmpich, Cray's have a compiler's name, and a Python wheel adds a dash and a hash. */
static const struct {
    const char *ours, *theirs;
} NAMES[] = {
    {"libmpi.so.12", "libmpi.so.12 libmpi.so.0 libmpich.so.12 libmpi-*.so.12 libmpi_mt.so.12 libmpi_dbg*.so.12"},
    {"libmpi.so.12", "libmpi_cray*.so.12 libmpi_gnu*.so.12 libmpi_intel*.so.12 libmpi_nvidia*.so.12 libmpich_*.so.3"},
    {"libmpifort.so.12", "libmpifort*.so.12 libmpifort.so.0 libmpichfort.so.12 libmpichf90_*.so.3"},
    {"libmpicxx.so.12", "libmpicxx*.so.12 libmpicxx.so.0 libmpichcxx.so.12"},
    {"libmpi_abi.so.1", "libmpi_abi*.so.1"},
    {"libmpi.so.40", "libmpi.so.40 libmpi-*.so.40"},
    {"libmpi_cxx.so.40", "libmpi_cxx*.so.40"},
    {"libmpi_mpifh.so.40", "libmpi_mpifh*.so.40 libmpi_usempi*.so.40"},
};

/* The environment at the start, and the path of a file beside this library. */
static char **environment, neighbor[PATH_MAX];
static bool has_started, has_open_mpi_s_abi;

static long kernel(long number, long a, long b, long c, long d)
{
#if defined(__x86_64__)
    register long r10 __asm__("r10") = d;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10) : "rcx", "r11", "memory");
    return number;
#elif defined(__aarch64__)
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
    register long x3 __asm__("x3") = d;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
    return x0;
#else
    return syscall(number, a, b, c, d);
#endif
}

/* What follows the `start` of a text, or null if it has another. */
static char *after(const char *text, const char *start)
{
    while (*start && *start == *text)
        start++, text++;
    return *start ? NULL : (char *)text;
}

/* Copies as much of `text` as fits before `limit`, and gives the place of its terminator. */
static char *put(char *at, const char *limit, const char *text)
{
    while (*text && at < limit - 1)
        *at++ = *text++;
    *at = 0;
    return at;
}

static char *file_in(const char *path)
{
    const char *file = path;
    for (; *path; path++)
        file = *path == '/' ? path + 1 : file;
    return (char *)file;
}

/* The entry of the environment that has this `start`, or else the null pointer at its end. */
static char **variable(const char *start)
{
    char **entry = environment;
    while (*entry && !after(*entry, start))
        entry++;
    return entry;
}

/* What follows the last `part` in a text, if there is a text and it has one. */
static char *after_last(const char *text, const char *part)
{
    char *rest = NULL;
    for (; text && *text; text++)
        rest = after(text, part) ?: rest;
    return rest;
}

/* `ferrule exec` names this library in LD_AUDIT, and other auditors may stand before it and after it. */
__attribute__((constructor)) static void find_own_place(int argc, char **argv, char **envp)
{
    environment = envp;
    char *list = after(*variable("LD_AUDIT=") ?: "", "LD_AUDIT=") ?: "";
    char *start = after_last(list, "libferrule_redirect.so") ?: list;
    while (start > list && start[-1] != ':')
        start--;
    for (size_t i = 0; i < PATH_MAX - 1 && start[i] && start[i] != ':'; i++)
        neighbor[i] = start[i];
}

unsigned la_version(unsigned version) { return 1; }

static bool fits(const char *file, const char *pattern)
{
    if (*pattern == '*')
        return fits(file, pattern + 1) || (*file && fits(file + 1, pattern));
    if (!*pattern || *pattern == ' ')
        return !*file || *file == '.';
    return *file == *pattern && fits(file + 1, pattern + 1);
}

static const char *replacement(const char *file)
{
    /* A program that has its MPI already may open it again by the plain name, to make its symbols global. */
    if (has_open_mpi_s_abi && after(file, "libmpi.so") && !*after(file, "libmpi.so"))
        return "libmpi.so.40";
    for (size_t i = 0; i < sizeof NAMES / sizeof *NAMES; i++)
        for (const char *at = NAMES[i].theirs; *at; at++)
            if ((at == NAMES[i].theirs || at[-1] == ' ') && fits(file, at))
                return NAMES[i].ours;
    return NULL;
}

/* Changes a `path` to where it leads, if it is a link. */
static bool follow(char path[PATH_MAX])
{
    static char target[PATH_MAX];
    long length = kernel(SYS_readlinkat, AT_FDCWD, (long)path, (long)target, PATH_MAX - 1);
    if (length <= 0)
        return false;
    target[length] = 0;
    put(*target == '/' ? path : file_in(path), path + PATH_MAX, target);
    return true;
}

/* The dynamic linker holds its lock, and is done with the answer before it asks again. */
char *la_objsearch(const char *name, uintptr_t *cookie, unsigned stage)
{
    enum { MOST_LINKS = 40 };
    static char path[PATH_MAX];
    if (!after(file_in(name), "libmpi"))
        return (char *)name;
    const char *ours = replacement(file_in(name));
    /* The plain name is a link, which tells the ABI. */
    put(path, path + PATH_MAX, name);
    for (int links = 0; !ours && file_in(name) != name && links < MOST_LINKS && follow(path); links++)
        ours = replacement(file_in(path));
    if (!ours)
        return (char *)name;
    has_open_mpi_s_abi |= after_last(ours, ".so.40") != NULL;
    put(file_in(neighbor), neighbor + PATH_MAX, ours);
    return neighbor;
}

/* The bytes that a library's thread-local variables take. */
static size_t tls_of(const struct link_map *library)
{
    const ElfW(Ehdr) *header = (void *)library->l_addr;
    const ElfW(Phdr) *segments = (void *)(library->l_addr + header->e_phoff);
    for (int i = 0; i < header->e_phnum; i++)
        if (segments[i].p_type == PT_TLS)
            return segments[i].p_memsz + segments[i].p_align;
    return 0;
}

/* Runs again what the kernel ran, which is the dynamic linker if that was given the program. */
static void start_again(void)
{
    /* Linux allows 6 MiB of arguments. Only the pages that they fill are touched. */
    static char line[6 << 20], program[PATH_MAX] = "/proc/self/exe";
    long file = kernel(SYS_openat, AT_FDCWD, (long)"/proc/self/cmdline", O_RDONLY | O_CLOEXEC, 0), length = 0, count = 0;
    for (long more; (more = kernel(SYS_read, file, (long)(line + length), sizeof line - length, 0)) > 0;)
        length += more;
    for (long i = 0; i < length; i++)
        count += !line[i];
    char *words[count + 1], **word = words;
    for (long i = 0; i < length; i++)
        if (i == 0 || !line[i - 1])
            *word++ = line + i;
    words[count] = NULL;
    if (count && follow(program))
        kernel(SYS_execve, (long)program, (long)words, (long)environment, 0);
}

/* With an auditor, glibc lays out its threads before it has seen the program's libraries. Their thread-local variables
 * must then fit in what a tunable sets aside, for which `ferrule exec` asks a few KiB. A program with more, as
 * ThreadSanitizer has, starts again with as much as it needs. None of its code has run yet. */
unsigned la_objopen(struct link_map *library, Lmid_t namespace, uintptr_t *cookie)
{
    enum { SPARE = 4096, DIGITS = 20 };
    static const char TUNABLE[] = "glibc.rtld.optional_static_tls=";
    static char tunables[PATH_MAX];
    static size_t needed;
    if (has_started || !*library->l_name || !library->l_addr)
        return 0;
    needed += tls_of(library);
    char **entry = variable("GLIBC_TUNABLES="), *digit = after_last(*entry, TUNABLE);
    size_t granted = 0;
    for (; digit && *digit >= '0' && *digit <= '9'; digit++)
        granted = 10 * granted + *digit - '0';
    /* Under Valgrind, it would start again without that. */
    if (!digit || needed <= granted || after_last(*variable("LD_PRELOAD="), "vgpreload"))
        return 0;

    char number[DIGITS + 1] = "", *first = number + DIGITS, *limit = tunables + sizeof tunables;
    for (size_t rest = needed + SPARE; rest; rest /= 10)
        *--first = '0' + rest % 10;
    if (put(put(put(put(tunables, limit, *entry), limit, ":"), limit, TUNABLE), limit, first) < limit - 1) {
        *entry = tunables;
        start_again();
    }
    return 0;
}

void la_activity(uintptr_t *cookie, unsigned state) { has_started |= state == LA_ACT_CONSISTENT; }
