/* Counts the ranks and the nodes with little memory and few connections, and prints both on rank 0. The job then lasts
 * until rank 0's input has ended.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int rank, counts[2] = {1, atoi(getenv("MPI_LOCALRANKID")) == 0};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce(MPI_IN_PLACE, counts, 2, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) {
        printf("%d ranks on %d nodes\n", counts[0], counts[1]);
        while (getchar() != EOF) continue;
    }
    return MPI_Finalize();
}
