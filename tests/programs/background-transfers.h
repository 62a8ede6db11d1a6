/* Operations that must end at one rank while the other stays outside MPI. That one waits for a flag in shared memory,
 * so a lack of progress is a hang and no clock is involved.
 */
#include "check.h"
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

enum { COUNT = (3 << 20) / sizeof(int) + 5, UPDATES = 300 };
static int rank, stage, out[2 * COUNT], in[2 * COUNT];
static atomic_int *reached;

/* The flag is in a file, which ranks share even if they count as being on two nodes. */
static void open_flag(void)
{
    char path[] = "flag-XXXXXX";
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0)
        CHECK(close(mkstemp(path)) == 0 && truncate(path, sizeof *reached) == 0);
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, MPI_COMM_WORLD);
    reached = mmap(NULL, sizeof *reached, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0);
    CHECK(reached != MAP_FAILED);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        unlink(path);
}

/* The rank that `computes` stays outside MPI until the other has come here. Then both wait for the request. */
static void end_stage(int computes, MPI_Request *request)
{
    stage++;
    if (rank != computes) {
        MPI_Wait(request, MPI_STATUS_IGNORE);
        *reached = stage;
    }
    while (*reached < stage)
        usleep(100);
    MPI_Wait(request, MPI_STATUS_IGNORE);
}

static void fill(void)
{
    for (int at = 0; at < 2 * COUNT; at++)
        out[at] = at + stage, in[at] = -1;
}

/* Rank 0 sends every `from`th int, and rank 1 receives them into every `to`th. */
static void transfer(int computes, int from, int to)
{
    MPI_Datatype spaced;
    MPI_Request request;
    int first = stage;
    fill();
    MPI_Type_vector(COUNT, 1, rank == 0 ? from : to, MPI_INT, &spaced);
    MPI_Type_commit(&spaced);
    if (rank == 0)
        MPI_Isend(out, 1, spaced, 1, 0, MPI_COMM_WORLD, &request);
    else
        MPI_Irecv(in, 1, spaced, 0, 0, MPI_COMM_WORLD, &request);
    MPI_Type_free(&spaced);
    end_stage(computes, &request);
    for (int at = 0; rank == 1 && at < 2 * COUNT; at++)
        CHECK(in[at] == (at % to == 0 && at / to < COUNT ? at / to * from + first : -1));
}

static void reduce(int computes, int count)
{
    MPI_Request request;
    int first = stage;
    fill();
    MPI_Iallreduce(out, in, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
    end_stage(computes, &request);
    for (int at = 0; at <= count; at++)
        CHECK(in[at] == (at < count ? 2 * (at + first) : -1));
}

/* The origin locks a window over the target's own memory, and reads, writes and updates every `stride`th int. */
static void access_window(int target, int count, int stride)
{
    MPI_Request none = MPI_REQUEST_NULL;
    MPI_Datatype spaced;
    MPI_Win window;
    int first = stage, one = 1, old;
    fill();
    MPI_Type_vector(count, 1, stride, MPI_INT, &spaced);
    MPI_Type_commit(&spaced);
    MPI_Win_create(out, sizeof out, sizeof *out, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    if (rank != target) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window);
        MPI_Get(in, count, MPI_INT, target, 1, 1, spaced, window);
        MPI_Win_flush(target, window);
        for (int at = 0; at < count; at++)
            CHECK(in[at] == 1 + at * stride + first);
        for (int at = 0; at < count; at++)
            in[at] = -at;
        MPI_Put(in, count, MPI_INT, target, 1, 1, spaced, window);
        MPI_Win_flush(target, window);
        MPI_Accumulate(in, count, MPI_INT, target, 1, 1, spaced, MPI_SUM, window);
        for (int update = 0; update < UPDATES; update++) {
            MPI_Accumulate(&one, 1, MPI_INT, target, 0, 1, MPI_INT, MPI_SUM, window);
            MPI_Fetch_and_op(NULL, &old, MPI_INT, target, 0, MPI_NO_OP, window);
            MPI_Win_flush(target, window);
            CHECK(old == first + update + 1);
        }
        MPI_Win_unlock(target, window);
    }
    end_stage(target, &none);
    MPI_Win_free(&window);
    MPI_Type_free(&spaced);
    for (int at = 0; rank == target && at < 2 * COUNT - 1; at++)
        CHECK(out[1 + at] == (at % stride == 0 && at / stride < count ? -2 * (at / stride) : 1 + at + first));
}

static void run_all(void)
{
    for (int computes = 0; computes < 2; computes++) {
        transfer(computes, 1, 1);
        transfer(computes, 2, 1);
        transfer(computes, 1, 2);
        reduce(computes, 1);
        reduce(computes, COUNT);
        access_window(computes, 5, 3);
        access_window(computes, 1000, 1);
        access_window(computes, COUNT, 1);
        access_window(computes, 5000, 2);
    }
}
