/* A C library for Rust programs to call. */
#include <mpi.h>

long sum(MPI_Comm comm, long mine)
{
    MPI_Allreduce(MPI_IN_PLACE, &mine, 1, MPI_LONG, MPI_SUM, comm);
    return mine;
}

/* It starts and ends MPI itself, as it would in a program of its own. */
long sum_by_itself(long mine)
{
    MPI_Init(0, 0);
    mine = sum(MPI_COMM_WORLD, mine);
    MPI_Finalize();
    return mine;
}

void give_up(MPI_Comm comm)
{
    MPI_Abort(comm, 42);
}
