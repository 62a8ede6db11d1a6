/* Jobs that wait: some for ever, and some only for longer than it takes mpiexec to suspect them. */
#include <mpi.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { LONG_ENOUGH = 5, LARGE = 1 << 22 };
static int rank, size, value;
static const MPI_Comm WORLD = MPI_COMM_WORLD;

static void receive(int source, int tag, MPI_Comm comm) {
    MPI_Recv(&value, 1, MPI_INT, source, tag, comm, MPI_STATUS_IGNORE); /* the blocked line */
}

static void *receive_in_thread(void *unused) {
    receive(1 - rank, 0, WORLD);
    return unused;
}

static void *send_late(void *unused) {
    sleep(LONG_ENOUGH);
    MPI_Send(&rank, 1, MPI_INT, 1 - rank, 0, WORLD);
    return unused;
}

static sem_t *semaphore;

static void post(int signal) {
    (void)signal;
    sem_post(semaphore);
}

static void *send_when_posted(void *unused) {
    while (sem_wait(semaphore) != 0) {}
    MPI_Send(&rank, 1, MPI_INT, 1 - rank, 0, WORLD);
    return unused;
}

static void *wait_for_work(void *unused) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
    pthread_mutex_lock(&mutex);
    for (;;) pthread_cond_wait(&condition, &mutex);
    return unused;
}

static void compute(double seconds) {
    for (struct timespec start, now = (clock_gettime(CLOCK_MONOTONIC, &start), start);
         now.tv_sec - start.tv_sec + (now.tv_nsec - start.tv_nsec) / 1e9 < seconds;)
        clock_gettime(CLOCK_MONOTONIC, &now);
}

int main(int argc, char **argv) {
    int provided;
    MPI_Comm comm;
    MPI_Request requests[2];
    pthread_t thread;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    const int next = (rank + 1) % size;
#define IS(name) (strcmp(argv[1], name) == 0)

    if (IS("receive-cycle")) {
        receive(next, 7, WORLD);
    } else if (IS("send-cycle")) {
        MPI_Send(calloc(LARGE, sizeof(int)), LARGE, MPI_INT, next, 3, WORLD);
    } else if (IS("wrong-tag")) {
        MPI_Send(&rank, 1, MPI_INT, next, 5, WORLD);
        receive(next, 6, WORLD);
    } else if (IS("wrong-communicator")) {
        MPI_Comm_dup(WORLD, &comm);
        MPI_Comm_set_name(comm, "halo");
        MPI_Send(&rank, 1, MPI_INT, next, 5, comm);
        MPI_Probe(next, 5, WORLD, MPI_STATUS_IGNORE);
    } else if (IS("waitany") || IS("waitany-on-two")) {
        MPI_Comm_dup(WORLD, &comm);
        MPI_Comm_set_name(comm, "halo");
        MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, &requests[0]);
        MPI_Issend(&rank, 1, MPI_INT, next, 2, IS("waitany") ? WORLD : comm, &requests[1]);
        MPI_Waitany(2, requests, &provided, MPI_STATUS_IGNORE);
    } else if (IS("collectives")) {
        /* Later collectives take another route than the first few. */
        for (int i = 0; i < atoi(argv[2]); i++) MPI_Barrier(WORLD);
        if (rank == 0) MPI_Gather(&rank, 1, MPI_INT, calloc(size, sizeof(int)), 1, MPI_INT, 0, WORLD);
        else MPI_Bcast(&value, 1, MPI_INT, 0, WORLD);
    } else if (IS("finalized")) {
        if (rank == 1) receive(0, 0, WORLD);
    } else if (IS("extra-barrier")) {
        if (rank == 1) MPI_Barrier(WORLD);
    } else if (IS("joined-thread")) {
        pthread_create(&thread, NULL, receive_in_thread, NULL);
        pthread_join(thread, NULL);
    } else if (IS("computing")) {
        if (rank == 0) sleep(atoi(argv[2]));
        MPI_Barrier(WORLD);
    } else if (IS("spinning")) {
        if (rank == 0) compute(atoi(argv[2])); /* the computing line */
        MPI_Barrier(WORLD);
    } else if (IS("sleeping")) {
        if (rank == 0 && sleep(atoi(argv[2])) != 0) MPI_Abort(WORLD, 3);
        MPI_Barrier(WORLD);
    } else if (IS("polling")) {
        /* Rank 0 tests and rank 1 probes, with so many microseconds between. Any other waits for rank 0. */
        int flag = 0;
        MPI_Send(&rank, 1, MPI_INT, next, 5, WORLD);
        if (rank == 0) MPI_Irecv(&value, 1, MPI_INT, size - 1, 6, WORLD, &requests[0]);
        while (rank < 2 && !flag) {
            if (rank == 0) MPI_Test(&requests[0], &flag, MPI_STATUS_IGNORE); /* the test */
            else MPI_Iprobe(0, 6, WORLD, &flag, MPI_STATUS_IGNORE);
            if (atoi(argv[2]) > 0) usleep(atoi(argv[2]));
        }
        receive(0, 7, WORLD);
    } else if (IS("working-between-tests")) {
        for (double end = MPI_Wtime() + 7; rank == 0 && MPI_Wtime() < end; usleep(4000)) {
            MPI_Iprobe(1, 0, WORLD, &provided, MPI_STATUS_IGNORE);
            compute(0.0005);
        }
        MPI_Barrier(WORLD);
    } else if (IS("late-thread")) {
        pthread_create(&thread, NULL, send_late, NULL);
        receive(next, 0, WORLD);
        pthread_join(thread, NULL);
    } else if (IS("semaphore")) {
        /* It is posted by another "process", by a signal "handler", or by "nobody". */
        const int is_shared = strcmp(argv[2], "process") == 0;
        const int sharing = is_shared ? MAP_SHARED : MAP_PRIVATE;
        semaphore = mmap(NULL, sizeof *semaphore, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
        sem_init(semaphore, is_shared, 0);
        if (is_shared && fork() == 0) {
            sleep(LONG_ENOUGH);
            _exit(sem_post(semaphore));
        } else if (strcmp(argv[2], "handler") == 0) {
            signal(SIGALRM, post);
            alarm(LONG_ENOUGH);
        }
        pthread_create(&thread, NULL, send_when_posted, NULL);
        receive(next, 0, WORLD);
        pthread_join(thread, NULL);
    } else if (IS("idle-workers")) {
        signal(SIGALRM, post);
        for (int i = 0; i < 3; i++) pthread_create(&thread, NULL, wait_for_work, NULL);
        pthread_create(&thread, NULL, receive_in_thread, NULL);
        pthread_join(thread, NULL);
    } else if (IS("stopped")) {
        /* Rank 1 is stopped while it waits, as by a debugger, and its message comes after that. */
        pid_t pids[2] = {getpid(), getpid()};
        MPI_Bcast(&pids[1], sizeof(pid_t), MPI_BYTE, 1, WORLD);
        if (rank == 0) {
            sleep(1);
            kill(pids[1], SIGSTOP);
            if (fork() == 0) {
                sleep(LONG_ENOUGH);
                _exit(kill(pids[1], SIGCONT));
            }
        }
        MPI_Barrier(WORLD);
    } else {
        MPI_Abort(WORLD, 2);
    }
    return MPI_Finalize();
}
