/* How long the survivors take to notice a death, and then to shrink. The last rank dies, until two are left. */
#include <mpi.h>
#include <mpi-ext.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>

/* All ranks are on one machine, and so have this clock in common. */
static double milliseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

int main(int argc, char **argv)
{
    MPI_Comm comm, shrunk;
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_rank(comm, &rank);
    for (MPI_Comm_size(comm, &size); size > 2; size--, comm = shrunk) {
        /* The others have gone to sleep in their receive by then. */
        double death = milliseconds() + 50, times[2];
        MPI_Allreduce(MPI_IN_PLACE, &death, 1, MPI_DOUBLE, MPI_MAX, comm);
        if (rank == size - 1) {
            struct timespec then = {death / 1e3, (death - (long)(death / 1e3) * 1e3) * 1e6};
            clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &then, NULL);
            raise(SIGKILL);
        }
        if (MPI_Recv(NULL, 0, MPI_BYTE, size - 1, 0, comm, MPI_STATUS_IGNORE) != MPIX_ERR_PROC_FAILED)
            MPI_Abort(comm, 1);
        times[0] = milliseconds() - death;
        MPIX_Comm_shrink(comm, &shrunk);
        times[1] = milliseconds() - death;
        MPI_Allreduce(MPI_IN_PLACE, times, 2, MPI_DOUBLE, MPI_MAX, shrunk);
        if (rank == 0)
            printf("%.3f %.3f\n", times[0], times[1]);
    }
    return MPI_Finalize();
}
