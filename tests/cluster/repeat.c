/* Rank 0 sends COUNT messages of BYTES to rank 1 in one way, so that FERRULE_STATS shows what that way costs.
 * usage: repeat send|bsend|alloc|persistent BYTES COUNT
 */
#include "check.h"
#include <string.h>

int main(int argc, char **argv) {
    start();
    REQUIRE(argc == 4 && size == 2);
    const char *way = argv[1];
    int bytes = atoi(argv[2]), count = atoi(argv[3]), room = count * (bytes + MPI_BSEND_OVERHEAD);
    void *data = malloc(bytes), *attached = malloc(room);
    MPI_Request request = MPI_REQUEST_NULL;
    if (!strcmp(way, "alloc"))
        MPI_Alloc_mem(bytes, MPI_INFO_NULL, &data);
    if (!strcmp(way, "persistent") && rank == 0)
        MPI_Send_init(data, bytes, MPI_BYTE, 1, 0, WORLD, &request);
    if (!strcmp(way, "persistent") && rank == 1)
        MPI_Recv_init(data, bytes, MPI_BYTE, 0, 0, WORLD, &request);
    MPI_Buffer_attach(attached, room);
    for (int i = 0; i < count; i++) {
        if (rank == 0)
            fill(data, bytes, i);
        if (request != MPI_REQUEST_NULL) {
            MPI_Start(&request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        } else if (rank == 0) {
            (strcmp(way, "bsend") ? MPI_Send : MPI_Bsend)(data, bytes, MPI_BYTE, 1, 0, WORLD);
        } else {
            MPI_Recv(data, bytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        }
        REQUIRE(holds(data, bytes, i));
    }
    /* Only a rank that has sent something prints its counters. */
    MPI_Barrier(WORLD);
    MPI_Buffer_detach(&attached, &room);
    if (request != MPI_REQUEST_NULL)
        MPI_Request_free(&request);
    if (!strcmp(way, "alloc"))
        MPI_Free_mem(data);
    return MPI_Finalize();
}
