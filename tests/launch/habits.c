/* Habits that work, for `mpiexec --check`. Some are wrong. Usage: habits NAME, on an even number of ranks. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IS(name) (!strcmp(argv[1], name))

int main(int argc, char **argv) {
    int rank, out[8] = {0}, in[8], errors = 0;
    MPI_Request requests[4];
    MPI_Datatype column;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Type_vector(4, 1, 2, MPI_INT, &column);
    MPI_Type_commit(&column);
    const int peer = rank ^ 1;

    for (int round = 0; round < 5; round++) {
        if (IS("other-type") && rank % 2 == 0) {
            MPI_Send(out, 4, MPI_INT, peer, round, WORLD); /* the send of integers */
        } else if (IS("other-type")) {
            errors += !!MPI_Recv(in, 4, MPI_UNSIGNED, peer, round, WORLD, MPI_STATUS_IGNORE); /* the unsigned receive */
        } else if (IS("other-type-in-a-collective")) {
            errors += !!MPI_Bcast(out, 4, rank ? MPI_UNSIGNED : MPI_INT, 0, WORLD); /* the broadcast */
        } else if (IS("columns") || IS("overlap")) {
            /* The columns interleave, and share no byte unless the second starts in the first. */
            MPI_Irecv(in, 1, column, peer, 0, WORLD, &requests[0]); /* the first column */
            MPI_Irecv(in + (IS("overlap") ? 0 : 1), 1, column, peer, 1, WORLD, &requests[1]); /* the second column */
            for (int tag = 0; tag < 2; tag++) MPI_Isend(out, 4, MPI_INT, peer, tag, WORLD, &requests[2 + tag]);
            errors += !!MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
        } else if (IS("late-receiver")) {
            if (rank % 2 == 0) MPI_Send(out, 4, MPI_INT, peer, 0, WORLD);
            else usleep(round ? 0 : 3000000), MPI_Recv(in, 4, MPI_INT, peer, 0, WORLD, MPI_STATUS_IGNORE);
        } else {
            if (IS("send-first")) MPI_Send(out, 4, MPI_INT, peer, 0, WORLD); /* the buffered send */
            if (IS("wait-first")) MPI_Isend(out, 4, MPI_INT, peer, 0, WORLD, requests);
            if (IS("wait-first")) MPI_Wait(requests, MPI_STATUS_IGNORE); /* the early wait */
            if (IS("bsend-first") && round == 0) MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
            if (IS("bsend-first")) MPI_Bsend(out, 4, MPI_INT, peer, 0, WORLD);
            errors += !!MPI_Recv(in, 4, MPI_INT, peer, 0, WORLD, MPI_STATUS_IGNORE);
        }
    }
    if (rank == 1) printf("%d errors\n", errors);
    MPI_Type_free(&column);
    return MPI_Finalize();
}
