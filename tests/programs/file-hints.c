/* A file reports the hints in force, whichever call has set them, and they decide which rank makes which system call.
 * ranks: 4
 */
#define _GNU_SOURCE
#include "check.h"
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { STRIPE = 64 << 10, COUNT = 5 * STRIPE / sizeof(int), MOST_CALLS = 1 << 10 };
/* The ranks are all on one node, or each on its own. */
static int rank, size, is_one_node;

/* The library's reads and writes come through here. */
static struct call { long offset, length; } calls[MOST_CALLS];
static int call_count;

static ssize_t record(long number, int file, void *data, size_t length, off64_t offset)
{
    calls[call_count++ % MOST_CALLS] = (struct call){offset, length};
    return syscall(number, file, data, length, offset);
}

ssize_t pwrite64(int file, const void *data, size_t length, off64_t offset)
{
    return record(SYS_pwrite64, file, (void *)data, length, offset);
}

ssize_t pread64(int file, void *data, size_t length, off64_t offset)
{
    return record(SYS_pread64, file, data, length, offset);
}

/* Keys and values, up to a null key. They last until the next call. */
static MPI_Info hints(const char *key, ...)
{
    static MPI_Info info = MPI_INFO_NULL;
    va_list rest;
    if (info != MPI_INFO_NULL)
        MPI_Info_free(&info);
    MPI_Info_create(&info);
    for (va_start(rest, key); key; key = va_arg(rest, const char *))
        MPI_Info_set(info, key, va_arg(rest, const char *));
    va_end(rest);
    return info;
}

static MPI_File open_with(MPI_Info info)
{
    MPI_File file;
    MPI_File_open(MPI_COMM_WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, info, &file);
    return file;
}

/* Whether a hint has this value, or with a null one, is not reported. */
static int reports(MPI_File file, const char *key, const char *expected)
{
    char value[MPI_MAX_INFO_VAL + 1] = "";
    int is_set;
    MPI_Info info;
    MPI_File_get_info(file, &info);
    MPI_Info_get(info, key, MPI_MAX_INFO_VAL, value, &is_set);
    MPI_Info_free(&info);
    return expected ? is_set && !strcmp(value, expected) : !is_set;
}

static void reporting(void)
{
    MPI_Info all;
    MPI_File file = open_with(MPI_INFO_NULL);
    CHECK(reports(file, "cb_nodes", is_one_node ? "1" : "4") && reports(file, "cb_buffer_size", "4194304"));
    CHECK(reports(file, "collective_buffering", "true") && reports(file, "romio_cb_write", "automatic"));
    CHECK(reports(file, "striping_unit", NULL) && reports(file, "cb_config_list", NULL));

    MPI_File_set_info(file, hints("romio_cb_read", " Enable", "cb_buffer_size", "1M", "romio_ds_write", "enable", "colour", "red", NULL));
    CHECK(reports(file, "romio_cb_read", "enable") && reports(file, "cb_buffer_size", "1048576"));
    CHECK(reports(file, "romio_ds_write", "disable") && reports(file, "colour", NULL));

    /* A bad value changes nothing, and rank 0's count for all. */
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native",
                      hints("romio_cb_read", "perhaps", "cb_buffer_size", "-1", "striping_unit", "0", "cb_config_list", "*:x",
                            "striping_factor", rank == 0 ? "2" : "3", "ind_wr_buffer_size", "99999999999999999999", NULL));
    CHECK(reports(file, "romio_cb_read", "enable") && reports(file, "cb_buffer_size", "1048576"));
    CHECK(reports(file, "striping_unit", NULL) && reports(file, "cb_config_list", NULL));
    CHECK(reports(file, "striping_factor", "2") && reports(file, "romio_aggregator_list", is_one_node ? "0 2" : "0 1 2 3"));
    CHECK(reports(file, "ind_wr_buffer_size", "4194304"));

    MPI_File_set_info(file, hints("striping_unit", "16777216", "cb_config_list", "no-such-host:1", NULL));
    CHECK(reports(file, "cb_buffer_size", "16777216") && reports(file, "cb_config_list", NULL));
    CHECK(reports(file, "cb_nodes", is_one_node ? "2" : "4"));

    /* What is reported can be changed and given back. */
    MPI_File_get_info(file, &all);
    MPI_Info_set(all, "cb_nodes", "1000");
    MPI_File_set_info(file, all);
    MPI_Info_free(&all);
    CHECK(reports(file, "cb_nodes", "4") && reports(file, "striping_unit", "16777216"));

    char list[MPI_MAX_PROCESSOR_NAME + 8];
    int length;
    MPI_Get_processor_name(list, &length);
    MPI_File_set_info(file, hints("cb_config_list", strcat(list, ":3,*:0"), NULL));
    CHECK(!is_one_node || reports(file, "cb_nodes", "3"));
    MPI_File_set_info(file, hints("cb_config_list", "*:2", NULL));
    CHECK(reports(file, "cb_config_list", "*:2") && reports(file, "cb_nodes", is_one_node ? "2" : "4"));
    MPI_File_close(&file);
}

/* The ranks take turns in runs of so many integers, each of which is its own place. Gives this rank's system calls. */
static int access_in_turns(MPI_File file, int run, int count, int writing)
{
    MPI_Datatype block, turns;
    int *data = malloc(count * sizeof *data);
    MPI_Type_contiguous(run, MPI_INT, &block);
    MPI_Type_create_resized(block, 0, size * run * sizeof *data, &turns);
    MPI_Type_commit(&turns);
    MPI_File_set_view(file, rank * run * sizeof *data, MPI_INT, turns, "native", MPI_INFO_NULL);
    for (int i = 0; i < count; i++)
        data[i] = writing ? (i / run * size + rank) * run + i % run : -1;
    call_count = 0;
    if (writing)
        MPI_File_write_all(file, data, count, MPI_INT, MPI_STATUS_IGNORE);
    else
        MPI_File_read_all(file, data, count, MPI_INT, MPI_STATUS_IGNORE);
    for (int i = 0; i < count; i++)
        CHECK(data[i] == (i / run * size + rank) * run + i % run);
    MPI_Type_free(&block);
    MPI_Type_free(&turns);
    free(data);
    return call_count;
}

/* Ranks 0 and 2 are the aggregators. Each writes every other stripe, whole, and nobody else touches the file. */
static void whole_stripes(MPI_Info info, int run, int count)
{
    MPI_File file = open_with(info);
    MPI_File_set_info(file, hints("striping_unit", "65536", "striping_factor", "2", is_one_node ? NULL : "cb_nodes", "2", NULL));
    for (int writing = 1; writing >= 0; writing--) {
        CHECK(access_in_turns(file, run, count, writing) == (rank % 2 ? 0 : size * count * sizeof(int) / STRIPE / 2));
        for (int i = 0; i < call_count; i++)
            CHECK(calls[i].offset % (2 * STRIPE) == rank / 2 * STRIPE && calls[i].length == STRIPE);
    }
    MPI_File_close(&file);
}

static void going_alone(void)
{
    MPI_File file = open_with(hints("romio_cb_write", "DISABLE", "cb_nodes", "1", NULL));
    CHECK(access_in_turns(file, 256, COUNT, 1) == COUNT / 256);
    CHECK((access_in_turns(file, 256, COUNT, 0) > 0) == (rank == 0));
    MPI_File_set_info(file, hints("collective_buffering", "false", NULL));
    CHECK(access_in_turns(file, 256, COUNT, 0) == 1);
    MPI_File_set_info(file, hints("romio_ds_read", "disable", NULL));
    CHECK(access_in_turns(file, 256, COUNT, 0) == COUNT / 256);

    /* These holes are too long to be read unasked. */
    MPI_File_set_info(file, hints("romio_ds_read", "automatic", NULL));
    CHECK(access_in_turns(file, 1024, COUNT, 0) == COUNT / 1024);
    MPI_File_set_info(file, hints("romio_ds_read", "enable", "ind_rd_buffer_size", "65536", NULL));
    CHECK(access_in_turns(file, 1024, COUNT, 0) == COUNT / 1024 / 4);
    for (int i = 0; i < call_count; i++)
        CHECK(calls[i].length <= 65536);

    /* Blocks that do not interleave need no aggregator. */
    MPI_File_set_info(file, hints("collective_buffering", "true", "romio_cb_write", "automatic", NULL));
    CHECK(access_in_turns(file, COUNT, COUNT, 1) == 1 && access_in_turns(file, COUNT, COUNT, 0) == 1);
    MPI_File_close(&file);
}

int main(int argc, char **argv)
{
    MPI_Comm node;
    int neighbours;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &neighbours);
    MPI_Comm_free(&node);
    is_one_node = neighbours == size;
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    reporting();
    whole_stripes(MPI_INFO_NULL, 5, COUNT);
    whole_stripes(hints("cb_buffer_size", "4096", NULL), 5, COUNT);
    whole_stripes(hints("romio_cb_read", "enable", "romio_cb_write", "enable", NULL), COUNT, COUNT);
    /* These are longer than what a rank brings to one round. */
    whole_stripes(hints("romio_no_indep_rw", "true", NULL), 30 * COUNT, 30 * COUNT);
    whole_stripes(MPI_INFO_NULL, 3, 9 * COUNT);
    going_alone();
    return MPI_Finalize();
}
