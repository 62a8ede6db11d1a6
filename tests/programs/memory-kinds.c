/* A session grants the kinds of memory that it was asked for and supports, and its objects report the same.
 * ranks: 1
 */
#include "check.h"

#define KINDS "mpi_memory_alloc_kinds"
#define ASSERTED "mpi_assert_memory_alloc_kinds"
#define REQUESTED "rocm:device,cuda:device, mpi:alloc_mem,mpi:other,system,cuda:managed,cuda:other,cuda:host,cuda"
#define GRANTED "mpi,system,cuda:device,mpi:alloc_mem,cuda:managed,cuda:host,cuda"

static MPI_Info info;

/* Whether `info`, which this frees, has the value. */
static int has(const char *key, const char *expected)
{
    char value[MPI_MAX_INFO_VAL + 1] = "not set";
    int room = sizeof value, flag;
    MPI_Info_get_string(info, key, &room, value, &flag);
    MPI_Info_free(&info);
    return !strcmp(value, expected);
}

static MPI_Info hint(const char *key, const char *value)
{
    MPI_Info made;
    MPI_Info_create(&made);
    MPI_Info_set(made, key, value);
    return made;
}

int main(int argc, char **argv)
{
    MPI_Info gpu = hint(KINDS, "rocm");
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm, twin;
    MPI_Win win;
    MPI_File file;
    MPI_Session_init(hint(KINDS, REQUESTED), MPI_ERRORS_ARE_FATAL, &session);
    CHECK(!MPI_Session_get_info(session, &info) && has(KINDS, GRANTED));
    MPI_Group_from_session_pset(session, "mpi://SELF", &group);
    MPI_Comm_create_from_group(group, "kinds", gpu, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_dup_with_info(comm, hint(ASSERTED, "system"), &twin);
    CHECK(!MPI_Comm_get_info(twin, &info) && has(KINDS, GRANTED));
    CHECK(!MPI_Comm_get_info(twin, &info) && has(ASSERTED, "system"));
    MPI_Comm_set_info(comm, hint(ASSERTED, "system,rocm"));
    CHECK(!MPI_Comm_get_info(comm, &info) && has(ASSERTED, "not set"));
    MPI_Comm_set_info(comm, hint(ASSERTED, "system,cuda:device"));
    CHECK(!MPI_Comm_get_info(comm, &info) && has(ASSERTED, "system,cuda:device"));

    MPI_Win_create_dynamic(gpu, comm, &win);
    CHECK(!MPI_Win_get_info(win, &info) && has(KINDS, GRANTED));
    MPI_Win_free(&win);
    MPI_File_open(comm, "kinds.tmp", MPI_MODE_CREATE | MPI_MODE_WRONLY | MPI_MODE_DELETE_ON_CLOSE, gpu, &file);
    CHECK(!MPI_File_get_info(file, &info) && has(KINDS, GRANTED));
    MPI_File_close(&file);

    MPI_Init(&argc, &argv);
    MPI_Comm_set_info(MPI_COMM_WORLD, gpu);
    CHECK(!MPI_Comm_get_info(MPI_COMM_WORLD, &info) && has(KINDS, "mpi,system"));
    MPI_Finalize();
    return MPI_Session_finalize(&session);
}
