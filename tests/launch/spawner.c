/* Spawns two copies of itself with an awkward argument, finds a name that it has published, and prints what came back. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    char *arguments[] = {"two words; $x", NULL}, port[MPI_MAX_PORT_NAME], found[MPI_MAX_PORT_NAME];
    int rank, right = 0, children = 0;
    MPI_Comm other;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_get_parent(&other);
    if (other == MPI_COMM_NULL) {
        if (rank == 0) {
            MPI_Open_port(MPI_INFO_NULL, port);
            MPI_Publish_name("a service", MPI_INFO_NULL, port);
        }
        MPI_Comm_spawn(argv[0], arguments, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE);
        MPI_Bcast(port, sizeof port, MPI_CHAR, rank == 0 ? MPI_ROOT : MPI_PROC_NULL, other);
    } else {
        MPI_Bcast(port, sizeof port, MPI_CHAR, 0, other);
        MPI_Lookup_name("a service", MPI_INFO_NULL, found);
        right = argc == 2 && strcmp(argv[1], arguments[0]) == 0 && strcmp(port, found) == 0;
    }
    MPI_Allreduce(&right, &children, 1, MPI_INT, MPI_SUM, other);
    if (children > 0 && rank == 0) {
        MPI_Unpublish_name("a service", MPI_INFO_NULL, port);
        printf("%d children got it right\n", children);
    }
    MPI_Comm_disconnect(&other);
    return MPI_Finalize();
}
