/* More long messages are under way than the budget of pinned memory has chunks for. All arrive, within the budget.
 * ranks: 2
 * memory: device
 */
#include "buffers.h"

enum { MESSAGES = 6, BYTES = 2 * MIB + 11 };

int main(int argc, char **argv)
{
    Buffer out[MESSAGES], in[MESSAGES];
    MPI_Request requests[2 * MESSAGES];
    setenv("FERRULE_GPU_PINNED_BYTES", "2097152", 1);
    setenv("FERRULE_GPU_IPC", "0", 1);
    start(argc, argv);
    for (int i = 0; i < MESSAGES; i++) {
        out[i] = make(BYTES, 10 * i + rank), in[i] = make(BYTES, -1);
        pattern(in[i].twin, BYTES, 10 * i + previous);
    }
    reset_counters();
    for (int i = 0; i < MESSAGES; i++) {
        MPI_Isend(out[i].at, BYTES, MPI_BYTE, next, i, WORLD, &requests[2 * i]);
        MPI_Irecv(in[MESSAGES - 1 - i].at, BYTES, MPI_BYTE, previous, MESSAGES - 1 - i, WORLD, &requests[2 * i + 1]);
    }
    for (int left = 2 * MESSAGES, index; left > 0; left--) {
        MPI_Waitany(2 * MESSAGES, requests, &index, MPI_STATUS_IGNORE);
        COUNTED(pinned_now, 0, 2 * MIB);
    }
    COUNTED(ipc_bytes, 0, 0);
    if (!expects("pageable"))
        COUNTED(pinned_bytes, MIB, ANY);
    for (int i = 0; i < MESSAGES; i++)
        RETIRE(out[i]), RETIRE(in[i]);
    return finish();
}
