/* Every collective that moves data, in each form, in place or not, with and without gaps in its datatype.
 * ranks: 1 2 3 4
 */
#include "forms.h"

enum {
    BCAST, ALLGATHER, ALLTOALL, GATHER, GATHERV, SCATTER, SCATTERV, ALLGATHERV, ALLTOALLV, ALLTOALLW,
    NEIGHBOR_ALLGATHER, NEIGHBOR_ALLGATHERV, NEIGHBOR_ALLTOALL, NEIGHBOR_ALLTOALLV, NEIGHBOR_ALLTOALLW, COLLECTIVES
};
enum { MOST_RANKS = 8 };

static int move(Call call, char *out, char *in, MPI_Request *request)
{
    static int counts[MOST_RANKS], starts[MOST_RANKS], offsets[MOST_RANKS];
    static MPI_Aint wide_offsets[MOST_RANKS];
    static MPI_Datatype types[MOST_RANKS];
    MPI_Datatype type = call.type;
    MPI_Aint lowest, extent;
    int n = call.count, root = size - 1, blocks = call.which >= NEIGHBOR_ALLGATHER ? 2 : size;
    void *from = call.in_place ? MPI_IN_PLACE : out;
    void *gathered = rank == root ? from : out, *scattered = rank == root && call.in_place ? MPI_IN_PLACE : in;
    /* The blocks lie in reverse order, with a gap after each. */
    MPI_Type_get_extent(type, &lowest, &extent);
    for (int i = 0; i < blocks; i++) {
        counts[i] = n, starts[i] = (blocks - 1 - i) * (n + 1), types[i] = type;
        wide_offsets[i] = offsets[i] = starts[i] * extent;
    }
    if (call.which == BCAST && call.comm != WORLD)
        root = rank == 0 ? MPI_ROOT : rank % 2 ? 0 : MPI_PROC_NULL;
    switch (call.which) {
    case BCAST:
        return IN_FORM(Bcast, Ibcast, in, n, type, root);
    case ALLGATHER:
        return IN_FORM(Allgather, Iallgather, from, n, type, in, n, type);
    case ALLTOALL:
        return IN_FORM(Alltoall, Ialltoall, from, n, type, in, n, type);
    case GATHER:
        return IN_FORM(Gather, Igather, gathered, n, type, in, n, type, root);
    case GATHERV:
        return IN_FORM(Gatherv, Igatherv, gathered, n, type, in, counts, starts, type, root);
    case SCATTER:
        return IN_FORM(Scatter, Iscatter, out, n, type, scattered, n, type, root);
    case SCATTERV:
        return IN_FORM(Scatterv, Iscatterv, out, counts, starts, type, scattered, n, type, root);
    case ALLGATHERV:
        return IN_FORM(Allgatherv, Iallgatherv, from, n, type, in, counts, starts, type);
    case ALLTOALLV:
        return IN_FORM(Alltoallv, Ialltoallv, from, counts, starts, type, in, counts, starts, type);
    case ALLTOALLW:
        return IN_FORM(Alltoallw, Ialltoallw, from, counts, offsets, types, in, counts, offsets, types);
    case NEIGHBOR_ALLGATHER:
        return IN_FORM(Neighbor_allgather, Ineighbor_allgather, out, n, type, in, n, type);
    case NEIGHBOR_ALLGATHERV:
        return IN_FORM(Neighbor_allgatherv, Ineighbor_allgatherv, out, n, type, in, counts, starts, type);
    case NEIGHBOR_ALLTOALL:
        return IN_FORM(Neighbor_alltoall, Ineighbor_alltoall, out, n, type, in, n, type);
    case NEIGHBOR_ALLTOALLV:
        return IN_FORM(Neighbor_alltoallv, Ineighbor_alltoallv, out, counts, starts, type, in, counts, starts, type);
    default:
        return IN_FORM(Neighbor_alltoallw, Ineighbor_alltoallw, out, counts, wide_offsets, types, in, counts,
                       wide_offsets, types);
    }
}

static void check(Call call)
{
    compare(move, call, (size_t)(call.which == BCAST ? 1 : size < 2 ? 2 : size) * (call.count + 1));
}

int main(int argc, char **argv)
{
    MPI_Comm ring;
    start(argc, argv);
    CHECK(size <= MOST_RANKS);
    MPI_Datatype spaced = spaced_quad();
    MPI_Cart_create(WORLD, 1, &size, (int[]){1}, 0, &ring);
    for (int which = 0; which < COLLECTIVES; which++) {
        MPI_Comm comm = which >= NEIGHBOR_ALLGATHER ? ring : WORLD;
        for (int in_place = 0; in_place < (which == BCAST || comm == ring ? 1 : 2); in_place++) {
            for (int form = 0; form < FORMS; form++) {
                check((Call){which, form, in_place, 3, MPI_UNSIGNED, .comm = comm});
                check((Call){which, form, in_place, 301, spaced, .comm = comm});
            }
            /* Long blocks take the forms and the types in turn. */
            int turn = which + in_place, count = MIB / (which == BCAST ? 2 : 16) + 3;
            Call call = {which, turn % FORMS, in_place, count, MPI_UNSIGNED, .comm = comm};
            if (turn % 4 == 3)
                call.count /= 4, call.type = spaced;
            check(call);
        }
    }
    if (size > 1) {
        MPI_Comm between = between_halves();
        for (int which = BCAST; which <= ALLTOALL; which++)
            for (int form = 0; form < FORMS; form++)
                check((Call){which, form, 0, 5001, MPI_UNSIGNED, .comm = between});
    }
    return finish();
}
