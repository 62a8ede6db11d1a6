/* Derived types carry their data and leave their holes alone, whichever shapes the two sides have.
 * ranks: 1 2
 */
#include "shapes.h"

enum { SHORT = 3, LONG = MIB / (4 * ROW) + 700 };

static void transfer(int sent, int received, int rows)
{
    Shape from = shape(sent, rows), to = shape(received, rows);
    Buffer out = make(from.bytes, rank), in = make(to.bytes, -1);
    MPI_Request requests[2];
    CASE("%d rows from %s to %s", rows, SHAPE_NAMES[sent], SHAPE_NAMES[received]);
    expect(in, to, from, previous);
    MPI_Irecv(in.at + to.origin, to.count, to.type, previous, 0, WORLD, &requests[0]);
    MPI_Isend(out.at + from.origin, from.count, from.type, next, 0, WORLD, &requests[1]);
    MPI_Type_free(&from.type);
    MPI_Type_free(&to.type);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    RETIRE(out), RETIRE(in);
}

/* A message that ends in the middle of a block of the receiver's type. */
static void ends_early(int received, int rows)
{
    Shape to = shape(received, rows);
    int ints = rows * ROW - ROW - 5;
    Buffer out = make(4 * ints, rank), in = make(to.bytes, -1);
    CASE("less than %d rows to %s", rows, SHAPE_NAMES[received]);
    MPI_Sendrecv(out.twin, ints, MPI_INT, next, 0, in.twin + to.origin, to.count, to.type, previous, 0, WORLD,
                 MPI_STATUS_IGNORE);
    MPI_Sendrecv(out.at, ints, MPI_INT, next, 0, in.at + to.origin, to.count, to.type, previous, 0, WORLD,
                 MPI_STATUS_IGNORE);
    MPI_Type_free(&to.type);
    RETIRE(out), RETIRE(in);
}

static MPI_Datatype addresses_of(const Buffer parts[3])
{
    MPI_Aint addresses[3];
    MPI_Datatype type;
    int lengths[3];
    for (int i = 0; i < 3; i++)
        MPI_Get_address(parts[i].at, &addresses[i]), lengths[i] = parts[i].bytes;
    MPI_Type_create_struct(3, lengths, addresses, (MPI_Datatype[]){MPI_BYTE, MPI_BYTE, MPI_BYTE}, &type);
    MPI_Type_commit(&type);
    return type;
}

/* One type names three allocations by their addresses. One of them is in host memory, at another index on each side. */
static void from_bottom(int bytes, int on_host)
{
    Buffer out[3], in[3];
    for (int i = 0; i < 3; i++) {
        out[i] = make_in(home, i == on_host ? HOST : chosen_kind(), bytes + i, 10 * i + rank);
        in[i] = make_in(home, i == (on_host + 1) % 3 ? HOST : chosen_kind(), bytes + i, -1);
        pattern(in[i].twin, bytes + i, 10 * i + previous);
    }
    MPI_Datatype from = addresses_of(out), to = addresses_of(in);
    CASE("part %d is in host memory", on_host);
    MPI_Sendrecv(MPI_BOTTOM, 1, from, next, 0, MPI_BOTTOM, 1, to, previous, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Type_free(&from);
    MPI_Type_free(&to);
    for (int i = 0; i < 3; i++)
        RETIRE(out[i]), RETIRE(in[i]);
}

int main(int argc, char **argv)
{
    start(argc, argv);
    for (int which = 0; which < SHAPES; which++) {
        for (int other = 0; other < SHAPES; other++)
            transfer(which, other, SHORT);
        transfer(which, which, LONG);
        transfer(which, CONTIGUOUS, LONG);
        transfer(CONTIGUOUS, which, LONG);
        transfer(which, (which + 3) % SHAPES, LONG);
        ends_early(which, SHORT);
        ends_early(which, LONG);
    }
    for (int on_host = 0; on_host < 3; on_host++) {
        from_bottom(21, on_host);
        from_bottom(MIB / 2 + 21, on_host);
    }
    return finish();
}
