/* All ranks, and the owner among them, update the same words of a window at once, and no update is lost. The operands
 * and results are in the chosen memory too, and a flush makes a result readable.
 * ranks: 1 2 3
 */
#include "buffers.h"

enum { FETCHED, ACCUMULATED, SWAPPED, WORDS };
enum { OPERAND, COMPARED, RESULT };
enum { TURNS = 25 };

static long *at(Buffer buffer, int index)
{
    return (long *)buffer.at + index;
}

static long load(Buffer buffer, int index)
{
    long value;
    copy(buffer, &value, at(buffer, index), sizeof value);
    return value;
}

static void set(Buffer buffer, int index, long value)
{
    copy(buffer, at(buffer, index), &value, sizeof value);
}

static void race(int owner)
{
    Buffer words = make(WORDS * sizeof(long), -1), mine = make(3 * sizeof(long), -2);
    long tickets = 0, seen = 0, all = (long)size * TURNS;
    MPI_Win window;
    memset(words.twin, 0, words.bytes);
    store(words);
    MPI_Win_create(words.at, words.bytes, sizeof(long), MPI_INFO_NULL, WORLD, &window);
    MPI_Win_lock_all(0, window);
    for (int turn = 0; turn < TURNS; turn++) {
        set(mine, OPERAND, 1);
        MPI_Accumulate(at(mine, OPERAND), 1, MPI_LONG, owner, ACCUMULATED, 1, MPI_LONG, MPI_SUM, window);
        MPI_Fetch_and_op(at(mine, OPERAND), at(mine, RESULT), MPI_LONG, owner, FETCHED, MPI_SUM, window);
        MPI_Win_flush_local(owner, window);
        tickets += load(mine, RESULT);
        for (long guess = -1; guess != seen;) {
            set(mine, COMPARED, guess = seen), set(mine, OPERAND, guess + 1);
            MPI_Compare_and_swap(at(mine, OPERAND), at(mine, COMPARED), at(mine, RESULT), MPI_LONG, owner, SWAPPED,
                                 window);
            MPI_Win_flush(owner, window);
            seen = load(mine, RESULT);
        }
    }
    MPI_Win_flush_all(window);
    MPI_Allreduce(MPI_IN_PLACE, &tickets, 1, MPI_LONG, MPI_SUM, WORLD);
    CHECK(tickets == all * (all - 1) / 2);
    MPI_Fetch_and_op(NULL, at(mine, RESULT), MPI_LONG, owner, ACCUMULATED, MPI_NO_OP, window);
    MPI_Win_unlock_all(window);
    CHECK(load(mine, RESULT) == all);
    MPI_Win_free(&window);
    if (rank == owner)
        memcpy(words.twin, (long[]){all, all, all}, words.bytes);
    RETIRE(words), release(mine);
}

int main(int argc, char **argv)
{
    start(argc, argv);
    for (int owner = 0; owner < size; owner++)
        race(owner);
    return finish();
}
