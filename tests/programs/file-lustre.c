/* A new file on Lustre gets the stripes that the hints ask for, and an old one's own stripes count instead of the hints.
 * Three functions here stand in for Lustre, which the test does not have.
 * ranks: 1 3
 */
#define _GNU_SOURCE
#include "check.h"
#include <stdarg.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

/* The one file's layout, and how often it has been set. */
static struct layout {
    uint32_t magic, pattern;
    uint64_t object[2];
    uint32_t stripe_size;
    uint16_t stripe_count, first_server;
} layout;
static int layouts_set;

int statfs64(const char *path, struct statfs64 *found)
{
    int outcome = syscall(SYS_statfs, path, found);
    if (!strcmp(path, "."))
        found->f_type = 0x0bd00bd0;
    return outcome;
}

int ioctl(int file, unsigned long request, ...)
{
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (request != _IOW('f', 154, long))
        return syscall(SYS_ioctl, file, request, argument);
    layout = *(struct layout *)argument;
    layouts_set++;
    return 0;
}

ssize_t fgetxattr(int file, const char *name, void *value, size_t room)
{
    if (strcmp(name, "lustre.lov") || !layouts_set)
        return syscall(SYS_fgetxattr, file, name, value, room);
    memcpy(value, &layout, sizeof layout);
    return sizeof layout;
}

static int reports(MPI_File file, const char *key, const char *expected)
{
    char value[MPI_MAX_INFO_VAL + 1] = "";
    int is_set;
    MPI_Info info;
    MPI_File_get_info(file, &info);
    MPI_Info_get(info, key, MPI_MAX_INFO_VAL, value, &is_set);
    MPI_Info_free(&info);
    return !strcmp(value, expected);
}

/* Whatever is asked for, the file has the stripes of its first opening, rounded up to Lustre's 64 KiB. */
static void open_with(int mode, const char *unit, const char *factor)
{
    MPI_Info info;
    MPI_File file;
    MPI_Info_create(&info);
    MPI_Info_set(info, "striping_unit", unit);
    MPI_Info_set(info, "striping_factor", factor);
    CHECK(MPI_File_open(MPI_COMM_WORLD, "data", MPI_MODE_CREATE | MPI_MODE_WRONLY | mode, info, &file) == MPI_SUCCESS);
    MPI_File_set_info(file, info);
    CHECK(reports(file, "striping_unit", "131072") && reports(file, "striping_factor", "3"));
    MPI_File_close(&file);
    MPI_Info_free(&info);
}

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    open_with(MPI_MODE_EXCL, "100000", "3");
    open_with(MPI_MODE_DELETE_ON_CLOSE, "4M", "8");
    CHECK(layouts_set == (rank == 0));
    return MPI_Finalize();
}
