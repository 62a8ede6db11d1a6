/* Ranks update counters in each other's own memory, while each now polls and now computes. So single copies, messages
 * and the owner's own stores meet on the same words. No update is lost, and one origin's updates keep their order.
 * ranks: 2 3
 */
#include "check.h"
#include <unistd.h>

enum { ROUNDS = 3000, MOST_RANKS = 3, SUM = 0, LOCKED = 1, LAST = 2 };

int main(int argc, char **argv)
{
    long words[LAST + MOST_RANKS] = {0}, one = 1;
    int rank, size;
    MPI_Win window;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Win_create(words, sizeof words, sizeof *words, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    for (long round = 1; round <= ROUNDS; round++) {
        for (int target = 0; target < size; target++) {
            long before = -round, seen;
            MPI_Accumulate(&one, 1, MPI_LONG, target, SUM, 1, MPI_LONG, MPI_SUM, window);
            MPI_Accumulate(&before, 1, MPI_LONG, target, LAST + rank, 1, MPI_LONG, MPI_REPLACE, window);
            MPI_Fetch_and_op(&round, &seen, MPI_LONG, target, LAST + rank, MPI_REPLACE, window);
            MPI_Win_flush(target, window);
            CHECK(seen == before);
        }
        if (round % (50 + 17 * rank) == 0)
            usleep(100);
    }
    MPI_Win_unlock_all(window);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int round = 0; round < ROUNDS / 10; round++) {
        long value;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Get(&value, 1, MPI_LONG, 0, LOCKED, 1, MPI_LONG, window);
        MPI_Win_flush(0, window);
        value++;
        MPI_Put(&value, 1, MPI_LONG, 0, LOCKED, 1, MPI_LONG, window);
        MPI_Win_unlock(0, window);
    }
    MPI_Win_free(&window);
    CHECK(words[SUM] == ROUNDS * size && words[LOCKED] == (rank == 0 ? ROUNDS / 10 * size : 0));
    for (int origin = 0; origin < size; origin++)
        CHECK(words[LAST + origin] == ROUNDS);
    MPI_Finalize();
}
