/* Each of some threads exchanges short messages with the next rank, on a duplicate of its own. Usage: rate THREADS
 *
 * Prints the millions of messages that a rank sends in a second.
 */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_THREADS = 256, WINDOW = 16, BURSTS = 50000 };
static int next, previous;

static void *exchange(void *comm) {
    MPI_Request requests[2 * WINDOW];
    long out[WINDOW], in[WINDOW];
    for (long burst = 0; burst < BURSTS; burst++) {
        for (int i = 0; i < WINDOW; i++)
            MPI_Irecv(&in[i], 1, MPI_LONG, previous, 0, *(MPI_Comm *)comm, &requests[i]);
        for (int i = 0; i < WINDOW; i++) {
            out[i] = burst + i;
            MPI_Isend(&out[i], 1, MPI_LONG, next, 0, *(MPI_Comm *)comm, &requests[WINDOW + i]);
        }
        MPI_Waitall(2 * WINDOW, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < WINDOW; i++)
            if (in[i] != burst + i)
                MPI_Abort(MPI_COMM_WORLD, 3);
    }
    return NULL;
}

int main(int argc, char **argv) {
    int provided, rank, size, count = argc == 2 ? atoi(argv[1]) : 0;
    MPI_Comm comms[MOST_THREADS];
    pthread_t threads[MOST_THREADS];
    if (count < 1 || count > MOST_THREADS)
        return fprintf(stderr, "usage: rate THREADS, with 1 to %d\n", MOST_THREADS), 2;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    for (int thread = 0; thread < count; thread++)
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[thread]);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (int thread = 0; thread < count; thread++)
        pthread_create(&threads[thread], NULL, exchange, &comms[thread]);
    for (int thread = 0; thread < count; thread++)
        pthread_join(threads[thread], NULL);
    if (rank == 0)
        printf("%.1f\n", 1e-6 * count * BURSTS * WINDOW / (MPI_Wtime() - start));
    return MPI_Finalize();
}
