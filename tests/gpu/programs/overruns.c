/* A buffer that runs past the end of its allocation on the device is an error, and nothing is moved.
 * ranks: 1
 * memory: device
 */
#include "buffers.h"

#define REFUSED(call) FAILS(call, MPI_ERR_BUFFER, "allocation")

int main(int argc, char **argv)
{
    /* The guard bytes belong to the allocation, whose length is round so that no driver adds to it. */
    enum { BYTES = 2 * MIB - 2 * GUARD, TO_THE_END = BYTES + GUARD };
    MPI_Request request;
    start(argc, argv);
    Buffer data = make(BYTES, 1), host = make_in(home, HOST, 3 * MIB, 2);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    REFUSED(MPI_Isend(data.at, TO_THE_END + 1, MPI_BYTE, 0, 0, WORLD, &request));
    REFUSED(MPI_Irecv(data.at, TO_THE_END + 1, MPI_BYTE, 0, 0, WORLD, &request));
    REFUSED(MPI_Send(data.at + TO_THE_END - 4, 1, MPI_DOUBLE, 0, 0, WORLD));
    REFUSED(MPI_Allreduce(host.at, data.at, TO_THE_END + 1, MPI_BYTE, MPI_BOR, WORLD));
    REFUSED(MPI_Pack(data.at, TO_THE_END + 1, MPI_BYTE, host.at, host.bytes, &(int){0}, WORLD));
    VERIFY(data), VERIFY(host);

    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Sendrecv(data.at, TO_THE_END, MPI_BYTE, 0, 0, host.at, host.bytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    memcpy(host.twin, data.twin, TO_THE_END);
    RETIRE(data), RETIRE(host);
    return finish();
}
