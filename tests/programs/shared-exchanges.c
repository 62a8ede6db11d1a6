/* All-to-all and allgather, often enough to move into shared memory, with blocks on both sides of what a step carries.
 * ranks: 2 3 6
 */
#include "check.h"

static int rank, size;

static int value(int from, int to, int index, int round) { return from + 8 * to + 64 * round + 4096 * index; }

/* Every `stride`th int is data, and the others are left alone. */
static void expect(const int *in, int count, int stride, int to, int round)
{
    for (int at = 0; at <= size * count * stride; at++) {
        int element = at / stride, is_data = at % stride == 0 && element < size * count;
        CHECK(in[at] == (is_data ? value(element / count, to, element % count, round) : -1));
    }
}

static MPI_Datatype prepare(int *in, int count, int stride)
{
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_INT, 0, stride * sizeof(int), &spaced);
    MPI_Type_commit(&spaced);
    for (int at = 0; at <= size * count * stride; at++)
        in[at] = -1;
    return spaced;
}

/* Without `out`, these calls are in place. */
static void exchange(int *out, int *in, int count, int stride, int round)
{
    MPI_Datatype spaced = prepare(in, count, stride);
    for (int at = 0; at < size * count; at++)
        *(out ? &out[at] : &in[at * stride]) = value(rank, at / count, at % count, round);
    MPI_Alltoall(out ? out : MPI_IN_PLACE, count, MPI_INT, in, count, spaced, MPI_COMM_WORLD);
    expect(in, count, stride, rank, round);
    MPI_Type_free(&spaced);
}

static void gather(int *out, int *in, int count, int stride, int round)
{
    MPI_Datatype spaced = prepare(in, count, stride);
    for (int at = 0; at < count; at++)
        *(out ? &out[at] : &in[(rank * count + at) * stride]) = value(rank, 0, at, round);
    MPI_Allgather(out ? out : MPI_IN_PLACE, count, MPI_INT, in, count, spaced, MPI_COMM_WORLD);
    expect(in, count, stride, 0, round);
    MPI_Type_free(&spaced);
}

int main(int argc, char **argv)
{
    enum { LONGEST = 40001 };
    const int counts[] = {1, 0, 15, 58, 59, 1000, 16400, 16401, 32768, 32769, LONGEST};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int *out = calloc(size * LONGEST, sizeof *out), *in = calloc(2 * size * LONGEST + 1, sizeof *in), class;
    for (int round = 0; round < 66; round++) {
        exchange(round % 3 ? out : NULL, in, counts[round % 11], 1 + round % 2, round);
        for (int again = 0; again <= round % 5; again++)
            gather(round % 3 ? out : NULL, in, counts[round % 11], 1 + round % 2, again);
        if (round % 5 == 0)
            MPI_Barrier(MPI_COMM_WORLD);
    }

    /* Ranks that expect less than rank 0 sends are told so, and the next call works. */
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    int count = rank == 0 ? LONGEST : 1;
    MPI_Error_class(MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, MPI_COMM_WORLD), &class);
    CHECK(class == (rank == 0 ? MPI_SUCCESS : MPI_ERR_TRUNCATE));
    exchange(out, in, 9000, 1, 0);
    count = rank == 0 ? (size == 2 ? LONGEST : 1000) : 1;
    MPI_Error_class(MPI_Allgather(out, count, MPI_INT, in, count, MPI_INT, MPI_COMM_WORLD), &class);
    /* By messages, only those who hear from rank 0 itself can tell. */
    CHECK(rank != size - 1 || class == MPI_ERR_TRUNCATE);
    gather(out, in, 100, 1, 0);
    MPI_Finalize();
}
