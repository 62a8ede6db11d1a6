/* Passes data between every two ranks, then prints on rank 0 how many ranks and nodes there are.
 * `hello abort` aborts with code 42 on the last rank, and `hello forever` never ends.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK = 100000 };

int main(int argc, char **argv) {
    int rank, size, node_rank, nodes, wrong = 0;
    MPI_Comm node;
    const char *mode = argc > 1 ? argv[1] : "";
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    int *out = malloc(sizeof(int) * BLOCK * size), *in = malloc(sizeof(int) * BLOCK * size);
    for (int i = 0; i < BLOCK * size; i++) out[i] = i ^ rank;
    MPI_Alltoall(out, BLOCK, MPI_INT, in, BLOCK, MPI_INT, MPI_COMM_WORLD);
    for (int i = 0; i < BLOCK * size; i++) wrong |= in[i] != ((rank * BLOCK + i % BLOCK) ^ (i / BLOCK));
    if (wrong) MPI_Abort(MPI_COMM_WORLD, 3);
    free(out);
    free(in);

    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &node_rank);
    nodes = node_rank == 0;
    MPI_Allreduce(MPI_IN_PLACE, &nodes, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) printf("%d ranks on %d nodes\n", size, nodes);

    MPI_Barrier(MPI_COMM_WORLD);
    if (strcmp(mode, "abort") == 0 && rank == size - 1) MPI_Abort(MPI_COMM_WORLD, 42);
    while (strcmp(mode, "forever") == 0) MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
