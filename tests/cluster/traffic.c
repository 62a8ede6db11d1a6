/* Every kind of traffic between the two halves of a job, with the data checked.
 * usage: traffic [short]
 */
#include "check.h"
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LONGEST = 32 << 20 };
static char *out, *in;

typedef int Send(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

/* The receive is known to be posted first, as a ready send needs. */
static void exchange(Send *send, int bytes, int tag) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    int received, other = opposite();
    fill(out, bytes, rank + tag);
    in[bytes] = 42;
    MPI_Irecv(in, bytes + 1, MPI_BYTE, other, tag, WORLD, &requests[0]);
    MPI_Sendrecv(NULL, 0, MPI_BYTE, other, 0, NULL, 0, MPI_BYTE, other, 0, WORLD, MPI_STATUS_IGNORE);
    send(out, bytes, MPI_BYTE, other, tag, WORLD, &requests[1]);
    MPI_Waitall(2, requests, statuses);
    MPI_Get_count(&statuses[0], MPI_BYTE, &received);
    REQUIRE(received == bytes && holds(in, bytes, other + tag) && in[bytes] == 42);
}

static void modes_and_sizes(void) {
    Send *modes[] = {MPI_Isend, MPI_Issend, MPI_Irsend, MPI_Ibsend};
    int sizes[] = {0, 1, 8, 190, 1000, 8192, 8500, 16384, 16385, 100001, (1 << 20) + 3}, tag = 0, room = 4 << 20;
    void *attached = malloc(room);
    MPI_Buffer_attach(attached, room);
    for (int mode = 0; mode < 4; mode++)
        for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
            exchange(modes[mode], sizes[i], ++tag);
    MPI_Buffer_detach(&attached, &room);
    free(attached);
    if (rank == 0) {
        fill(out, LONGEST, 5);
        MPI_Send(out, LONGEST, MPI_BYTE, opposite(), 0, WORLD);
    } else if (opposite() == 0) {
        MPI_Recv(in, LONGEST, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        REQUIRE(holds(in, LONGEST, 5));
    }
}

static void derived_types(void) {
    for (int count = 5; count <= 50000; count *= 100) {
        MPI_Datatype thirds;
        uint64_t *words = (uint64_t *)in;
        MPI_Type_vector(count, 1, 3, MPI_UINT64_T, &thirds);
        MPI_Type_commit(&thirds);
        fill(out, 24 * count, rank);
        MPI_Sendrecv(out, 1, thirds, opposite(), 0, in, count, MPI_UINT64_T, opposite(), 0, WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < count; i++)
            REQUIRE(words[i] == word(3 * i, opposite()));
        memset(in, 0, 24 * count);
        MPI_Sendrecv(out, count, MPI_UINT64_T, opposite(), 0, in, 1, thirds, opposite(), 0, WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < 3 * count; i++)
            REQUIRE(words[i] == (i % 3 ? 0 : word(i / 3, opposite())));
        MPI_Type_free(&thirds);
    }
}

/* Rank 0 hears from near and far at once, and each sender's messages keep their order. */
static void wildcards(void) {
    enum { EACH = 60 };
    int *next = calloc(size, sizeof *next);
    for (int tag = 0; rank > 0 && tag < EACH; tag++) {
        fill(out, 70000, rank + tag);
        MPI_Send(out, tag % 20 == 19 ? 70000 : 8 * tag, MPI_BYTE, 0, tag, WORLD);
    }
    for (int i = 0; rank == 0 && i < EACH * (size - 1); i++) {
        MPI_Status status;
        int bytes;
        MPI_Recv(in, 70000, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        MPI_Get_count(&status, MPI_BYTE, &bytes);
        REQUIRE(status.MPI_TAG == next[status.MPI_SOURCE]++ && holds(in, bytes, status.MPI_SOURCE + status.MPI_TAG));
    }
    free(next);
    MPI_Barrier(WORLD);
}

static void collectives(void) {
    for (int count = 1; count <= 20000; count *= 20000) {
        uint64_t *words = (uint64_t *)in;
        fill(out, 8 * count * size, rank);
        MPI_Allreduce(out, in, count, MPI_UINT64_T, MPI_SUM, WORLD);
        for (int i = 0; i < count; i++)
            REQUIRE(words[i] == size * word(i, 0) + size * (size - 1) / 2);
        MPI_Alltoall(out, count, MPI_UINT64_T, in, count, MPI_UINT64_T, WORLD);
        for (int i = 0; i < count * size; i++)
            REQUIRE(words[i] == word(rank * count + i % count, i / count));
        MPI_Bcast(out, count, MPI_UINT64_T, size - 1, WORLD);
        REQUIRE(holds(out, 8 * count, size - 1));
    }
}

/* Puts, gets and atomics under passive and active synchronisation, on the program's memory and on the library's. */
static void windows(void) {
    enum { BYTES = 100000, COUNTER = BYTES / 8 };
    for (int allocated = 0; allocated < 2; allocated++) {
        uint64_t *base = (uint64_t *)(out + 2 * BYTES), one = 1, before;
        MPI_Win window;
        if (allocated)
            MPI_Win_allocate(BYTES + 8, 8, MPI_INFO_NULL, WORLD, &base, &window);
        else
            MPI_Win_create(base, BYTES + 8, 8, MPI_INFO_NULL, WORLD, &window);
        base[COUNTER] = 0;
        fill(out, BYTES, rank + allocated);
        MPI_Win_fence(0, window);
        MPI_Put(out, BYTES, MPI_BYTE, opposite(), 0, BYTES, MPI_BYTE, window);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
        REQUIRE(holds(base, BYTES, opposite() + allocated));
        MPI_Win_lock_all(0, window);
        MPI_Get(in, BYTES, MPI_BYTE, opposite(), 0, BYTES, MPI_BYTE, window);
        MPI_Fetch_and_op(&one, &before, MPI_UINT64_T, 0, COUNTER, MPI_SUM, window);
        MPI_Win_unlock_all(window);
        MPI_Allreduce(MPI_IN_PLACE, &before, 1, MPI_UINT64_T, MPI_SUM, WORLD);
        REQUIRE(holds(in, BYTES, rank + allocated) && before == (uint64_t)size * (size - 1) / 2);
        MPI_Win_free(&window);
    }
}

/* New pages at an old address must not be mistaken for the old ones, and read-only ones can be sent. */
static void remapping(void) {
    enum { BYTES = 200000 };
    char *place = NULL;
    for (int round = 0; round < 3; round++) {
        place = mmap(place, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | (place ? MAP_FIXED : 0), -1, 0);
        REQUIRE(place != MAP_FAILED);
        fill(place, BYTES, round);
        mprotect(place, BYTES, PROT_READ);
        MPI_Sendrecv(place, BYTES, MPI_BYTE, opposite(), 0, in, BYTES, MPI_BYTE, opposite(), 0, WORLD, MPI_STATUS_IGNORE);
        REQUIRE(holds(in, BYTES, round));
    }
    munmap(place, BYTES);
}

/* The parent writes registered memory while a child shares its pages. */
static void forking(void) {
    enum { BYTES = 100000 };
    int alive[2], status;
    char byte;
    MPI_Request send;
    MPI_Send_init(out, BYTES, MPI_BYTE, opposite(), 0, WORLD, &send);
    REQUIRE(pipe(alive) == 0);
    for (int round = 0; round < 2; round++) {
        if (round == 1 && fork() == 0) {
            close(alive[1]);
            _exit(read(alive[0], &byte, 1));
        }
        fill(out, BYTES, round);
        MPI_Start(&send);
        MPI_Recv(in, BYTES, MPI_BYTE, opposite(), 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        REQUIRE(holds(in, BYTES, round));
    }
    close(alive[1]);
    REQUIRE(wait(&status) > 0 && status == 0);
    MPI_Request_free(&send);
}

int main(int argc, char **argv) {
    start();
    REQUIRE(size % 2 == 0);
    out = malloc(LONGEST), in = malloc(LONGEST);
    wildcards();
    if (argc < 2 || strcmp(argv[1], "short")) {
        modes_and_sizes();
        derived_types();
        collectives();
        windows();
        remapping();
        forking();
    }
    return MPI_Finalize();
}
