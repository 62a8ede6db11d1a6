/* A C program that is linked to the Rust library. Only some of its ranks call that at first. */
#include <assert.h>
#include <mpi.h>
#include <stdio.h>

long sum(MPI_Comm comm, long mine);
long sum_by_itself(long mine);

int main(void)
{
    int rank;
    long mine = 1;
    MPI_Comm half;
    assert(sum(MPI_COMM_WORLD, 0) == -1);
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, 0, &half);
    for (int power = 0; power < rank; power++)
        mine *= 10;
    if (rank % 2)
        assert(sum(half, mine) == 1010);
    assert(sum(MPI_COMM_NULL, 0) == -1 && sum(MPI_COMM_SELF, 7) == 7);
    assert(sum(MPI_COMM_WORLD, mine) == 11111 && sum_by_itself(mine) == 11111);
    printf("rank %d of 5 has %ld\n", rank, sum(half, mine));
    MPI_Finalize();
}
