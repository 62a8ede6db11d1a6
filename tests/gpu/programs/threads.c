/* Threads that have no current context send, receive and reduce at once, and still have none afterwards.
 * ranks: 1 2
 */
#include "buffers.h"
#include <pthread.h>

enum { THREADS = 3 };
static MPI_Comm comms[THREADS];

static void *work(void *argument)
{
    static const int COUNTS[] = {2, 5001, MIB / 3};
    int thread = (MPI_Comm *)argument - comms;
    for (int round = 0; round < 6; round++) {
        int count = COUNTS[(round + thread) % LENGTH(COUNTS)], seed = 100 * thread + 10 * round;
        Buffer out = make(4 * count, seed + rank), in = make(4 * count, -1);
        MPI_Request request;
        pass_on(out, in, seed);
        MPI_Iallreduce(out.at, in.at, count, MPI_UNSIGNED, MPI_SUM, comms[thread], &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        memset(in.twin, 0, in.bytes);
        for (int from = 0; from < size; from++)
            for (int i = 0; i < count; i++)
                ((unsigned *)in.twin)[i] += word(seed + from, i);
        RETIRE(out), RETIRE(in);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    pthread_t threads[THREADS];
    start(argc, argv);
    for (int i = 0; i < THREADS; i++)
        MPI_Comm_dup(WORLD, &comms[i]);
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, work, &comms[i]) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    return finish();
}
