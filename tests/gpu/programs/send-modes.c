/* Each send mode, blocking or not, carries every length round a ring, whether the receive or the message comes first.
 * Nothing is written beyond the message, and the sender's data stay as they were.
 * ranks: 1 2 3
 */
#include "buffers.h"

enum { STANDARD, SYNCHRONOUS, BUFFERED, READY, MODES };
enum { BLOCKING, POSTED, UNEXPECTED, ORDERS };
enum { LONGEST = 3 * MIB + 4099, SPARE = 100 };
static const int LENGTHS[] = {0, 1, 61, 4097, 70001, MIB, LONGEST};

static void ring(int mode, int order, int bytes)
{
    static __typeof__(MPI_Send) *const SEND[] = {MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Rsend};
    static __typeof__(MPI_Isend) *const ISEND[] = {MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Irsend};
    Buffer out = make(bytes, rank), in = make(bytes + SPARE, -1);
    MPI_Request receive, send = MPI_REQUEST_NULL;
    MPI_Status status;
    /* The receive starts at an odd address in two cases of three. */
    char *to = in.at + (order ? 2 * order - 1 : 0);
    CASE("mode %d, order %d", mode, order);
    if (order == UNEXPECTED) {
        ISEND[mode](out.at, bytes, MPI_BYTE, next, 7, WORLD, &send);
        MPI_Probe(previous, 7, WORLD, &status);
        MPI_Barrier(WORLD);
        MPI_Recv(to, bytes + SPARE / 2, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
    } else {
        MPI_Irecv(to, bytes + SPARE / 2, MPI_BYTE, previous, 7, WORLD, &receive);
        MPI_Barrier(WORLD);
        if (order == BLOCKING) {
            SEND[mode](out.at, bytes, MPI_BYTE, next, 7, WORLD);
            /* The buffer is the program's again, so this must not reach the receiver. */
            fill(out, -2);
        } else {
            ISEND[mode](out.at, bytes, MPI_BYTE, next, 7, WORLD, &send);
        }
        MPI_Wait(&receive, &status);
    }
    CHECK(count_of(&status, MPI_BYTE) == bytes && status.MPI_SOURCE == previous && status.MPI_TAG == 7);
    pattern(in.twin + (to - in.at), bytes, previous);
    RETIRE(in);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    RETIRE(out);
}

int main(int argc, char **argv)
{
    int room = 2 * (LONGEST + MPI_BSEND_OVERHEAD);
    void *detached;
    start(argc, argv);
    Buffer attached = make(room, -3);
    MPI_Buffer_attach(attached.at, room);
    for (int length = 0; length < LENGTH(LENGTHS); length++)
        for (int mode = 0; mode < MODES; mode++)
            for (int order = 0; order < (mode == READY ? UNEXPECTED : ORDERS); order++)
                ring(mode, order, LENGTHS[length]);
    MPI_Buffer_detach(&detached, &room);
    CHECK(detached == attached.at && room == attached.bytes);
    release(attached);

    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    ring(BUFFERED, BLOCKING, 61);
    ring(BUFFERED, UNEXPECTED, LONGEST);
    MPI_Buffer_detach(&detached, &room);
    return finish();
}
