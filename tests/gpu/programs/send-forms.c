/* Persistent and partitioned requests, matched probes, exchanges, many messages at once, truncation and cancelling.
 * ranks: 1 2 3
 */
#include "buffers.h"

/* Each start sends what the buffer holds then. */
static void persistent(int bytes)
{
    Buffer out = make(bytes, -1), in = make(bytes, -2);
    MPI_Request requests[2];
    MPI_Recv_init(in.at, bytes, MPI_BYTE, previous, 0, WORLD, &requests[0]);
    MPI_Send_init(out.at, bytes, MPI_BYTE, next, 0, WORLD, &requests[1]);
    for (int round = 0; round < 30; round += 10) {
        fill(out, round + rank);
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        pattern(in.twin, bytes, round + previous);
        VERIFY(in);
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
    RETIRE(out), release(in);
}

/* A partition is filled only just before it is marked as ready, and can be read as soon as it has arrived. */
static void partitioned(int bytes)
{
    int part = bytes / 4 + 1;
    Buffer out = make(4 * part, -1), in = make(4 * part, -2);
    char *half = malloc(2 * part);
    MPI_Request requests[2];
    MPI_Precv_init(in.at, 2, 2 * part, MPI_BYTE, previous, 0, WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Psend_init(out.at, 4, part, MPI_BYTE, next, 0, WORLD, MPI_INFO_NULL, &requests[1]);
    for (int round = 0; round < 20; round += 10) {
        pattern(out.twin, out.bytes, round + rank);
        pattern(in.twin, in.bytes, round + previous);
        MPI_Startall(2, requests);
        for (int index = 3; index >= 0; index--) {
            copy(out, out.at + index * part, out.twin + index * part, part);
            MPI_Pready(index, requests[1]);
        }
        for (int arrived = 0; !arrived;)
            MPI_Parrived(requests[0], 1, &arrived);
        copy(in, half, in.at + 2 * part, 2 * part);
        CHECK(!memcmp(half, in.twin + 2 * part, 2 * part));
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        VERIFY(in);
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
    RETIRE(out), release(in), free(half);
}

static void probed(int bytes, int blocks)
{
    Buffer out = make(bytes, rank), in = make(bytes, -1);
    MPI_Request send, receive = MPI_REQUEST_NULL;
    MPI_Message message;
    MPI_Status status;
    MPI_Isend(out.at, bytes, MPI_BYTE, next, 1, WORLD, &send);
    if (blocks) {
        MPI_Mprobe(previous, 1, WORLD, &message, &status);
        MPI_Mrecv(in.at, count_of(&status, MPI_BYTE), MPI_BYTE, &message, MPI_STATUS_IGNORE);
    } else {
        for (int found = 0; !found;)
            MPI_Improbe(MPI_ANY_SOURCE, 1, WORLD, &found, &message, &status);
        MPI_Imrecv(in.at, count_of(&status, MPI_BYTE), MPI_BYTE, &message, &receive);
    }
    for (int done = 0; !done;)
        MPI_Test(&receive, &done, MPI_STATUS_IGNORE);
    pattern(in.twin, bytes, previous);
    RETIRE(in);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    RETIRE(out);
}

static void exchanged(int bytes)
{
    Buffer out = make(bytes, rank), in = make(bytes, -1);
    MPI_Request request;
    pass_on(out, in, 0);
    MPI_Sendrecv_replace(in.at, bytes, MPI_BYTE, previous, 2, next, 2, WORLD, MPI_STATUS_IGNORE);
    pattern(in.twin, bytes, rank);
    VERIFY(in);
    MPI_Isendrecv_replace(in.at, bytes, MPI_BYTE, previous, 3, next, 3, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    pattern(in.twin, bytes, next);
    VERIFY(in);
    MPI_Isendrecv(out.at, bytes, MPI_BYTE, next, 4, in.at, bytes, MPI_BYTE, previous, 4, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    pattern(in.twin, bytes, previous);
    MPI_Sendrecv(out.at, bytes, MPI_BYTE, MPI_PROC_NULL, 0, in.at, bytes, MPI_BYTE, MPI_PROC_NULL, 0, WORLD,
                 MPI_STATUS_IGNORE);
    RETIRE(out), RETIRE(in);
}

/* What a truncated receive holds is not defined, but all that lies beyond it is left alone. */
static void truncated(int bytes)
{
    Buffer out = make(bytes, rank), in = make(bytes, -1);
    MPI_Request send;
    MPI_Isend(out.at, bytes, MPI_BYTE, next, 5, WORLD, &send);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    FAILS(MPI_Recv(in.at, bytes - 3, MPI_BYTE, previous, 5, WORLD, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE, "");
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    copy(in, in.twin, in.at, bytes - 3);
    RETIRE(out), RETIRE(in);
}

static void cancel(MPI_Request request)
{
    MPI_Status status;
    int is_cancelled;
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &is_cancelled);
    CHECK(is_cancelled);
}

/* Both buffers are freed at once, so a copy that is still under way would touch memory that is gone. */
static void cancelled(int bytes)
{
    Buffer out = make(bytes, rank), in = make(bytes, -1);
    MPI_Request request;
    MPI_Issend(out.at, bytes, MPI_BYTE, next, 8, WORLD, &request);
    cancel(request);
    release(out);
    MPI_Irecv(in.at, bytes, MPI_BYTE, previous, 9, WORLD, &request);
    cancel(request);
    RETIRE(in);
}

/* Messages with one tag match in order, although their copies take different times. */
static void in_order(void)
{
    enum { MESSAGES = 24 };
    Buffer out[MESSAGES], in[MESSAGES];
    MPI_Request requests[2 * MESSAGES];
    for (int i = 0; i < MESSAGES; i++) {
        int bytes = i % 8 == 0 ? MIB + i : i % 3 ? i : 9000 + i;
        out[i] = make(bytes, 10 * i + rank), in[i] = make(bytes, -1);
        pattern(in[i].twin, bytes, 10 * i + previous);
    }
    for (int i = 0; i < MESSAGES; i++)
        MPI_Isend(out[i].at, out[i].bytes, MPI_BYTE, next, 6, WORLD, &requests[i]);
    for (int i = 0; i < MESSAGES; i++)
        MPI_Irecv(in[i].at, in[i].bytes, MPI_BYTE, previous, 6, WORLD, &requests[MESSAGES + i]);
    MPI_Waitall(2 * MESSAGES, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < MESSAGES; i++)
        RETIRE(out[i]), RETIRE(in[i]);
}

int main(int argc, char **argv)
{
    static const int LENGTHS[] = {13, 40001, 2 * MIB + 77};
    start(argc, argv);
    for (int length = 0; length < LENGTH(LENGTHS); length++) {
        int bytes = LENGTHS[length];
        persistent(bytes);
        partitioned(bytes);
        probed(bytes, 0);
        probed(bytes, 1);
        truncated(bytes);
        cancelled(bytes);
        exchanged(bytes);
    }
    in_order();
    return finish();
}
