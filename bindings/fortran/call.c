/* The memory and the datatypes that a call borrows. */
#include "glue.h"

#include <stdio.h>
#include <stdlib.h>

struct allocation {
    struct allocation *next;
    max_align_t bytes[];
};

/* Zeroed memory that lasts until the call finishes or, without a call, until it is freed. */
void *allocate(Call *call, size_t bytes)
{
    struct allocation *allocation = calloc(1, sizeof *allocation + bytes);
    if (!allocation) {
        fprintf(stderr, "ferrule: cannot allocate %zu bytes for a Fortran argument\n", bytes);
        PMPI_Abort(MPI_COMM_WORLD, MPI_ERR_NO_MEM);
        abort();
    }
    if (!call)
        return allocation;
    allocation->next = call->allocations;
    call->allocations = allocation;
    return allocation->bytes;
}

void release(Call *call, int code, MPI_Request *request)
{
    for (struct allocation *next; call->allocations; call->allocations = next) {
        next = call->allocations->next;
        free(call->allocations);
    }
    while (call->datatype_count)
        PMPI_Type_free(&call->datatypes[--call->datatype_count]);
    if (call->copies && code == MPI_SUCCESS && request) {
        ferrule_fortran_watch(*request, settle_copies, call->copies);
    } else if (call->copies) {
        settle_copies(call->copies, COMPLETED);
        settle_copies(call->copies, FREED);
    }
}

/* The calls of MPI-1 take displacements as default integers. */
MPI_Aint *widen(Call *call, const MPI_Fint *values, MPI_Fint count)
{
    MPI_Aint *wide = allocate(call, (count > 0 ? count : 0) * sizeof *wide);
    for (MPI_Fint i = 0; i < count; i++)
        wide[i] = values[i];
    return wide;
}
