/* Makes a mistake under the default error handler: before MPI_Init, after MPI_Finalize, or in between. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv)
{
    if (strcmp(argv[1], "before") != 0)
        MPI_Init(&argc, &argv);
    if (strcmp(argv[1], "after") == 0)
        MPI_Finalize();
    printf("printed first");
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Send(argv, 1, MPI_BYTE, -9, 0, MPI_COMM_WORLD);
    return 0;
}
