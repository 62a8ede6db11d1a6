/* A reduction whose ranks disagree on the count is an error: in a communicator's first call and in its later ones, in each
 * form, and whichever algorithms the counts lead to.
 * ranks: 2 3 4
 */
#include "check.h"

enum { LONGEST = 3 << 20 };
enum { ALLREDUCE, IALLREDUCE, REDUCE, SCAN, REDUCE_SCATTER };
static int rank, size, *in, *out;

static int reduce(int kind, int count, MPI_Comm comm)
{
    MPI_Request request;
    switch (kind) {
    case ALLREDUCE:
        return MPI_Allreduce(in, out, count, MPI_INT, MPI_SUM, comm);
    case IALLREDUCE:
        MPI_Iallreduce(in, out, count, MPI_INT, MPI_SUM, comm, &request);
        return MPI_Wait(&request, MPI_STATUS_IGNORE);
    case REDUCE:
        return MPI_Reduce(in, out, count, MPI_INT, MPI_SUM, 0, comm);
    case SCAN:
        return MPI_Scan(in, out, count, MPI_INT, MPI_SUM, comm);
    default:
        return MPI_Reduce_scatter_block(in, out, count, MPI_INT, MPI_SUM, comm);
    }
}

/* The `odd` rank gives its own count, after so many `earlier` calls. No rank whose result depends on it may succeed. */
static void disagree(int kind, int count, int odd, int its_count, int earlier)
{
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    while (earlier--)
        MPI_Barrier(comm);
    int own = rank == odd ? its_count : count, code = reduce(kind, own, comm);
    int depends = kind == REDUCE ? rank == 0 : kind == SCAN ? rank >= odd && rank > 0 : 1;
    if (code == MPI_SUCCESS && depends) {
        fprintf(stderr, "rank %d: kind %d succeeded with %d, and %d at rank %d\n", rank, kind, count, its_count, odd);
        exit(1);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Comm_free(&comm);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    in = calloc(LONGEST, sizeof *in);
    out = calloc(LONGEST, sizeof *out);
    for (int earlier = 0; earlier <= 6; earlier += 6) {
        for (int odd = 0; odd < size; odd += size - 1) {
            for (int kind = ALLREDUCE; kind <= REDUCE_SCATTER; kind++) {
                disagree(kind, 4, odd, 3, earlier);
                disagree(kind, 4, odd, 5, earlier);
                disagree(kind, 4, odd, 0, earlier);
                disagree(kind, 2000, odd, 2001, earlier);
                disagree(kind, 50000, odd, 50001, earlier);
            }
            for (int kind = ALLREDUCE; kind <= IALLREDUCE; kind++) {
                disagree(kind, 8192, odd, 4096, earlier);
                disagree(kind, 16384, odd, 8192, earlier);
                disagree(kind, 2, odd, 100000, earlier);
                disagree(kind, 1 << 20, odd, 2 << 20, earlier);
            }
        }
    }
    free(in);
    free(out);
    return MPI_Finalize();
}
