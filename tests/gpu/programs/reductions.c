/* Every reduction, in each form, in place or not, with a predefined operation and with a user's that does not commute.
 * The user's function reads and writes its arguments with the CPU, so it must be given host memory.
 * ranks: 1 2 3 4
 */
#include "forms.h"

enum { ALLREDUCE, REDUCE, SCAN, EXSCAN, REDUCE_SCATTER_BLOCK, REDUCE_SCATTER, REDUCTIONS };
enum { MOST_RANKS = 8 };

/* Multiplies 2 by 2 matrices, which have the layout of `spaced_quad`. */
static void multiply(void *left, void *right, int *count, MPI_Datatype *type)
{
    for (unsigned *a = left, *b = right, i = 0; i < *count; i++, a += 5, b += 5) {
        unsigned product[] = {a[0] * b[0] + a[1] * b[2], a[0] * b[1] + a[1] * b[3], a[2] * b[0] + a[3] * b[2],
                              a[2] * b[1] + a[3] * b[3]};
        memcpy(b, product, sizeof product);
    }
}

static int reduce(Call call, char *out, char *in, MPI_Request *request)
{
    static int counts[MOST_RANKS];
    void *from = call.in_place ? MPI_IN_PLACE : out;
    int n = call.count, root = size / 2;
    for (int i = 0; i < size; i++)
        counts[i] = n / size - i % 2;
    switch (call.which) {
    case ALLREDUCE:
        return IN_FORM(Allreduce, Iallreduce, from, in, n, call.type, call.op);
    case REDUCE:
        return IN_FORM(Reduce, Ireduce, rank == root ? from : out, in, n, call.type, call.op, root);
    case SCAN:
        return IN_FORM(Scan, Iscan, from, in, n, call.type, call.op);
    case EXSCAN:
        return IN_FORM(Exscan, Iexscan, from, in, n, call.type, call.op);
    case REDUCE_SCATTER_BLOCK:
        return IN_FORM(Reduce_scatter_block, Ireduce_scatter_block, from, in, n / size, call.type, call.op);
    default:
        return IN_FORM(Reduce_scatter, Ireduce_scatter, from, in, counts, call.type, call.op);
    }
}

static void check(Call call)
{
    if (call.in_place && call.which >= REDUCE_SCATTER_BLOCK)
        call.defined = call.count / size - (call.which == REDUCE_SCATTER ? rank % 2 : 0);
    compare(reduce, call, call.count);
}

static void local(int count, MPI_Datatype spaced, MPI_Op product)
{
    Buffer left = make(20 * count, 1), right = make(20 * count, 2);
    CASE("%d elements, locally", count);
    MPI_Reduce_local(left.at, right.at, count, spaced, product);
    multiply(left.twin, right.twin, &count, &spaced);
    VERIFY(right);
    MPI_Reduce_local(left.at, right.at, 5 * count, MPI_UNSIGNED, MPI_SUM);
    for (int i = 0; i < 5 * count; i++)
        ((unsigned *)right.twin)[i] += word(1, i);
    RETIRE(left), RETIRE(right);
}

/* The pairs of MPI_MAXLOC have padding, and their results are known without a second call. */
static void locations(void)
{
    enum { PAIRS = 1000 };
    struct {
        double value;
        int rank;
    } *pairs, found[PAIRS];
    Buffer buffer = make(sizeof found, 1);
    pairs = (void *)buffer.twin;
    for (int i = 0; i < PAIRS; i++)
        pairs[i].value = i % size == rank ? i + 0.5 : -1, pairs[i].rank = rank;
    store(buffer);
    MPI_Allreduce(MPI_IN_PLACE, buffer.at, PAIRS, MPI_DOUBLE_INT, MPI_MAXLOC, WORLD);
    copy(buffer, found, buffer.at, sizeof found);
    for (int i = 0; i < PAIRS; i++)
        CHECK(found[i].value == i + 0.5 && found[i].rank == i % size);
    release(buffer);
}

int main(int argc, char **argv)
{
    MPI_Op product;
    start(argc, argv);
    CHECK(size <= MOST_RANKS);
    MPI_Datatype spaced = spaced_quad();
    MPI_Op_create(multiply, 0, &product);
    for (int which = 0; which < REDUCTIONS; which++)
        for (int in_place = 0; in_place < 2; in_place++) {
            for (int form = 0; form < FORMS; form++) {
                check((Call){which, form, in_place, 2 * size, MPI_UNSIGNED, MPI_SUM, WORLD});
                check((Call){which, form, in_place, 1001, spaced, product, WORLD});
            }
            int turn = which + in_place;
            check((Call){which, turn % FORMS, in_place, MIB / 3 + 6, MPI_UNSIGNED, MPI_SUM, WORLD});
            check((Call){which, (turn + 1) % FORMS, in_place, MIB / 15, spaced, product, WORLD});
        }
    if (size > 1) {
        MPI_Comm between = between_halves();
        for (int form = 0; form < FORMS; form++)
            check((Call){ALLREDUCE, form, 0, 5001, MPI_UNSIGNED, MPI_MAX, between});
    }
    local(1, spaced, product);
    local(MIB / 15, spaced, product);
    locations();
    return finish();
}
