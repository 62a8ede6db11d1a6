/* Barrier, broadcast and reductions, often enough to move into shared memory, at lengths on both sides of each of its
 * thresholds. A sum has the same bits there as in the nonblocking call.
 * ranks: 2 3 6
 */
#include "check.h"

enum { LONGEST = 40001 };
static double mine[LONGEST], sum[LONGEST], expected[LONGEST];

/* Ranks that disagree on the count are told so, and the next call is right. */
static void disagree(int rank, int size)
{
    MPI_Comm node;
    int neighbours;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &neighbours);
    MPI_Comm_free(&node);
    const int counts[][2] = {{1, 2}, {1, LONGEST}, {LONGEST, 0}, {LONGEST, 5000}};
    for (int round = 0; round < 8; round++) {
        int count = counts[round % 4][rank == 1];
        const void *operands[] = {mine, MPI_IN_PLACE};
        if (round < 4)
            for (int form = 0; form < 2; form++)
                FAILS(MPI_Allreduce(operands[form], sum, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD), MPI_ERR_TRUNCATE,
                      "disagree");
        else if (rank == 0)
            FAILS(MPI_Reduce(mine, sum, count, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD), MPI_ERR_TRUNCATE, "disagree");
        else
            MPI_Reduce(mine, sum, count, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
        if (neighbours == size) {
            int scanned = MPI_Scan(mine, sum, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
            CHECK(rank == 0 || is_error(scanned, MPI_ERR_TRUNCATE, "disagree"));
            FAILS(MPI_Reduce_scatter_block(mine, sum, count / 8 + (rank == 1), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD),
                  MPI_ERR_TRUNCATE, "disagree");
        }
        for (int i = 0; i < LONGEST; i++)
            mine[i] = i + round;
        CHECK(MPI_Allreduce(mine, sum, LONGEST, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD) == MPI_SUCCESS);
        for (int i = 0; i < LONGEST; i++)
            CHECK(sum[i] == size * (i + round));
    }
}

int main(int argc, char **argv)
{
    const int lengths[] = {0, 1, 2, 29, 30, 256, 257, 1024, 1025, 16384, 16385, LONGEST};
    int rank, size, pair[2] = {0};
    MPI_Request request;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int round = 0; round < 36; round++) {
        int length = lengths[round % 12], root = round % size, bytes = length * sizeof *sum;
        for (int i = 0; i < length; i++)
            mine[i] = (rank % 2 ? -1e9 : 1e9) / (1 + (i + rank * round) % 97);
        MPI_Iallreduce(mine, expected, length, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &request);
        MPI_Allreduce(mine, sum, length, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(!memcmp(sum, expected, bytes));
        memcpy(sum, mine, bytes);
        MPI_Allreduce(MPI_IN_PLACE, sum, length, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        CHECK(!memcmp(sum, expected, bytes));

        MPI_Reduce(rank == root ? MPI_IN_PLACE : mine, mine, length, MPI_DOUBLE, MPI_SUM, root, MPI_COMM_WORLD);
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Bcast(mine, length, MPI_DOUBLE, root, MPI_COMM_WORLD);
        CHECK(!memcmp(mine, expected, bytes));
    }

    /* A root may run ahead of slow ranks, but not overwrite what they have yet to read. */
    for (int i = 0; i < 1000; i++) {
        int value = rank == 0 ? i : -1;
        MPI_Bcast(&value, 1, MPI_INT, 0, MPI_COMM_WORLD);
        CHECK(value == i);
    }

    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    FAILS(MPI_Allreduce(mine, sum, 1, MPI_DOUBLE, MPI_BAND, MPI_COMM_WORLD), MPI_ERR_OP, "not defined");
    FAILS(MPI_Allreduce(mine, sum, 1, MPI_DOUBLE, MPI_REPLACE, MPI_COMM_WORLD), MPI_ERR_OP, "windows");
    FAILS(MPI_Allreduce(sum, sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD), MPI_ERR_BUFFER, "MPI_IN_PLACE");
    int code = MPI_Bcast(pair, rank == 0 ? 2 : 1, MPI_INT, 0, MPI_COMM_WORLD), class;
    MPI_Error_class(code, &class);
    CHECK(rank != 1 || class == MPI_ERR_TRUNCATE);
    MPI_Error_class(MPI_Bcast(mine, rank == 0 ? 2000 : 1, MPI_DOUBLE, 0, MPI_COMM_WORLD), &class);
    CHECK(rank != 1 || class == MPI_ERR_TRUNCATE);
    CHECK(MPI_Barrier(MPI_COMM_WORLD) == MPI_SUCCESS);
    const char *transports = getenv("FERRULE_TRANSPORTS");
    if (!transports || strstr(transports, "shm"))
        disagree(rank, size);
    MPI_Finalize();
}
