/* A sender maps an allocation of the receiver's once, for any part of it, and again when the receiver has freed it and
 * made another. When the cache is full, the mapping that was used longest ago is closed.
 * ranks: 2
 * memory: device
 * routes: all
 */
#include "one-way.h"

/* The cache has room for two allocations, but not for three. */
enum { ALLOCATION = 4 * MIB - 2 * GUARD, BYTES = MIB + 5 };
#define CACHE_BYTES "10485760"

/* Rank 0 sends new data to an offset in rank 1's buffer, for which it must open so many handles. */
static void transfer(Buffer buffer, size_t offset, int opens)
{
    static int seed;
    pattern(buffer.twin + offset, BYTES, ++seed);
    if (rank == 0)
        store(buffer);
    one_way(buffer, (Shape){MPI_BYTE, BYTES, .origin = offset});
    if (expects("handles")) {
        check_direct(BYTES);
        COUNTED(ipc_opens, rank == 0 ? opens : 0, rank == 0 ? opens : 0);
    } else {
        check_staged(BYTES);
    }
    VERIFY(buffer);
}

static void check_closes(int least, int most)
{
    if (rank == 0 && expects("handles"))
        COUNTED(ipc_closes, least, most);
}

int main(int argc, char **argv)
{
    setenv("FERRULE_GPU_IPC_CACHE_BYTES", CACHE_BYTES, 1);
    start(argc, argv);
    Buffer first = make(ALLOCATION, -1), second = make(ALLOCATION, -2), third = make(ALLOCATION, -3);
    transfer(first, 0, 1);
    transfer(first, 2 * MIB + 3, 0);
    transfer(second, 0, 1);
    check_closes(0, 0);
    transfer(first, 0, 0);
    transfer(third, 0, 1);
    check_closes(1, 1);
    transfer(first, 0, 0);
    transfer(second, 0, 1);
    check_closes(1, 1);

    /* A driver usually gives the freed address out again, and a stale mapping would then lose the message. */
    for (int round = 0; round < 4; round++) {
        RETIRE(second);
        second = make(ALLOCATION, -4 - round);
        transfer(second, round, 1);
        check_closes(1, 2);
        transfer(second, MIB, 0);
    }
    RETIRE(first), RETIRE(second), RETIRE(third);
    return finish();
}
