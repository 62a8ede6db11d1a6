/* The heat equation on a square plate whose top edge is hot, by Jacobi iteration.
 *
 * The ranks split the rows, trade the rows at their borders in every step, and write one file together: N x N doubles.
 * heat.f90 and heat.rs write the same bytes, on any number of ranks up to N.
 *
 *     mpicc heat.c -o heat && mpiexec -n 4 ./heat plate.bin */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 96, STEPS = 500 };

int main(int argc, char **argv)
{
    int rank, size, periodic = 0, above, below;
    MPI_Comm line;
    MPI_File file;

    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Cart_create(MPI_COMM_WORLD, 1, &size, &periodic, 0, &line);
    MPI_Comm_rank(line, &rank);
    MPI_Cart_shift(line, 0, 1, &above, &below);

    /* Rows 0 and rows + 1 are the neighbours', or the plate's edges. */
    int first = rank * N / size, rows = (rank + 1) * N / size - first;
    double(*now)[N] = calloc(rows + 2, sizeof *now), (*next)[N] = calloc(rows + 2, sizeof *next);
    for (int j = 0; j < N && rank == 0; j++)
        now[0][j] = next[0][j] = 100;

    for (int step = 0; step < STEPS; step++) {
        MPI_Sendrecv(now[1], N, MPI_DOUBLE, above, 0, now[rows + 1], N, MPI_DOUBLE, below, 0, line, MPI_STATUS_IGNORE);
        MPI_Sendrecv(now[rows], N, MPI_DOUBLE, below, 0, now[0], N, MPI_DOUBLE, above, 0, line, MPI_STATUS_IGNORE);
        for (int i = 1; i <= rows; i++)
            for (int j = 1; j < N - 1; j++)
                next[i][j] = ((now[i - 1][j] + now[i + 1][j]) + (now[i][j - 1] + now[i][j + 1])) / 4;
        double(*old)[N] = now;
        now = next, next = old;
    }

    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(line, argc > 1 ? argv[1] : "plate.bin", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_File_set_size(file, 0);
    MPI_File_write_at_all(file, first * sizeof *now, now[1], rows * N, MPI_DOUBLE, MPI_STATUS_IGNORE);
    MPI_File_close(&file);

    double mine = 0, hottest;
    for (int i = 1; i <= rows; i++)
        for (int j = 0; j < N; j++)
            mine = now[i][j] > mine ? now[i][j] : mine;
    MPI_Reduce(&mine, &hottest, 1, MPI_DOUBLE, MPI_MAX, 0, line);
    if (rank == 0)
        printf("the hottest point is at %.3f\n", hottest);
    free(now);
    free(next);
    MPI_Comm_free(&line);
    MPI_Finalize();
}
