/* A burst of sends, a long buffered send and passive-target accesses all complete while their other end stays outside
 * MPI. It waits there for a flag in shared memory, so a lack of progress is a hang and no clock is involved.
 * ranks: 2
 */
#include "check.h"
#include <stdatomic.h>
#include <unistd.h>

enum { BURST = 50, LONG = 3 << 20 };
static char data[LONG];

int main(int argc, char **argv)
{
    int rank, unit, value = 0, target = 5;
    atomic_int *stage;
    MPI_Aint bytes;
    MPI_Win flags, window;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Win_allocate_shared(sizeof *stage, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &stage, &flags);
    MPI_Win_shared_query(flags, 0, &bytes, &unit, &stage);
    *stage = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        for (int i = 0; i < BURST; i++)
            MPI_Send(&i, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
        while (*stage < 1)
            usleep(100);
        MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
        MPI_Bsend(memset(data, 7, LONG), LONG, MPI_CHAR, 1, 0, MPI_COMM_WORLD);
        while (*stage < 2)
            usleep(100);
    } else {
        for (int i = 0; i < BURST; i++)
            MPI_Recv(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        *stage = 1;
        MPI_Recv(data, LONG, MPI_CHAR, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(value == BURST - 1 && data[LONG - 1] == 7);
        *stage = 2;
    }

    MPI_Win_create(&target, sizeof target, sizeof target, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    if (rank == 1) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Fetch_and_op(&rank, &value, MPI_INT, 0, 0, MPI_SUM, window);
        MPI_Win_unlock(0, window);
        CHECK(value == 5);
        *stage = 3;
    }
    while (*stage < 3)
        usleep(100);
    MPI_Win_free(&window);
    CHECK(target == 6 - rank);
    MPI_Win_free(&flags);
    MPI_Finalize();
}
