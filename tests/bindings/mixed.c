/* The C half of mixed.f90. */
#include "../programs/check.h"

static int barriers;

int MPI_Barrier(MPI_Comm comm)
{
    barriers++;
    return PMPI_Barrier(comm);
}

void c_side_(MPI_Fint *comm, int *key, MPI_Fint *pair, MPI_Fint *request, int *values, MPI_Fint *ignore, MPI_Fint *all)
{
    MPI_Comm copy;
    MPI_Datatype type;
    MPI_Request receive;
    MPI_Aint *attribute;
    int found;
    CHECK(ignore == MPI_F_STATUS_IGNORE && all == MPI_F_STATUSES_IGNORE);
    MPI_Comm_dup(MPI_Comm_f2c(*comm), &copy);
    MPI_Comm_get_attr(copy, *key, &attribute, &found);
    CHECK(found && *attribute == 5000000000);
    MPI_Comm_set_attr(MPI_Comm_f2c(*comm), *key, (void *)77);
    MPI_Type_contiguous(2, MPI_INTEGER, &type);
    MPI_Type_commit(&type);
    MPI_Irecv(values, 1, type, 0, MPI_ANY_TAG, MPI_COMM_SELF, &receive);
    *pair = MPI_Type_c2f(type);
    *request = MPI_Request_c2f(receive);
}

void c_f08_side_(MPI_F08_status *ignore, MPI_F08_status *all)
{
    CHECK(ignore == MPI_F08_STATUS_IGNORE && all == MPI_F08_STATUSES_IGNORE);
}

void c_end_(MPI_Fint *fortran_status, int *seen)
{
    MPI_Status status;
    int count;
    MPI_Status_f2c(fortran_status, &status);
    MPI_Get_count(&status, MPI_INTEGER, &count);
    CHECK(status.MPI_TAG == 8 && fortran_status[MPI_F_TAG] == 8 && count == 2);
    *seen = barriers;
}
