/* Transfers, reductions and passive accesses end at one rank while the other stays outside MPI. That one waits for a
 * file to be removed, so a lack of progress is a hang and no clock is involved.
 * ranks: 2
 */
#include "buffers.h"
#include <unistd.h>

#define FLAG "computing.tmp"

static void begin(int computes)
{
    MPI_Barrier(WORLD);
    if (rank == computes)
        CHECK(fclose(fopen(FLAG, "w")) == 0);
    MPI_Barrier(WORLD);
}

static void end(int computes, MPI_Request request)
{
    while (rank == computes && access(FLAG, F_OK) == 0)
        usleep(100);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank != computes)
        CHECK(unlink(FLAG) == 0);
}

static void advance(int computes, int count)
{
    Buffer data = make(4 * count, rank), other = make(4 * count, -1);
    unsigned *words = (unsigned *)data.twin;
    MPI_Request request;
    MPI_Win window;
    CASE("rank %d computes", computes);
    begin(computes);
    if (rank == 0)
        MPI_Isend(data.at, count, MPI_UNSIGNED, 1, 0, WORLD, &request);
    else
        MPI_Irecv(data.at, count, MPI_UNSIGNED, 0, 0, WORLD, &request);
    end(computes, request);
    pattern(words, data.bytes, 0);
    VERIFY(data);

    begin(computes);
    MPI_Iallreduce(MPI_IN_PLACE, data.at, count, MPI_UNSIGNED, MPI_SUM, WORLD, &request);
    end(computes, request);
    for (int i = 0; i < count; i++)
        words[i] *= 2;
    VERIFY(data);

    MPI_Win_create(data.at, data.bytes, 1, MPI_INFO_NULL, WORLD, &window);
    begin(computes);
    if (rank != computes) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, computes, 0, window);
        MPI_Get(other.at, count, MPI_UNSIGNED, computes, 0, count, MPI_UNSIGNED, window);
        MPI_Win_flush(computes, window);
        MPI_Accumulate(other.at, count, MPI_UNSIGNED, computes, 0, count, MPI_UNSIGNED, MPI_SUM, window);
        MPI_Win_unlock(computes, window);
        memcpy(other.twin, words, other.bytes);
    }
    end(computes, MPI_REQUEST_NULL);
    MPI_Win_free(&window);
    for (int i = 0; rank == computes && i < count; i++)
        words[i] *= 2;
    RETIRE(data), RETIRE(other);
}

int main(int argc, char **argv)
{
    start(argc, argv);
    for (int computes = 0; computes < 2; computes++) {
        advance(computes, 3);
        advance(computes, 3 * MIB / 4 + 5);
    }
    return finish();
}
