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

/* How many datatypes MPI_Alltoallw takes in each array. */
int blocks_of(MPI_Comm comm)
{
    int is_inter, size = 0;
    if (comm != MPI_COMM_NULL && PMPI_Comm_test_inter(comm, &is_inter) == MPI_SUCCESS)
        (is_inter ? PMPI_Comm_remote_size : PMPI_Comm_size)(comm, &size);
    return size;
}

/* How many datatypes MPI_Neighbor_alltoallw takes for `sending`, or for receiving. */
int neighbors_of(MPI_Comm comm, bool sending)
{
    int topology = MPI_UNDEFINED, sources = 0, destinations = 0, unused;
    if (comm != MPI_COMM_NULL)
        PMPI_Topo_test(comm, &topology);
    if (topology == MPI_CART) {
        PMPI_Cartdim_get(comm, &sources);
        destinations = sources *= 2;
    } else if (topology == MPI_GRAPH) {
        int rank;
        PMPI_Comm_rank(comm, &rank);
        PMPI_Graph_neighbors_count(comm, rank, &sources);
        destinations = sources;
    } else if (topology == MPI_DIST_GRAPH) {
        PMPI_Dist_graph_neighbors_count(comm, &sources, &destinations, &unused);
    }
    return sending ? destinations : sources;
}
