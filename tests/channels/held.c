/* One thread is held inside a send, by a page that it cannot read yet. Another goes on with its own communicator
 * meanwhile, and only then lets the first one go. That can end only if the two need no common lock.
 */
#include "../programs/check.h"
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096 };
static sem_t is_held, may_go;
static int rank, *page;

static void hold(int signal)
{
    (void)signal;
    sem_post(&is_held);
    while (sem_wait(&may_go)) {}
    mprotect(page, PAGE, PROT_READ);
}

static void *exchange(void *comm)
{
    int theirs;
    MPI_Sendrecv(page, 1, MPI_INT, 1 - rank, 0, &theirs, 1, MPI_INT, 1 - rank, 0, *(MPI_Comm *)comm, MPI_STATUS_IGNORE);
    CHECK(theirs == 1 - rank);
    return NULL;
}

int main(int argc, char **argv)
{
    int provided, sum = 0;
    MPI_Comm comms[2];
    pthread_t thread;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_dup(MPI_COMM_WORLD, &comms[0]);
    MPI_Comm_dup(MPI_COMM_WORLD, &comms[1]);
    page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *page = rank;
    exchange(&comms[0]);
    sem_init(&is_held, 0, 0), sem_init(&may_go, 0, 0);
    signal(SIGSEGV, hold);
    CHECK(!mprotect(page, PAGE, PROT_NONE) && !pthread_create(&thread, NULL, exchange, &comms[0]));
    sem_wait(&is_held);
    for (int round = 0; round < 4; round++) {
        MPI_Request requests[3];
        int theirs, place;
        /* The other rank waits for long enough to sleep, and to look after its other channels. */
        if (round % 2 == rank)
            usleep(10000);
        MPI_Irecv(&theirs, 1, MPI_INT, 1 - rank, 0, comms[1], &requests[0]);
        MPI_Issend(&round, 1, MPI_INT, 1 - rank, 0, comms[1], &requests[1]);
        MPI_Iallreduce(&round, &sum, 1, MPI_INT, MPI_SUM, comms[1], &requests[2]);
        MPI_Waitany(3, requests, &place, MPI_STATUS_IGNORE);
        MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
        CHECK(theirs == round && sum == 2 * round);
    }
    sem_post(&may_go);
    pthread_join(thread, NULL);
    return MPI_Finalize();
}
