/* Time and memory grow linearly with what is pending: a million receives matched in the worst order for a list, and a
 * type of a million blocks. Anything quadratic would take hours.
 * ranks: 2
 */
#include "check.h"

enum { MANY = 1000000 };
static int values[2 * MANY], places[MANY];
static MPI_Request requests[MANY];

int main(int argc, char **argv)
{
    int rank;
    MPI_Datatype scattered;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int tag = MANY - 1; tag >= 0 && rank == 1; tag--)
        MPI_Irecv(&values[tag], 1, MPI_INT, tag % 2 ? 0 : MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &requests[tag]);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int tag = 0; tag < MANY && rank == 0; tag++)
        MPI_Send(&tag, 1, MPI_INT, 1, tag, MPI_COMM_WORLD);
    MPI_Waitall(rank * MANY, requests, MPI_STATUSES_IGNORE);

    for (int i = 0; i < MANY; i++)
        places[i] = 2 * i + (i % 7 == 0);
    MPI_Type_create_indexed_block(MANY, 1, places, MPI_INT, &scattered);
    MPI_Type_commit(&scattered);
    if (rank == 1)
        MPI_Send(values, MANY, MPI_INT, 0, 0, MPI_COMM_WORLD);
    else
        MPI_Recv(values, 1, scattered, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < MANY && rank == 0; i++)
        CHECK(values[places[i]] == i);
    MPI_Finalize();
}
