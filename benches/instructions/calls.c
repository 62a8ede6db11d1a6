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

enum { WARM_UP = 64, CALLS = 256, FACES = 6 };

static atomic_int *turn;
static int rank;
static double in[128], out[128];
static MPI_Request persistent[2 * FACES];
static MPI_Op user_op;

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
static void in_place_8(void) { MPI_Allreduce(MPI_IN_PLACE, out, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); }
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

static void probe_1k(void) {
    MPI_Probe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    recv_1k();
}

static void test_8(void) {
    MPI_Request requests[2];
    MPI_Irecv(out, 1, MPI_DOUBLE, !rank, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(in, 1, MPI_DOUBLE, !rank, 0, MPI_COMM_WORLD, &requests[1]);
    for (int done = 0; !done;)
        MPI_Testall(2, requests, &done, MPI_STATUSES_IGNORE);
}

/* An exchange of FACES blocks of 128 bytes, each with its own tag. */
static void halo(void) {
    MPI_Request requests[2 * FACES];
    for (int face = 0; face < FACES; face++)
        MPI_Irecv(out + 16 * face, 16, MPI_DOUBLE, !rank, face, MPI_COMM_WORLD, &requests[face]);
    for (int face = 0; face < FACES; face++)
        MPI_Isend(in + 16 * face, 16, MPI_DOUBLE, !rank, face, MPI_COMM_WORLD, &requests[FACES + face]);
    MPI_Waitall(2 * FACES, requests, MPI_STATUSES_IGNORE);
}

static void persistent_halo(void) {
    MPI_Startall(2 * FACES, persistent);
    MPI_Waitall(2 * FACES, persistent, MPI_STATUSES_IGNORE);
}

static void add(void *from, void *to, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++)
        ((double *)to)[i] += ((double *)from)[i];
}

static void allreduce_user(void) { MPI_Allreduce(MPI_IN_PLACE, out, 3, MPI_DOUBLE, user_op, MPI_COMM_WORLD); }

static void alltoallv(void) {
    int counts[] = {32, 32}, starts[] = {0, 32};
    MPI_Alltoallv(in, counts, starts, MPI_DOUBLE, out, counts, starts, MPI_DOUBLE, MPI_COMM_WORLD);
}

static void make_type(void) {
    int whole[] = {64, 64, 64}, part[] = {8, 8, 8}, origin[] = {1, 2, 3};
    MPI_Datatype type;
    MPI_Type_create_subarray(3, whole, part, origin, MPI_ORDER_C, MPI_DOUBLE, &type);
    MPI_Type_commit(&type);
    MPI_Type_free(&type);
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
    MPI_Op_create(add, 1, &user_op);
    for (int face = 0; face < FACES; face++) {
        MPI_Recv_init(out + 16 * face, 16, MPI_DOUBLE, !rank, face, MPI_COMM_WORLD, &persistent[face]);
        MPI_Send_init(in + 16 * face, 16, MPI_DOUBLE, !rank, face, MPI_COMM_WORLD, &persistent[FACES + face]);
    }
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
    measure("allreduce-in-place", in_place_8, in_place_8);
    measure("iallreduce-8", iallreduce_8, iallreduce_8);
    measure("allgather-8", allgather_8, allgather_8);
    measure("gather-8", gather_8, gather_8);
    measure("scan-8", scan_8, scan_8);
    measure("probe-1k", probe_1k, send_1k);
    measure("testall-8", test_8, test_8);
    measure("halo", halo, halo);
    measure("persistent-halo", persistent_halo, persistent_halo);
    measure("allreduce-user", allreduce_user, allreduce_user);
    measure("alltoallv-256", alltoallv, alltoallv);
    measure("make-type", make_type, make_type);
    for (int i = 0; i < 2 * FACES; i++)
        MPI_Request_free(&persistent[i]);
    MPI_Op_free(&user_op);
    MPI_Win_free(&window);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
