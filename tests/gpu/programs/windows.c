/* Puts, gets and accumulates under each kind of epoch, into created, dynamic and allocated windows. The target is the
 * next rank, and so one's own in a job of one.
 * ranks: 1 2 3
 */
#include "shapes.h"

enum { FENCE, POST_AND_START, LOCK, LOCK_ALL, EPOCHS };
enum { CREATED, DYNAMIC, ALLOCATED, FLAVORS };
enum { LONG = MIB / (4 * ROW) + 99 };

static MPI_Win window;
static int epoch;

static MPI_Group only(int member)
{
    MPI_Group all, one;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 1, &member, &one);
    MPI_Group_free(&all);
    return one;
}

static void open_epoch(void)
{
    MPI_Group origin = only(previous), target = only(next);
    MPI_Barrier(WORLD);
    if (epoch == FENCE)
        MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
    else if (epoch == POST_AND_START)
        MPI_Win_post(origin, 0, window), MPI_Win_start(target, 0, window);
    else if (epoch == LOCK)
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, window);
    else
        MPI_Win_lock_all(0, window);
    MPI_Group_free(&origin);
    MPI_Group_free(&target);
}

static void close_epoch(void)
{
    if (epoch == FENCE)
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    else if (epoch == POST_AND_START)
        MPI_Win_complete(window), MPI_Win_wait(window);
    else if (epoch == LOCK)
        MPI_Win_unlock(next, window);
    else
        MPI_Win_unlock_all(window);
    if (epoch >= LOCK)
        MPI_Barrier(WORLD);
}

/* Under MPI_Win_lock_all, an access is made in its form with a request. */
#define ACCESS(plain, with_request, ...)                           \
    do {                                                           \
        MPI_Request request = MPI_REQUEST_NULL;                    \
        open_epoch();                                              \
        if (epoch == LOCK_ALL)                                     \
            MPI_##with_request(__VA_ARGS__, window, &request);     \
        else                                                       \
            MPI_##plain(__VA_ARGS__, window);                      \
        MPI_Wait(&request, MPI_STATUS_IGNORE);                     \
        close_epoch();                                             \
    } while (0)

/* Puts into a twin the data of `seed` as a `from` shape holds them, each int multiplied by `factor`. */
static void expect_times(Buffer buffer, Shape to, Shape from, int seed, unsigned factor)
{
    unsigned *packed = malloc(to.bytes);
    int used = 0;
    expect(buffer, to, from, seed);
    MPI_Pack(buffer.twin + to.origin, to.count, to.type, packed, to.bytes, &used, WORLD);
    for (int i = 0; i < used / 4; i++)
        packed[i] *= factor;
    MPI_Unpack(packed, used, &(int){0}, buffer.twin + to.origin, to.count, to.type, WORLD);
    free(packed);
}

static void exercise(int flavor, int at_origin, int at_target, int rows)
{
    Shape near = shape(at_origin, rows), far = shape(at_target, rows);
    Buffer out = make(near.bytes, rank), in = make(near.bytes, -1);
    Buffer exposed = make_in(home, flavor == ALLOCATED ? HOST : chosen_kind(), far.bytes, -2), whole = exposed;
    MPI_Aint base = 0;
    CASE("flavor %d, epoch %d, %d rows, %s to %s", flavor, epoch, rows, SHAPE_NAMES[at_origin], SHAPE_NAMES[at_target]);
    if (flavor == CREATED) {
        MPI_Win_create(exposed.at, exposed.bytes, 1, MPI_INFO_NULL, WORLD, &window);
    } else if (flavor == DYNAMIC) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
        MPI_Win_attach(window, exposed.at, exposed.bytes);
        MPI_Get_address(exposed.at, &base);
        MPI_Sendrecv_replace(&base, 1, MPI_AINT, previous, 0, next, 0, WORLD, MPI_STATUS_IGNORE);
    } else {
        MPI_Win_allocate(exposed.bytes + 2 * GUARD, 1, MPI_INFO_NULL, WORLD, &exposed.at, &window);
        exposed.at += GUARD, base = GUARD;
        store(exposed);
    }
#define NEAR(buffer) buffer.at + near.origin, near.count, near.type
#define FAR next, base + far.origin, far.count, far.type

    ACCESS(Put, Rput, NEAR(out), FAR);
    expect(exposed, far, near, previous);
    VERIFY(exposed);

    ACCESS(Accumulate, Raccumulate, NEAR(out), FAR, MPI_SUM);
    ACCESS(Get_accumulate, Rget_accumulate, NEAR(out), NEAR(in), FAR, MPI_SUM);
    expect_times(in, near, near, rank, 2);
    expect_times(exposed, far, near, previous, 3);
    VERIFY(in), VERIFY(exposed);

    ACCESS(Get, Rget, NEAR(in), FAR);
    expect_times(in, near, near, rank, 3);
    RETIRE(in), RETIRE(out), VERIFY(exposed);

    if (flavor == DYNAMIC)
        MPI_Win_detach(window, exposed.at);
    MPI_Win_free(&window);
    release(whole);
    MPI_Type_free(&near.type);
    MPI_Type_free(&far.type);
}

int main(int argc, char **argv)
{
    int turn = 0;
    start(argc, argv);
    for (epoch = 0; epoch < EPOCHS; epoch++) {
        for (int flavor = 0; flavor < FLAVORS; flavor++, turn++) {
            exercise(flavor, CONTIGUOUS, CONTIGUOUS, 1);
            exercise(flavor, turn % SHAPES, (3 * turn + 1) % SHAPES, 40);
        }
        exercise(epoch % FLAVORS, epoch % 2 ? PLANE : CONTIGUOUS, epoch / 2 ? CONTIGUOUS : VECTOR, LONG);
    }
    return finish();
}
