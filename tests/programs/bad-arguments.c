/* A bad argument gives the standard's error class and a message that names the call and the argument. Nothing is lost:
 * the library still works afterwards.
 * ranks: 1
 * wrappers: mpicc mpicc_abi mpicc_openmpi */
#include "check.h"

static void messages(MPI_Comm comm)
{
    int x = 7;
    MPI_Datatype type;
    FAILS(MPI_Send(&x, -1, MPI_INT, 0, 0, comm), MPI_ERR_COUNT, "MPI_Send: invalid count: count is -1");
    FAILS(MPI_Send_c(&x, -5000000000, MPI_INT, 0, 0, comm), MPI_ERR_COUNT, "MPI_Send_c: invalid count: count is -5000000000");
    FAILS(MPI_Send(NULL, 1, MPI_INT, 0, 0, comm), MPI_ERR_BUFFER, "buf is a null pointer");
    FAILS(MPI_Send(MPI_IN_PLACE, 1, MPI_INT, 0, 0, comm), MPI_ERR_BUFFER, "buf may not be MPI_IN_PLACE");
    FAILS(MPI_Send(&x, 1, MPI_DATATYPE_NULL, 0, 0, comm), MPI_ERR_TYPE, "datatype is the null datatype");
    FAILS(MPI_Send(&x, 1, MPI_INT, 1, 0, comm), MPI_ERR_RANK, "MPI_Send");
    FAILS(MPI_Send(&x, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm), MPI_ERR_RANK, "dest is");
    FAILS(MPI_Send(&x, 1, MPI_INT, 0, MPI_ANY_TAG, comm), MPI_ERR_TAG, "tag is");
    FAILS(MPI_Send(&x, 1, MPI_INT, 0, 0, MPI_COMM_NULL), MPI_ERR_COMM, "comm is the null communicator");
    FAILS(MPI_Irecv(&x, 1, MPI_INT, 0, 0, comm, NULL), MPI_ERR_ARG, "request is a null pointer");
    FAILS(MPI_Sendrecv(&x, 1, MPI_INT, 0, 0, &x, -2, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE), MPI_ERR_COUNT, "recvcount");
    FAILS(MPI_Waitall(-1, NULL, MPI_STATUSES_IGNORE), MPI_ERR_COUNT, "array_of_requests");
    FAILS(MPI_Get_count(MPI_STATUS_IGNORE, MPI_INT, &x), MPI_ERR_ARG, "status");
    MPI_Type_contiguous(1, MPI_INT, &type);
    FAILS(MPI_Send(&x, 1, type, 0, 0, comm), MPI_ERR_TYPE, "not committed");
    MPI_Type_free(&type);
}

static void collectives(MPI_Comm comm)
{
    int x = 1, y, minus = -1, zero = 0;
    double real = 1, sum;
    FAILS(MPI_Bcast(&x, 1, MPI_INT, 1, comm), MPI_ERR_ROOT, "MPI_Bcast");
    FAILS(MPI_Allreduce(&x, &y, 1, MPI_INT, MPI_OP_NULL, comm), MPI_ERR_OP, "op is the null operation");
    FAILS(MPI_Allreduce(&real, &sum, 1, MPI_DOUBLE, MPI_BAND, comm), MPI_ERR_OP, "MPI_BAND");
    FAILS(MPI_Allreduce(&x, NULL, 1, MPI_INT, MPI_SUM, comm), MPI_ERR_BUFFER, "recvbuf");
    FAILS(MPI_Gatherv(&x, 1, MPI_INT, &y, &minus, &zero, MPI_INT, 0, comm), MPI_ERR_COUNT, "recvcounts");
    FAILS(MPI_Gatherv(&x, 1, MPI_INT, &y, &x, NULL, MPI_INT, 0, comm), MPI_ERR_ARG, "displs");
}

static void handles(MPI_Comm comm)
{
    int x;
    MPI_Comm copy, stale, world = MPI_COMM_WORLD;
    MPI_Request request, done;
    MPI_Datatype type = MPI_INT;
    MPI_Comm_dup(comm, &copy);
    stale = copy;
    MPI_Comm_free(&copy);
    /* Long enough for its slot to be used again. */
    for (int i = 0; i < 2000; i++) {
        MPI_Comm_dup(comm, &copy);
        FAILS(MPI_Comm_size(stale, &x), MPI_ERR_COMM, "has been freed");
        MPI_Comm_free(&copy);
    }
    FAILS(MPI_Comm_size(MPI_Comm_fromint(MPI_Type_toint(MPI_INT)), &x), MPI_ERR_COMM, "is no communicator");
    for (unsigned garbage = 0x12345; garbage < 0xff000000; garbage += 0xabcdef)
        FAILS(MPI_Type_size(MPI_Type_fromint(garbage), &x), MPI_ERR_TYPE, "datatype");
    FAILS(MPI_Comm_free(&world), MPI_ERR_COMM, "predefined");
    FAILS(MPI_Type_free(&type), MPI_ERR_TYPE, "predefined");
    MPI_Irecv(&x, 1, MPI_INT, MPI_PROC_NULL, 0, comm, &request);
    done = request;
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    FAILS(MPI_Wait(&done, MPI_STATUS_IGNORE), MPI_ERR_REQUEST, "MPI_Wait");
    FAILS(MPI_Request_free(&request), MPI_ERR_REQUEST, "null request");
}

int main(void)
{
    int sent = 42, received = 0;
    MPI_Init(NULL, NULL);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    FAILS(MPI_Init(NULL, NULL), MPI_ERR_OTHER, "only once");
    messages(MPI_COMM_WORLD);
    collectives(MPI_COMM_WORLD);
    handles(MPI_COMM_WORLD);
    MPI_Sendrecv(&sent, 1, MPI_INT, 0, 0, &received, 1, MPI_INT, 0, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK(received == 42);
    return MPI_Finalize();
}
