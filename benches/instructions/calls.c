/* Makes the commonest calls so that none of them waits, for callgrind to count their instructions.
 *
 * Rank 0 is measured. Rank 1 always goes first, and says so through a word of shared memory.
 */
#include <mpi.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

enum { WARM_UP = 64, CALLS = 256 };

static atomic_int *turn;
static int rank;
static double in[128], out[128];

static void send_8(void) { MPI_Send(in, 1, MPI_DOUBLE, !rank, 0, MPI_COMM_WORLD); }
static void recv_8(void) { MPI_Recv(out, 1, MPI_DOUBLE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); }
static void send_1k(void) { MPI_Send(in, 128, MPI_DOUBLE, !rank, 0, MPI_COMM_WORLD); }
static void recv_1k(void) { MPI_Recv(out, 128, MPI_DOUBLE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); }
static void recv_any(void) { MPI_Recv(out, 1, MPI_DOUBLE, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); }
static void ssend_8(void) { MPI_Ssend(in, 1, MPI_DOUBLE, !rank, 0, MPI_COMM_WORLD); }
static void barrier(void) { MPI_Barrier(MPI_COMM_WORLD); }
static void bcast_8(void) { MPI_Bcast(out, 1, MPI_DOUBLE, 1, MPI_COMM_WORLD); }
static void reduce_8(void) { MPI_Reduce(in, out, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD); }
static void allreduce_8(void) { MPI_Allreduce(in, out, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); }
static void allgather_8(void) { MPI_Allgather(in, 1, MPI_DOUBLE, out, 1, MPI_DOUBLE, MPI_COMM_WORLD); }
static void gather_8(void) { MPI_Gather(in, 1, MPI_DOUBLE, out, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD); }
static void scan_8(void) { MPI_Scan(in, out, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); }

static void isend_8(void) {
    MPI_Request request;
    MPI_Isend(in, 1, MPI_DOUBLE, !rank, 0, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void irecv_8(void) {
    MPI_Request request;
    MPI_Irecv(out, 1, MPI_DOUBLE, !rank, 0, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void iallreduce_8(void) {
    MPI_Request request;
    MPI_Iallreduce(in, out, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void measure(const char *name, void (*ours)(void), void (*theirs)(void)) {
    for (int call = 0; call < WARM_UP + CALLS; call++) {
        while (atomic_load(turn) != rank)
            sched_yield();
        atomic_store(turn, !rank);
        if (rank == 1) {
            theirs();
            continue;
        }
        /* Time for rank 1 to do its part, but not to fall asleep. */
        usleep(300);
        if (call == WARM_UP)
            CALLGRIND_ZERO_STATS;
        CALLGRIND_TOGGLE_COLLECT;
        ours();
        CALLGRIND_TOGGLE_COLLECT;
    }
    if (rank == 0)
        CALLGRIND_DUMP_STATS_AT(name);
}

int main(void) {
    MPI_Win window;
    MPI_Aint size;
    int unit;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Win_allocate_shared(sizeof *turn, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &turn, &window);
    MPI_Win_shared_query(window, 0, &size, &unit, &turn);
    if (rank == 0)
        atomic_store(turn, 1);
    MPI_Barrier(MPI_COMM_WORLD);
    measure("send-8", send_8, recv_8);
    measure("recv-8", recv_8, send_8);
    measure("isend-8", isend_8, recv_8);
    measure("irecv-8", irecv_8, send_8);
    measure("send-1k", send_1k, recv_1k);
    measure("recv-1k", recv_1k, send_1k);
    measure("recv-any-source", recv_any, send_8);
    measure("recv-synchronous", recv_8, ssend_8);
    measure("barrier", barrier, barrier);
    measure("bcast-8", bcast_8, bcast_8);
    measure("reduce-8", reduce_8, reduce_8);
    measure("allreduce-8", allreduce_8, allreduce_8);
    measure("iallreduce-8", iallreduce_8, iallreduce_8);
    measure("allgather-8", allgather_8, allgather_8);
    measure("gather-8", gather_8, gather_8);
    measure("scan-8", scan_8, scan_8);
    MPI_Win_free(&window);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
