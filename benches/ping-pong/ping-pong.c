/* Prints the one-way latency of 8 bytes, in nanoseconds: the best of several batches. ping-pong.rs is the same. */
#include <mpi.h>
#include <stdio.h>

enum { BATCHES = 20, TRIPS = 20000 };

int main(int argc, char **argv)
{
    int rank;
    double value = 0, best = 1e9;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int batch = 0; batch < BATCHES; batch++) {
        double start = MPI_Wtime();
        for (int turn = 0; turn < 2 * TRIPS; turn++) {
            if (turn % 2 == rank)
                MPI_Send(&value, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD);
            else
                MPI_Recv(&value, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        double nanoseconds = (MPI_Wtime() - start) * 1e9 / (2 * TRIPS);
        best = nanoseconds < best ? nanoseconds : best;
    }
    if (rank == 0)
        printf("%.0f\n", best);
    MPI_Finalize();
}
