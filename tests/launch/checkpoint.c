/* Runs until SIGUSR1 or SIGTERM has come to every rank. It then takes as many seconds as its argument says, and ends. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static volatile sig_atomic_t is_signalled;

static void note(int number) { is_signalled = 1, signal(number, SIG_DFL); }

int main(int argc, char **argv) {
    int rank, size, signalled = 0, one = 1;
    signal(SIGUSR1, note), signal(SIGTERM, note);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) puts("ready");
    while (signalled < size) {
        usleep(10000);
        signalled = is_signalled;
        MPI_Allreduce(MPI_IN_PLACE, &signalled, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    }
    sleep(argc > 1 ? atoi(argv[1]) : 0);
    MPI_Reduce(&one, &signalled, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("%d ranks have saved\n", signalled);
    return MPI_Finalize();
}
