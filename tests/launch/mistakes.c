/* Mistakes for `mpiexec --check`, and a lopsided program for `--profile`. Usage: mistakes NAME, on two ranks. */
#include <mpi.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IS(name) (!strcmp(argv[1], name))

int main(int argc, char **argv)
{
    static int data[1 << 16], result[4];
    int rank;
    MPI_Request request;
    MPI_Datatype pair;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Type_contiguous(2, MPI_INT, &pair);
    MPI_Type_commit(&pair);

    int count = IS("long-types") ? 1 << 16 : 4;
    if (rank == 0) {
        MPI_Isend(data, count / 2, pair, 1, 5, WORLD, &request); /* the send */
        data[3] += IS("changed");
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        MPI_Recv(data, count, IS("types") || IS("long-types") ? MPI_FLOAT : MPI_INT, 0, 5, WORLD, MPI_STATUS_IGNORE); /* the receive */
    }
    if (IS("lopsided") && rank == 1)
        usleep(500000);
    if (IS("kinds") && rank == 1)
        MPI_Barrier(WORLD);
    MPI_Allreduce(data, result, IS("counts") ? 1 + rank : 4, MPI_INT, IS("operations") && rank ? MPI_MAX : MPI_SUM, WORLD);
    MPI_Bcast(data, 4, MPI_INT, IS("roots") ? rank : 0, WORLD);

    if (!IS("leftovers"))
        MPI_Type_free(&pair);
    else if (rank == 0)
        MPI_Isend(data, 1, MPI_INT, 1, 9, WORLD, &request);
    MPI_Finalize();
}
