/* Integrates 4 / (1 + x^2) from 0 to 1, each rank taking its share of the strips.
 *
 *     mpicc pi.c -o pi && mpiexec -n 4 ./pi */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    const int strips = 1000000;
    int rank, size;
    double share = 0, pi;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int i = rank; i < strips; i += size) {
        double x = (i + 0.5) / strips;
        share += 4 / (1 + x * x) / strips;
    }
    MPI_Reduce(&share, &pi, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("pi is about %.10f\n", pi);
    MPI_Finalize();
}
