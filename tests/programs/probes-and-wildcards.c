/* A probe may leave its message in the ring. That must not change which message a receive gets, with wildcards or without.
 * ranks: 3
 */
#include <unistd.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD
enum { GO = 99, PAUSE_US = 3000, FLOOD = 20000 };
static int rank;

static void expect(const MPI_Status *status, int source, int tag, int ints)
{
    int count;
    MPI_Get_count(status, MPI_INT, &count);
    CHECK(status->MPI_SOURCE == source && status->MPI_TAG == tag && count == ints);
}

/* Rank 2's message is probed. Rank 1's, which a poll would look at first, then comes while rank 0 makes no call. */
static void the_probed_message_comes_first(int way)
{
    int data[2] = {rank, way}, flag = 0;
    MPI_Status status;
    MPI_Request request;
    if (rank > 0) {
        MPI_Recv(NULL, 0, MPI_INT, 0, GO, WORLD, &status);
        MPI_Send(data, rank, MPI_INT, 0, rank, WORLD);
        return;
    }
    MPI_Send(NULL, 0, MPI_INT, 2, GO, WORLD);
    usleep(PAUSE_US);
    while (!flag)
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &flag, &status);
    expect(&status, 2, 2, 2);
    MPI_Send(NULL, 0, MPI_INT, 1, GO, WORLD);
    usleep(PAUSE_US);
    if (way == 0) {
        MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        expect(&status, 2, 2, 2);
    }
    if (way == 1) {
        MPI_Irecv(data, 2, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request);
        MPI_Wait(&request, &status);
    } else if (way == 2) {
        MPI_Message message;
        MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &message, &status);
        MPI_Mrecv(data, 2, MPI_INT, &message, &status);
    } else {
        MPI_Recv(data, 2, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
    }
    expect(&status, 2, 2, 2);
    CHECK(data[0] == 2 && data[1] == way);
    MPI_Recv(data, 2, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
    expect(&status, 1, 1, 1);
}

/* The message that is waiting has another tag, another communicator, or too many elements. */
static void only_a_message_that_fits_is_taken(MPI_Comm other)
{
    int data[2] = {5, 6}, flag;
    MPI_Status status;
    if (rank == 1) {
        MPI_Send(data, 1, MPI_INT, 0, 1, other);
        MPI_Ssend(data, 1, MPI_INT, 0, 2, WORLD);
        MPI_Ssend(data, 1, MPI_INT, 0, 3, WORLD);
        MPI_Send(data, 2, MPI_INT, 0, 4, WORLD);
    } else if (rank == 0) {
        usleep(PAUSE_US);
        MPI_Iprobe(MPI_ANY_SOURCE, 1, WORLD, &flag, &status);
        CHECK(!flag);
        MPI_Recv(data, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        expect(&status, 1, 2, 1);
        MPI_Recv(data, 1, MPI_INT, 1, MPI_ANY_TAG, other, &status);
        usleep(PAUSE_US);
        MPI_Recv(data, 1, MPI_INT, 1, MPI_ANY_TAG, WORLD, &status);
        expect(&status, 1, 3, 1);
        usleep(PAUSE_US);
        data[1] = 0;
        FAILS(MPI_Recv(data, 1, MPI_INT, MPI_ANY_SOURCE, 4, WORLD, &status), MPI_ERR_TRUNCATE, "8 bytes");
        CHECK(data[1] == 0);
    }
}

/* Rank 1 never lets its ring run empty, and stops only once rank 2's one message has been received. */
static void a_busy_sender_starves_nobody(void)
{
    int sent = 0, is_over = 0, received = 0;
    MPI_Status status = {0};
    if (rank == 1) {
        for (; !is_over; sent++) {
            MPI_Send(&sent, 1, MPI_INT, 0, 0, WORLD);
            MPI_Iprobe(0, GO, WORLD, &is_over, &status);
        }
        MPI_Recv(NULL, 0, MPI_INT, 0, GO, WORLD, &status);
        MPI_Send(&sent, 1, MPI_INT, 0, GO, WORLD);
    } else if (rank == 2) {
        MPI_Recv(NULL, 0, MPI_INT, 0, GO, WORLD, &status);
        MPI_Send(&sent, 1, MPI_INT, 0, 0, WORLD);
    } else {
        while (status.MPI_TAG != GO) {
            MPI_Recv(&sent, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
            if (status.MPI_SOURCE == 2)
                MPI_Send(NULL, 0, MPI_INT, 1, GO, WORLD);
            else
                CHECK(sent == received++);
            if (status.MPI_SOURCE == 1 && received == FLOOD)
                MPI_Send(NULL, 0, MPI_INT, 2, GO, WORLD);
        }
    }
}

int main(int argc, char **argv)
{
    MPI_Comm other;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_dup(WORLD, &other);
    for (int round = 0; round < 20; round++) {
        the_probed_message_comes_first(round % 4);
        MPI_Barrier(WORLD);
        only_a_message_that_fits_is_taken(other);
        MPI_Barrier(WORLD);
    }
    a_busy_sender_starves_nobody();
    MPI_Comm_free(&other);
    return MPI_Finalize();
}
