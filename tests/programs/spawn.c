/* A job spawns another, whose ranks get their arguments byte for byte; the two merge, and meet again through a published
 * port. Ports that lead nowhere are errors.
 * ranks: 1 2
 */
#include "check.h"

static char *const ARGUMENT = "a 'b' $c\xff";

static char farewell[4 << 20];

static void count_ranks(MPI_Comm inter, int high)
{
    MPI_Comm merged;
    int ours, theirs, total = 1;
    MPI_Comm_size(inter, &ours);
    MPI_Comm_remote_size(inter, &theirs);
    MPI_Intercomm_merge(inter, high, &merged);
    MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_INT, MPI_SUM, merged);
    CHECK(total == ours + theirs && (high ? ours : theirs) == 2);
    MPI_Comm_free(&merged);
    MPI_Comm_disconnect(&inter);
}

int main(int argc, char **argv)
{
    char port[MPI_MAX_PORT_NAME] = "";
    int rank;
    MPI_Comm inter;
    MPI_Info impatient;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_get_parent(&inter);
    if (inter != MPI_COMM_NULL) {
        CHECK(argc == 2 && !strcmp(argv[1], ARGUMENT));
        count_ranks(inter, 1);
        MPI_Lookup_name("meeting", MPI_INFO_NULL, port);
        MPI_Comm_connect(port, MPI_INFO_NULL, 1, MPI_COMM_WORLD, &inter);
        /* Finalize must see a freed send to another job through. */
        MPI_Request request;
        MPI_Isend(memset(farewell, 1, sizeof farewell), sizeof farewell, MPI_CHAR, 0, 0, inter, &request);
        MPI_Request_free(&request);
        return MPI_Finalize();
    }

    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    const char *allowed = getenv("FERRULE_TRANSPORTS");
    if (allowed && !strcmp(allowed, "shm")) {
        int code = MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter, MPI_ERRCODES_IGNORE);
        FAILS(code, MPI_ERR_OTHER, "Add tcp");
        return MPI_Finalize();
    }
    if (rank == 0) {
        MPI_Open_port(MPI_INFO_NULL, port);
        MPI_Publish_name("meeting", MPI_INFO_NULL, port);
    }
    MPI_Info_create(&impatient);
    MPI_Info_set(impatient, "timeout", "0.05");
    FAILS(MPI_Comm_connect(port, impatient, 0, MPI_COMM_WORLD, &inter), MPI_ERR_PORT, "nobody accepted");
    FAILS(MPI_Comm_connect("nonsense", MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter), MPI_ERR_PORT, "nonsense");

    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_spawn(argv[0], (char *[]){ARGUMENT, NULL}, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter, MPI_ERRCODES_IGNORE);
    count_ranks(inter, 0);
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter);
    for (int child = 0; child < 2 && rank == 0; child++) {
        MPI_Recv(memset(farewell, 0, sizeof farewell), sizeof farewell, MPI_CHAR, child, 0, inter, MPI_STATUS_IGNORE);
        CHECK(farewell[sizeof farewell - 1] == 1);
    }
    MPI_Finalize();
}
