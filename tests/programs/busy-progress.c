/* A rank that is late for each of its calls never waits in one. What it has left under way must advance all the same.
 * ranks: 2
 */
#include "check.h"
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

enum Beat { PING_PONG, ALLREDUCE, BCAST, BEATS };

static int rank;

/* Tells rank 1 whether rank 0 is done, and keeps the two in step. */
static int beat(enum Beat how, int done)
{
    if (how == ALLREDUCE)
        MPI_Allreduce(MPI_IN_PLACE, &done, 1, MPI_INT, MPI_MAX, WORLD);
    else if (how == BCAST)
        usleep(rank == 0 ? 300 : 0), MPI_Bcast(&done, 1, MPI_INT, 0, WORLD); /* The root must not get far ahead. */
    else if (rank == 0)
        MPI_Send(&done, 1, MPI_INT, 1, 0, WORLD), MPI_Recv(NULL, 0, MPI_INT, 1, 0, WORLD, IGNORE);
    else
        MPI_Recv(&done, 1, MPI_INT, 0, 0, WORLD, IGNORE), MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
    return done;
}

/* Rank 0 tests its request until it is complete, which takes rank 1. That one does not look at its own until then. */
static void beat_until_complete(enum Beat how, MPI_Request *request)
{
    int done = 0;
    for (int beats = 0; !done; beats++) {
        CHECK(beats < 4000);
        if (rank == 0)
            MPI_Test(request, &done, IGNORE);
        else
            usleep(500);
        done = beat(how, done);
    }
    MPI_Wait(request, IGNORE);
}

static void add(void *from, void *to, int *count, MPI_Datatype *type)
{
    for (int at = 0; at < *count && *type == MPI_INT; at++)
        ((int *)to)[at] += ((int *)from)[at];
}

int main(int argc, char **argv)
{
    enum { LONG = 1 << 15 };
    static int ones[LONG], sums[LONG];
    MPI_Comm other;
    MPI_Request request;
    MPI_Op op;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_dup(WORLD, &other);
    MPI_Op_create(add, 1, &op);
    for (int at = 0; at < LONG; at++)
        ones[at] = 1;
    for (enum Beat how = 0; how < BEATS; how++) {
        int value = rank == 0 ? 7 : 0;
        if (rank == 1)
            MPI_Irecv(&value, 1, MPI_INT, 0, 1, other, &request);
        for (int round = 0; round < 3; round++)
            beat(ALLREDUCE, 0);
        if (rank == 0)
            usleep(2000), MPI_Issend(&value, 1, MPI_INT, 1, 1, other, &request);
        else
            usleep(4000);
        beat_until_complete(how, &request);
        CHECK(value == 7);

        sums[0] = sums[LONG - 1] = 0;
        MPI_Iallreduce(ones, sums, LONG, MPI_INT, op, other, &request);
        beat_until_complete(how, &request);
        CHECK(sums[0] == 2 && sums[LONG - 1] == 2);
    }
    MPI_Op_free(&op);
    MPI_Comm_free(&other);
    return MPI_Finalize();
}
