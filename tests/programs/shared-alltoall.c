/* All-to-all, often enough to move into shared memory, with blocks on both sides of what one step carries.
 * ranks: 2 3 6
 */
#include "check.h"

static int rank, size;

static int value(int from, int to, int index, int round) { return from + 8 * to + 64 * round + 4096 * index; }

/* Every `stride`th int is data. Without `out`, the call is in place. */
static void exchange(int *out, int *in, int count, int stride, int round)
{
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_INT, 0, stride * sizeof(int), &spaced);
    MPI_Type_commit(&spaced);
    for (int at = 0; at <= size * count * stride; at++)
        in[at] = -1;
    for (int at = 0; at < size * count; at++)
        *(out ? &out[at] : &in[at * stride]) = value(rank, at / count, at % count, round);
    MPI_Alltoall(out ? out : MPI_IN_PLACE, count, MPI_INT, in, count, spaced, MPI_COMM_WORLD);
    for (int at = 0; at <= size * count * stride; at++) {
        int element = at / stride, is_data = at % stride == 0 && element < size * count;
        CHECK(in[at] == (is_data ? value(element / count, rank, element % count, round) : -1));
    }
    MPI_Type_free(&spaced);
}

int main(int argc, char **argv)
{
    enum { LONGEST = 40001 };
    const int counts[] = {1, 0, 15, 1000, 16400, 16401, LONGEST};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int *out = calloc(size * LONGEST, sizeof *out), *in = calloc(2 * size * LONGEST + 1, sizeof *in), class;
    for (int round = 0; round < 42; round++) {
        exchange(round % 3 ? out : NULL, in, counts[round % 7], 1 + round % 2, round);
        if (round % 5 == 0)
            MPI_Barrier(MPI_COMM_WORLD);
    }

    /* Ranks that expect less than rank 0 sends are told so, and the next call works. */
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    int count = rank == 0 ? LONGEST : 1;
    MPI_Error_class(MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, MPI_COMM_WORLD), &class);
    CHECK(class == (rank == 0 ? MPI_SUCCESS : MPI_ERR_TRUNCATE));
    exchange(out, in, 9000, 1, 0);
    MPI_Finalize();
}
