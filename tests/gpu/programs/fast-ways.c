/* A long message goes by an interprocess handle where it can, and otherwise through pinned chunks, several at once.
 * Regular shapes take a few strided copies, and host memory takes no copies at all.
 * ranks: 2
 * memory: device
 * routes: all
 */
#include "one-way.h"

enum { MIBS = 6, ROWS = MIBS * MIB / (4 * ROW), BYTES = 4 * ROW * ROWS, COPIES_FOR_A_MIB = 16 };

static void transfer(Kind sender, int sent, Kind receiver, int received)
{
    Shape from = shape(sent, ROWS), to = shape(received, ROWS), mine = rank == 0 ? from : to;
    Buffer buffer = make_in(home, rank == 0 ? sender : receiver, mine.bytes, rank);
    int fits = sent == received || sent == CONTIGUOUS || received == CONTIGUOUS;
    int is_direct = expects("handles") && sender == DEVICE && receiver == DEVICE && fits;
    CASE("%s in kind %d to %s in kind %d", SHAPE_NAMES[sent], sender, SHAPE_NAMES[received], receiver);
    if (rank == 0)
        puts(the_case), fflush(stdout);
    one_way(buffer, mine);
    COUNTED(copies, 0, buffer.kind == HOST ? 0 : MIBS * COPIES_FOR_A_MIB);
    if (is_direct) {
        check_direct(BYTES);
        if (rank == 0 && (sent != CONTIGUOUS || received != CONTIGUOUS))
            COUNTED(strided_copies, 1, ANY);
    } else if (buffer.kind != HOST) {
        check_staged(BYTES);
        if ((rank == 0 ? sent : received) != CONTIGUOUS)
            COUNTED(strided_copies, 1, ANY);
        /* How many chunks a receiver has at once depends on when they arrive. */
        if (rank == 0 && !expects("pageable"))
            COUNTED(most_copies_pending, 2, ANY);
    }
    if (buffer.kind == DEVICE) {
        /* The program's synchronous copies of it now end before they return. */
        unsigned is_synchronous = 0;
        CUDA(cuPointerGetAttribute(&is_synchronous, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, (CUdeviceptr)buffer.at));
        CHECK(is_synchronous);
    }
    if (rank == 1)
        expect(buffer, to, from, 0);
    RETIRE(buffer);
    MPI_Type_free(&from.type);
    MPI_Type_free(&to.type);
}

int main(int argc, char **argv)
{
    static const Kind PAIRS[][2] = {{DEVICE, DEVICE}, {DEVICE, HOST},     {HOST, DEVICE},
                                    {HOST, HOST},     {MANAGED, MANAGED}, {POOL, POOL}};
    static const int STRIDED[] = {VECTOR, PLANE, BOX, STRUCTS};
    start(argc, argv);
    for (int pair = 0; pair < LENGTH(PAIRS); pair++)
        transfer(PAIRS[pair][0], CONTIGUOUS, PAIRS[pair][1], CONTIGUOUS);
    for (int i = 0; i < LENGTH(STRIDED); i++) {
        transfer(DEVICE, STRIDED[i], DEVICE, STRIDED[i]);
        transfer(DEVICE, i % 2 ? STRIDED[i] : CONTIGUOUS, DEVICE, i % 2 ? CONTIGUOUS : STRIDED[i]);
    }
    transfer(DEVICE, PLANE, HOST, CONTIGUOUS);
    transfer(HOST, CONTIGUOUS, DEVICE, BOX);
    COUNTED(pinned_now, 0, 64 * MIB);
    return finish();
}
