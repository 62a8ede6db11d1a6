/* A gather puts long blocks in their places and touches nothing else: in each form, to each root, with and without gaps.
 * ranks: 1 2 3
 */
#include "check.h"

enum { LONGEST = 100003, UNTOUCHED = -1 };
enum { GATHER, IGATHER, GATHERV };
static int rank, size, *out, *in;

static int gather(int kind, int count, int room, MPI_Datatype type, int root)
{
    MPI_Request request;
    int counts[size], places[size];
    for (int i = 0; i < size; i++)
        counts[i] = room, places[i] = i * room;
    for (int i = 0; i < count; i++)
        out[i] = i * size + rank;
    for (int i = 0; i <= 2 * LONGEST * size; i++)
        in[i] = UNTOUCHED;
    switch (kind) {
    case GATHER:
        return MPI_Gather(out, count, MPI_INT, in, room, type, root, MPI_COMM_WORLD);
    case IGATHER:
        MPI_Igather(out, count, MPI_INT, in, room, type, root, MPI_COMM_WORLD, &request);
        return MPI_Wait(&request, MPI_STATUS_IGNORE);
    default:
        return MPI_Gatherv(out, count, MPI_INT, in, counts, places, type, root, MPI_COMM_WORLD);
    }
}

static void fills(int kind, int count, int stride, int root)
{
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_INT, 0, stride * sizeof(int), &spaced);
    MPI_Type_commit(&spaced);
    CHECK(gather(kind, count, count, spaced, root) == MPI_SUCCESS);
    for (int i = 0; rank == root && i <= 2 * LONGEST * size; i++) {
        int from = i / stride / count, index = i / stride % count;
        CHECK(in[i] == (i % stride == 0 && from < size ? index * size + from : UNTOUCHED));
    }
    MPI_Type_free(&spaced);
}

static void truncates_the_roots_block(int kind)
{
    int room = LONGEST - 1, class;
    MPI_Error_class(gather(kind, rank == size - 1 ? LONGEST : room, room, MPI_INT, size - 1), &class);
    CHECK(class == (rank == size - 1 ? MPI_ERR_TRUNCATE : MPI_SUCCESS));
    CHECK(in[room * size] == UNTOUCHED);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    out = calloc(LONGEST, sizeof *out);
    in = calloc(2 * LONGEST * size + 1, sizeof *in);
    const int counts[] = {32768, 32769, 65536, LONGEST};
    for (int kind = GATHER; kind <= GATHERV; kind++) {
        for (int i = 0; i < 4; i++)
            for (int stride = 1; stride <= 2; stride++)
                fills(kind, counts[i], stride, (i + kind) % size);
        truncates_the_roots_block(kind);
    }
    free(out);
    free(in);
    return MPI_Finalize();
}
