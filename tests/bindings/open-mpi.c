/* What only Open MPI's ABI has, for a program that is compiled with Ferrule's header or with Open MPI's. */
#include "../programs/check.h"

#include <mpi-ext.h>

int main(void)
{
    int rank, size, flag = 0, length, value;
    char text[MPI_MAX_ERROR_STRING], key[MPI_MAX_INFO_KEY + 1] = "";
    void *attribute;
    MPI_Comm comm;
    MPI_Info info;
    MPI_Request request;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);

    CHECK(MPI_Comm_c2f(MPI_COMM_WORLD) == 0 && MPI_Comm_f2c(2) == MPI_COMM_NULL && MPI_Type_f2c(39) == MPI_INT);
    CHECK(MPI_Comm_size(MPI_Comm_f2c(1000000), &size) == MPI_ERR_COMM && MPI_Comm_size(NULL, &size) == MPI_ERR_COMM);
    CHECK(MPI_Comm_size((MPI_Comm)MPI_INT, &size) == MPI_ERR_COMM);

    CHECK(MPI_Send(&rank, 1, MPI_INT, 99, 0, MPI_COMM_WORLD) == MPI_ERR_RANK);
    CHECK(!MPI_Error_string(MPI_ERR_RANK, text, &length) && strstr(text, "MPI_Send") && strstr(text, "99"));

    MPI_Info_create(&info);
    CHECK(!MPI_Info_set(info, memset(key, 'k', MPI_MAX_INFO_KEY - 1), "value"));
    CHECK(MPI_Info_set(info, memset(key, 'k', MPI_MAX_INFO_KEY), "value") == MPI_ERR_INFO_KEY);
    CHECK(!MPI_COMM_DUP_FN(MPI_COMM_WORLD, 0, NULL, &rank, &attribute, &flag) && flag && attribute == &rank);

    MPI_Comm_split_type(MPI_COMM_WORLD, OMPI_COMM_TYPE_HOST, -rank, MPI_INFO_NULL, &comm);
    CHECK(!MPI_Comm_rank(comm, &value) && value == 1 - rank);
    MPI_Comm_split_type(MPI_COMM_WORLD, OMPI_COMM_TYPE_CLUSTER, 0, MPI_INFO_NULL, &comm);
    CHECK(!MPI_Comm_size(comm, &size) && size == 2);

    /* An argument that is ignored may hold anything. */
    int ranks[2] = {0, 1};
    CHECK(!MPI_Allgather(MPI_IN_PLACE, 0, (MPI_Datatype)0x123456789, ranks, 1, MPI_INT, MPI_COMM_WORLD));
    CHECK(MPI_Comm_size((MPI_Comm)0x123456789, &size) == MPI_ERR_COMM);

    MPI_Comm_get_info(MPI_COMM_WORLD, &info);
    CHECK(!MPI_Info_get_nkeys(info, &size) && size > 0);
    while (size--)
        CHECK(!MPI_Info_get_nthkey(info, size, key) && !MPI_Info_get_valuelen(info, key, &length, &flag) && flag);

    double pair[4] = {rank, 1, 2, 3 + rank};
    MPIX_Bcast_init(pair, 1, MPI_2DOUBLE_COMPLEX, 1, comm, MPI_INFO_NULL, &request);
    CHECK(!MPI_Start(&request) && !MPI_Wait(&request, MPI_STATUS_IGNORE) && pair[0] == 1 && pair[3] == 4);
    return MPI_Finalize();
}
