/* How much of a transfer of 1 MiB between two ranks is hidden behind computing. Prints a row for each operation.
 *
 * An operation is timed alone, and then with 1 ms of computing between its start and its wait.
 * The overlap is the part of its own time that it then does not add to the computing. In a send or a receive
 * only rank 0 computes, and rank 1 makes the blocking call.
 *
 * A rank that does a fixed amount of *work* loses whatever the progress thread takes from its core. One that waits for
 * the *clock* does not, and so shows what it would reach with a core or a hardware thread to spare.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { COUNT = (1 << 20) / sizeof(double), LINE = 8, ROUNDS = 201 };
enum Operation { SEND, RECEIVE, ALLREDUCE, OPERATIONS };

static const double COMPUTING = 1e-3;
static double out[COUNT], in[COUNT], steps_a_second;
static int rank;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void take_steps(long steps) {
    static volatile unsigned long result;
    unsigned long state = result;
    while (steps-- > 0)
        state = state * state + 1;
    result = state;
}

static void work(double seconds) { take_steps(seconds * steps_a_second); }

static void watch_clock(double seconds) {
    for (double end = now() + seconds; now() < end;) {}
}

static int compare(const void *a, const void *b) {
    return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

static double median(double times[ROUNDS]) {
    qsort(times, ROUNDS, sizeof *times, compare);
    return times[ROUNDS / 2];
}

static double time_of(void (*compute)(double), double seconds) {
    double start = now();
    compute(seconds);
    return now() - start;
}

/* Only its ends are checked, since the model adapter moves no more of a long transfer while it keeps time. */
static void read_data(double expected) {
    for (int at = 0; at < COUNT; at += LINE)
        (void)*(volatile double *)&in[at];
    if (in[0] != expected || in[COUNT - LINE] != expected)
        MPI_Abort(MPI_COMM_WORLD, 3);
}

/* What an operation adds to rank 0's computing. That is timed alone in every round, since a host's speed drifts. */
static double time_added(enum Operation operation, void (*compute)(double), double seconds) {
    double times[ROUNDS], time;
    int sender = operation == RECEIVE, is_blocking = rank == 1 && operation != ALLREDUCE;
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Request request;
        double computing = time_of(compute, seconds);
        for (int at = 0; at < COUNT; at += LINE)
            out[at] = round;
        MPI_Barrier(MPI_COMM_WORLD);
        double start = now();
        if (operation == ALLREDUCE)
            MPI_Iallreduce(out, in, COUNT, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &request);
        else if (rank == sender)
            MPI_Isend(out, COUNT, MPI_DOUBLE, !rank, 0, MPI_COMM_WORLD, &request);
        else
            MPI_Irecv(in, COUNT, MPI_DOUBLE, !rank, 0, MPI_COMM_WORLD, &request);
        if (!is_blocking)
            compute(seconds);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        times[round] = now() - start - computing;
        if (operation == ALLREDUCE || rank != sender)
            read_data(round * (operation == ALLREDUCE ? 2 : 1));
    }
    time = median(times);
    MPI_Bcast(&time, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    return time;
}

/* In per cent. It is negative if computing makes the operation cost more than it does alone. */
static double overlap(enum Operation operation, double alone, void (*compute)(double)) {
    return 100 * (1 - time_added(operation, compute, COMPUTING) / alone);
}

int main(void) {
    const char *names[] = {"send", "receive", "iallreduce"};
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    steps_a_second = 1e9;
    steps_a_second *= 1e-2 / time_of(work, 1e-2);
    for (enum Operation operation = 0; operation < OPERATIONS; operation++) {
        double alone = time_added(operation, work, 0);
        double with_work = overlap(operation, alone, work), with_clock = overlap(operation, alone, watch_clock);
        if (rank == 0)
            printf("%s %.1f %.0f %.0f\n", names[operation], alone * 1e6, with_work, with_clock);
    }
    return MPI_Finalize();
}
