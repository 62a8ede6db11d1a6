/* The nanoseconds that each call of some patterns takes on two ranks, on average. */
#include <mpi.h>
#include <stdio.h>

#define WORLD MPI_COMM_WORLD
enum { WARM_UP = 200, STEPS = 20000, WINDOW = 16 };
static int rank;
static double out[WINDOW], in[WINDOW];

static void query(void) {
    MPI_Comm_rank(WORLD, &rank);
}

/* Each rank's send and receive are on the critical path, so a round trip has four calls. */
static void ping_pong(void) {
    if (rank == 0) MPI_Send(out, 1, MPI_DOUBLE, 1, 0, WORLD);
    MPI_Recv(in, 1, MPI_DOUBLE, !rank, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(out, 1, MPI_DOUBLE, 0, 0, WORLD);
}

static void exchange(void) {
    MPI_Request requests[2 * WINDOW];
    for (int i = 0; i < WINDOW; i++) MPI_Irecv(&in[i], 1, MPI_DOUBLE, !rank, i, WORLD, &requests[i]);
    for (int i = 0; i < WINDOW; i++) MPI_Isend(&out[i], 1, MPI_DOUBLE, !rank, i, WORLD, &requests[WINDOW + i]);
    MPI_Waitall(2 * WINDOW, requests, MPI_STATUSES_IGNORE);
}

static void allreduce(void) {
    MPI_Allreduce(out, in, 1, MPI_DOUBLE, MPI_SUM, WORLD);
}

static void measure(const char *name, void (*step)(void), int calls) {
    for (int i = 0; i < WARM_UP; i++) step();
    MPI_Barrier(WORLD);
    double start = MPI_Wtime();
    for (int i = 0; i < STEPS; i++) step();
    if (rank == 0) printf("%s %.1f\n", name, (MPI_Wtime() - start) / STEPS / calls * 1e9);
}

int main(void) {
    MPI_Init(NULL, NULL);
    query();
    measure("query", query, 1);
    measure("ping-pong", ping_pong, 4);
    measure("exchange", exchange, 2 * WINDOW + 1);
    measure("allreduce", allreduce, 1);
    return MPI_Finalize();
}
