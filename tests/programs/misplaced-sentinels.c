/* MPI_IN_PLACE and MPI_BUFFER_AUTOMATIC are errors where they mean nothing, and so is ending an active partitioned request.
 * ranks: 1
 * wrappers: mpicc mpicc_abi mpicc_openmpi
 */
#include "check.h"

static void misplace(void *sentinel, const char *name)
{
    const MPI_Comm self = MPI_COMM_SELF;
    int value = 0, position = 0, size;
    MPI_Aint place = 0;
    MPI_Win win;
    FAILS(MPI_Pack(sentinel, 1, MPI_INT, &value, 4, &position, self), MPI_ERR_BUFFER, name);
    FAILS(MPI_Pack(&value, 1, MPI_INT, sentinel, 4, &position, self), MPI_ERR_BUFFER, name);
    FAILS(MPI_Unpack(sentinel, 4, &position, &value, 1, MPI_INT, self), MPI_ERR_BUFFER, name);
    FAILS(MPI_Pack_external("external32", &value, 1, MPI_INT, sentinel, 4, &place), MPI_ERR_BUFFER, name);
    FAILS(MPI_Unpack_external("external32", sentinel, 4, &place, &value, 1, MPI_INT), MPI_ERR_BUFFER, name);
    FAILS(MPI_Buffer_detach(sentinel, &size), MPI_ERR_BUFFER, name);
    FAILS(MPI_Comm_detach_buffer(self, sentinel, &size), MPI_ERR_BUFFER, name);
    FAILS(MPI_Alloc_mem(8, MPI_INFO_NULL, sentinel), MPI_ERR_BUFFER, name);
    FAILS(MPI_Send(sentinel, 1, MPI_INT, 0, 0, self), MPI_ERR_BUFFER, name);
    FAILS(MPI_Bcast(sentinel, 1, MPI_INT, 0, self), MPI_ERR_BUFFER, name);
    FAILS(MPI_Reduce_local(sentinel, &value, 1, MPI_INT, MPI_SUM), MPI_ERR_BUFFER, name);
    FAILS(MPI_Win_create(sentinel, 8, 1, MPI_INFO_NULL, self, &win), MPI_ERR_BUFFER, name);
}

static void end_partitioned_requests_early(void)
{
    int out[2] = {1, 2}, in[2] = {0};
    MPI_Request requests[2];
    MPI_Psend_init(out, 2, 1, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_INFO_NULL, &requests[0]);
    MPI_Precv_init(in, 2, 1, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_INFO_NULL, &requests[1]);
    MPI_Startall(2, requests);
    for (int i = 0; i < 2; i++) {
        FAILS(MPI_Cancel(&requests[i]), MPI_ERR_REQUEST, "cannot be cancelled");
        FAILS(MPI_Request_free(&requests[i]), MPI_ERR_REQUEST, "cannot be freed");
    }
    MPI_Pready_range(0, 1, requests[0]);
    CHECK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE) == MPI_SUCCESS && in[0] == 1 && in[1] == 2);
    CHECK(MPI_Request_free(&requests[0]) == MPI_SUCCESS && MPI_Request_free(&requests[1]) == MPI_SUCCESS);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    misplace(MPI_IN_PLACE, "MPI_IN_PLACE");
    misplace(MPI_BUFFER_AUTOMATIC, "MPI_BUFFER_AUTOMATIC");
    FAILS(MPI_Buffer_attach(MPI_IN_PLACE, 1000), MPI_ERR_BUFFER, "MPI_IN_PLACE");
    end_partitioned_requests_early();
    return MPI_Finalize();
}
