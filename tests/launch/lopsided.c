/* Programs with a planted cause of lost time. Usage: lopsided NAME ROUNDS MILLISECONDS. Rank 2 is to blame. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define IS(name) (!strcmp(argv[1], name))
enum { CULPRIT = 2, HALO = 4096 };

static char out[2][HALO], in[2][HALO];

static void exchange_halos(int rank, int size, MPI_Comm grid) {
    MPI_Request requests[4];
    for (int side = 0; side < 2; side++) {
        const int neighbour = (rank + (side ? 1 : size - 1)) % size;
        MPI_Irecv(in[side], HALO, MPI_BYTE, neighbour, side, grid, &requests[side]);
        MPI_Isend(out[side], HALO, MPI_BYTE, neighbour, !side, grid, &requests[2 + side]);
    }
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE); /* the wait for halos */
}

int main(int argc, char **argv) {
    int rank, size;
    double residual = 1;
    MPI_Comm grid;
    MPI_Init(&argc, &argv);
    MPI_Comm_dup(MPI_COMM_WORLD, &grid);
    MPI_Comm_set_name(grid, argc > 4 ? argv[4] : "grid");
    MPI_Comm_rank(grid, &rank);
    MPI_Comm_size(grid, &size);
    const int delay = 1000 * atoi(argv[3]);
    MPI_Barrier(grid);
    if (rank == 0) puts("running");

    for (int round = 0; round < atoi(argv[2]); round++) {
        if (delay > 0) usleep(rank == CULPRIT ? delay : delay / 4);
        if (IS("halos") || IS("solver")) exchange_halos(rank, size, grid);
        if (IS("allreduce") || IS("solver"))
            MPI_Allreduce(MPI_IN_PLACE, &residual, 1, MPI_DOUBLE, MPI_MAX, grid); /* the allreduce */
        if (IS("reduce")) MPI_Reduce(&rank, in, 1, MPI_INT, MPI_SUM, 0, grid);
        if (IS("late-sender") && rank == CULPRIT) MPI_Send(out, 100, MPI_BYTE, 1, 9, grid); /* the send */
        if (IS("late-sender") && rank == 1)
            MPI_Recv(in, 100, MPI_BYTE, MPI_ANY_SOURCE, 9, grid, MPI_STATUS_IGNORE); /* the receive */
    }
    MPI_Comm_free(&grid);
    return MPI_Finalize();
}
