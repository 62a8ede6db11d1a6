/* A forked child that runs its parent's exit handlers leaves the job alone. The library names its ABI, and the universe
 * has room to spawn.
 * ranks: 2
 * wrappers: mpicc mpicc_abi mpicc_openmpi
 */
#include "check.h"
#include <sys/wait.h>
#include <unistd.h>

static void finalize(void)
{
    MPI_Finalize();
}

int main(void)
{
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int rank, status, length, is_set, *universe, sum = 1;
    MPI_Init(0, 0);
    atexit(finalize);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0) {
        if (fork() == 0)
            exit(0);
        CHECK(wait(&status) > 0 && status == 0);
    }
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK(sum == 2);

    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_UNIVERSE_SIZE, &universe, &is_set);
    CHECK(is_set && *universe > 2);
    MPI_Get_library_version(version, &length);
#if defined OPEN_MPI
    CHECK(strstr(version, "Open MPI's ABI"));
#elif defined MPI_ABI_VERSION
    CHECK(strstr(version, "the standard ABI"));
#else
    CHECK(strstr(version, "MPICH's ABI"));
#endif
}
