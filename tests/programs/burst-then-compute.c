/* Messages that a transport holds back to coalesce them still arrive while their sender stays out of MPI. The receiver
 * says so by removing a file.
 * ranks: 2
 */
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

int main(void) {
    enum { BURST = 10 };
    int rank, wrong = 0;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int round = 0; round < 20; round++) {
        char name[] = "burst-XXXXXX";
        if (rank == 0)
            wrong |= close(mkstemp(name));
        MPI_Bcast(name, sizeof name, MPI_CHAR, 0, MPI_COMM_WORLD);
        for (int i = 0; i < BURST; i++) {
            int number = i;
            if (rank == 0)
                MPI_Send(&number, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
            else
                MPI_Recv(&number, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            wrong |= number != i;
        }
        if (rank == 1)
            wrong |= unlink(name);
        while (access(name, F_OK) == 0)
            usleep(100);
    }
    MPI_Finalize();
    return wrong != 0;
}
