/* A profiler sees the program's own calls, and none that the library makes to carry them out.
 * ranks: 3
 * wrappers: mpicc mpicc_abi mpicc_openmpi */
#include "check.h"

static int calls;

#define COUNTED(name, parameters, arguments) \
    int MPI_##name parameters                \
    {                                        \
        calls++;                             \
        return PMPI_##name arguments;        \
    }
COUNTED(Send, (const void *b, int n, MPI_Datatype t, int to, int tag, MPI_Comm c), (b, n, t, to, tag, c))
COUNTED(Isend, (const void *b, int n, MPI_Datatype t, int to, int tag, MPI_Comm c, MPI_Request *r), (b, n, t, to, tag, c, r))
COUNTED(Irecv, (void *b, int n, MPI_Datatype t, int from, int tag, MPI_Comm c, MPI_Request *r), (b, n, t, from, tag, c, r))
COUNTED(Wait, (MPI_Request * r, MPI_Status *s), (r, s))
COUNTED(Barrier, (MPI_Comm c), (c))
COUNTED(Bcast, (void *b, int n, MPI_Datatype t, int root, MPI_Comm c), (b, n, t, root, c))
COUNTED(Comm_rank, (MPI_Comm c, int *rank), (c, rank))

int main(void)
{
    MPI_Comm copy;
    int rank, sum;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, copy);
    MPI_Sendrecv_replace(&sum, 1, MPI_INT, (rank + 1) % 3, 0, (rank + 2) % 3, 0, copy, MPI_STATUS_IGNORE);
    MPI_Rsend(&sum, 1, MPI_INT, MPI_PROC_NULL, 0, copy);
    MPI_Bcast_c(&sum, 1, MPI_INT, 0, copy);
    MPI_Bcast(&sum, 1, MPI_INT, 0, copy);
    CHECK(MPI_Pcontrol(1, "ignored", 2.0) == MPI_SUCCESS);
    MPI_Comm_disconnect(&copy);
    MPI_Finalize();
    CHECK(sum == 3 && calls == 2);
}
