/* Each kind of window under each kind of epoch, with a derived type, and the errors of accesses that are not allowed.
 * ranks: 1 3
 */
#include "check.h"

enum { WORDS = 5000, TURNS = 200 };
static int rank, size, next, previous;

/* `start` is the displacement of each rank's `memory`, in units of `unit` bytes. */
static void exercise(MPI_Win window, long *memory, const MPI_Aint *start, int unit)
{
    static long mine[WORDS], got[WORDS];
    const MPI_Aint counter = start[0] + 2 * WORDS * sizeof(long) / unit;
    long one = 1, old;
    MPI_Datatype spread;
    MPI_Group all;
    MPI_Type_vector(WORDS, 1, 2, MPI_LONG, &spread);
    MPI_Type_commit(&spread);
    memset(memory, 0, (2 * WORDS + 1) * sizeof *memory);
    for (int i = 0; i < WORDS; i++)
        mine[i] = 1000 * i + rank;

    MPI_Win_fence(0, window);
    MPI_Put(mine, WORDS, MPI_LONG, next, start[next], 1, spread, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    CHECK(memory[2 * WORDS - 2] == 1000 * (WORDS - 1) + previous && memory[1] == 0);

    MPI_Win_get_group(window, &all);
    MPI_Win_post(all, 0, window);
    MPI_Win_start(all, 0, window);
    MPI_Get_accumulate(mine, WORDS, MPI_LONG, got, WORDS, MPI_LONG, next, start[next], 1, spread, MPI_SUM, window);
    MPI_Win_complete(window);
    MPI_Win_wait(window);
    CHECK(!memcmp(got, mine, sizeof mine) && memory[2] == 2 * (1000 + previous));

    for (int turn = 0; turn < TURNS; turn++) {
        MPI_Win_lock(turn % 2 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, 0, 0, window);
        if (turn % 2) {
            MPI_Fetch_and_op(&one, &old, MPI_LONG, 0, counter, MPI_SUM, window);
        } else {
            MPI_Get(&old, 1, MPI_LONG, 0, counter, 1, MPI_LONG, window);
            MPI_Win_flush(0, window);
            old++;
            MPI_Put(&old, 1, MPI_LONG, 0, counter, 1, MPI_LONG, window);
        }
        MPI_Win_unlock(0, window);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(memory[2 * WORDS] == (rank == 0 ? size * TURNS : 0));

    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    FAILS(MPI_Put(mine, 1, MPI_LONG, 0, start[0], 1, MPI_LONG, window), MPI_ERR_RMA_SYNC, "not open for access");
    MPI_Win_lock_all(0, window);
    if (unit > 1)
        FAILS(MPI_Put(mine, 2, MPI_LONG, 0, counter, 2, MPI_LONG, window), MPI_ERR_RMA_RANGE, "leave rank 0's window");
    FAILS(MPI_Win_free(&window), MPI_ERR_RMA_SYNC, "still locked");
    MPI_Win_unlock_all(window);
    CHECK(MPI_Win_free(&window) == MPI_SUCCESS);
    MPI_Type_free(&spread);
    MPI_Group_free(&all);
}

int main(int argc, char **argv)
{
    static long lent[2 * WORDS + 1];
    long *memory;
    MPI_Aint start[8] = {0};
    MPI_Win window;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    next = (rank + 1) % size, previous = (rank + size - 1) % size;

    MPI_Win_create(lent, sizeof lent, sizeof *lent, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    exercise(window, lent, start, sizeof *lent);
    MPI_Win_allocate(sizeof lent, sizeof *lent, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window);
    exercise(window, memory, start, sizeof *lent);
    if (argc < 2 || strcmp(argv[1], "across-nodes")) {
        MPI_Win_allocate_shared(sizeof lent, sizeof *lent, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window);
        exercise(window, memory, start, sizeof *lent);
    }
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_attach(window, lent, sizeof lent);
    MPI_Get_address(lent, &start[rank]);
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, start, 1, MPI_AINT, MPI_COMM_WORLD);
    exercise(window, lent, start, 1);

    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    FAILS(MPI_Win_allocate(rank ? 8 : 1L << 50, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window), MPI_ERR_NO_MEM, "");
    MPI_Finalize();
}
