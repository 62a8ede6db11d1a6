/* Runs a collective in each of its three forms, and compares it with the blocking call on the twins in host memory,
 * which other tests check.
 */
#include "buffers.h"

enum { BLOCKING, NONBLOCKING, PERSISTENT, FORMS };

typedef struct {
    int which, form, in_place, count;
    MPI_Datatype type;
    MPI_Op op;
    MPI_Comm comm;
    /* If not 0, the receive buffer is undefined after so many elements. */
    int defined;
} Call;

/* Makes the `call` in its form, which may set `request`. */
#define IN_FORM(blocking, nonblocking, ...)                                       \
    (call.form == BLOCKING      ? MPI_##blocking(__VA_ARGS__, call.comm)          \
     : call.form == NONBLOCKING ? MPI_##nonblocking(__VA_ARGS__, call.comm, request) \
                                : MPI_##blocking##_init(__VA_ARGS__, call.comm, MPI_INFO_NULL, request))

typedef int Collective(Call call, char *out, char *in, MPI_Request *request);

/* Both buffers have room for `elements`. A persistent request is started twice, with other data each time. */
static void compare(Collective *collective, Call call, size_t elements)
{
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Aint lowest, extent;
    Call plain = call;
    plain.form = BLOCKING;
    MPI_Type_get_extent(call.type, &lowest, &extent);
    Buffer out = make(elements * extent, -1), in = make(elements * extent, -2);
    CASE("collective %d, form %d, in place %d, count %d, extent %ld", call.which, call.form, call.in_place, call.count,
         (long)extent);
    if (call.form == PERSISTENT)
        collective(call, out.at, in.at, &request);
    for (int round = 0; round < (call.form == PERSISTENT ? 2 : 1); round++) {
        fill(out, 100 * round + rank), fill(in, 100 * round + 50 + rank);
        collective(plain, out.twin, in.twin, NULL);
        if (call.form == PERSISTENT)
            MPI_Start(&request);
        else
            collective(call, out.at, in.at, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (call.defined)
            copy(in, in.twin + call.defined * extent, in.at + call.defined * extent, in.bytes - call.defined * extent);
        VERIFY(out), VERIFY(in);
    }
    if (call.form == PERSISTENT)
        MPI_Request_free(&request);
    release(out), release(in);
}

/* Four unsigned ints, and a gap of one. */
static MPI_Datatype spaced_quad(void)
{
    MPI_Datatype quad, spaced;
    MPI_Type_contiguous(4, MPI_UNSIGNED, &quad);
    MPI_Type_create_resized(quad, 0, 5 * sizeof(unsigned), &spaced);
    MPI_Type_commit(&spaced);
    MPI_Type_free(&quad);
    return spaced;
}

/* An intercommunicator between the even ranks and the odd ones. */
static MPI_Comm between_halves(void)
{
    MPI_Comm half, between;
    MPI_Comm_split(WORLD, rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, 0, &between);
    MPI_Comm_free(&half);
    return between;
}
