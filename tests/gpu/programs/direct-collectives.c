/* Within a node, the long blocks of a broadcast, an allgather and an all-to-all go from device to device, and not
 * through the collective segment. They still arrive if only one rank has them in GPU memory, also in place.
 * ranks: 2 3
 * memory: device
 */
#include "buffers.h"

enum { BLOCK = 3 * MIB / 2 };

static void check_way(int is_all_on_devices)
{
    if (is_all_on_devices && expects("handles")) {
        COUNTED(ipc_bytes, rank == 0 ? BLOCK : 0, ANY);
        COUNTED(pinned_bytes, 0, 0);
        COUNTED(pageable_bytes, 0, 0);
    }
}

/* The rank with its buffers on a device, or -1 for all. */
static void exchange(int only)
{
    Kind kind = only < 0 || only == rank ? DEVICE : HOST;
    Buffer sent = make_in(home, kind, size * BLOCK, rank), received = make_in(home, kind, size * BLOCK, -1);
    char *theirs = malloc(size * BLOCK);

    reset_counters();
    MPI_Allgather(sent.at, BLOCK, MPI_BYTE, received.at, BLOCK, MPI_BYTE, WORLD);
    check_way(only < 0);
    for (int from = 0; from < size; from++)
        pattern(received.twin + from * BLOCK, BLOCK, from);
    VERIFY(received);

    reset_counters();
    MPI_Alltoall(sent.at, BLOCK, MPI_BYTE, received.at, BLOCK, MPI_BYTE, WORLD);
    check_way(only < 0);
    MPI_Alltoall(MPI_IN_PLACE, 0, MPI_BYTE, sent.at, BLOCK, MPI_BYTE, WORLD);
    for (int from = 0; from < size; from++) {
        pattern(theirs, size * BLOCK, from);
        memcpy(received.twin + from * BLOCK, theirs + rank * BLOCK, BLOCK);
    }
    memcpy(sent.twin, received.twin, sent.bytes);
    VERIFY(received), VERIFY(sent);

    fill(sent, rank);
    reset_counters();
    MPI_Bcast(sent.at, size * BLOCK, MPI_BYTE, 0, WORLD);
    check_way(only < 0);
    pattern(sent.twin, sent.bytes, 0);
    RETIRE(sent), RETIRE(received);
    free(theirs);
}

int main(int argc, char **argv)
{
    start(argc, argv);
    for (int only = -1; only < size; only++)
        exchange(only);
    return finish();
}
