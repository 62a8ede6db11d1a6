/* An error reaches the handler of the communicator that it happened on, with the handle that the program knows.
 * ranks: 1
 * wrappers: mpicc mpicc_abi mpicc_openmpi */
#include "check.h"

static MPI_Comm heard_on;
static int heard_code, calls;

static void listen(MPI_Comm *comm, int *code, ...)
{
    heard_on = *comm, heard_code = *code, calls++;
}

static void added_codes(MPI_Comm comm)
{
    int class, code, *last, flag;
    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    MPI_Add_error_string(code, "out of cheese");
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_LASTUSEDCODE, &last, &flag);
    CHECK(class > MPI_ERR_LASTCODE && flag && *last == class);
    CHECK(MPI_Comm_call_errhandler(comm, code) == MPI_SUCCESS && heard_on == comm);
    FAILS(heard_code, class, "out of cheese");
    FAILS(MPI_Remove_error_class(class), MPI_ERR_ARG, "still has codes");
    CHECK(!MPI_Remove_error_string(code) && !MPI_Remove_error_code(code) && !MPI_Remove_error_class(class));
    FAILS(MPI_Error_class(code, &class), MPI_ERR_ARG, "not an error code");
}

int main(void)
{
    MPI_Comm parent, child;
    MPI_Errhandler handler, got;
    MPI_Request requests[3];
    MPI_Status statuses[3];
    int two[2] = {1, 2}, one, size;

    MPI_Init(NULL, NULL);
    MPI_Comm_create_errhandler(listen, &handler);
    MPI_Comm_dup(MPI_COMM_WORLD, &parent);
    MPI_Comm_set_errhandler(parent, handler);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
    MPI_Comm_split(parent, 0, 0, &child);
    MPI_Comm_get_errhandler(child, &got);
    CHECK(got == handler);
    MPI_Errhandler_free(&got);
    MPI_Errhandler_free(&handler);

    CHECK(MPI_Send(two, 1, MPI_INT, 9, 0, child) == heard_code && heard_on == child && calls == 1);
    CHECK(MPI_Type_size(MPI_DATATYPE_NULL, &size) == heard_code && heard_on == MPI_COMM_SELF && calls == 2);

    /* A request's error belongs to its communicator, and each status says how its own request ended. */
    MPI_Isend(two, 2, MPI_INT, 0, 5, child, &requests[0]);
    MPI_Irecv(&one, 1, MPI_INT, 0, 5, child, &requests[1]);
    requests[2] = MPI_REQUEST_NULL;
    memset(statuses, 0x55, sizeof statuses);
    FAILS(MPI_Waitall(3, requests, statuses), MPI_ERR_IN_STATUS, "truncated");
    CHECK(heard_on == child && calls == 3 && requests[1] == MPI_REQUEST_NULL);
    CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS && statuses[2].MPI_ERROR == MPI_SUCCESS && statuses[1].MPI_TAG == 5);
    FAILS(statuses[1].MPI_ERROR, MPI_ERR_TRUNCATE, "MPI_Waitall");

    added_codes(parent);
    return MPI_Finalize();
}
