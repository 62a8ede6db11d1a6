/* Ways to crash. Usage: crashes NAME. Ranks from 1 on crash, unless the name says otherwise. */
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define IS(name) (!strcmp(argv[1], name))

static void store(volatile int *place) {
    *place = 1; /* the store */
}

static void *solve(void *place) {
    store(place); /* the call of store */
    return NULL;
}

static int recurse(volatile int depth) {
    return depth < 0 ? 0 : recurse(depth + 1) + depth; /* the recursion */
}

static void own_handler(int signal) {
    (void)signal;
    _exit(write(1, "own handler\n", 12) == 12 ? 7 : 1);
}

int main(int argc, char **argv) {
    int rank, status;
    pthread_t thread;
    void (*volatile nothing)(void) = NULL;
    if (IS("earlier-handler")) signal(SIGSEGV, own_handler);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (IS("later-handler")) signal(SIGSEGV, own_handler);
    MPI_Barrier(MPI_COMM_WORLD);

    if (rank == 0) {
        /* It waits for the others, or outlives them. */
    } else if (IS("overflow")) {
        recurse(0);
    } else if (IS("null-call")) {
        nothing(); /* the null call */
    } else if (IS("heap") || (IS("two-ways") && rank == 2)) {
        void *volatile block = malloc(64);
        free(block);
        free(block); /* the second free */
    } else if (IS("thread")) {
        pthread_create(&thread, NULL, solve, (void *)8);
        pthread_join(thread, NULL);
    } else if (IS("buffer")) {
        MPI_Send((void *)4096, 4000, MPI_BYTE, 0, 0, MPI_COMM_WORLD); /* the bad send */
    } else if (IS("child")) {
        if (fork() == 0) solve((void *)8);
        printf("the child had signal %d\n", wait(&status) > 0 ? WTERMSIG(status) : 0);
    } else {
        solve((void *)8); /* the call of solve */
    }
    return MPI_Finalize();
}
