/* With several channels, MPI still behaves as one library: requests of any communicators mix, a wait on one advances
 * the others, and what belongs to the process serves all. Usage: across [spawn]
 */
#include "../programs/check.h"
#include <pthread.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
enum { COMMS = 5, LONG = 1 << 19, ROUNDS = 200 };

static int rank, size, next, previous, out[COMMS][LONG], in[COMMS][LONG];
static MPI_Comm comms[COMMS];

/* Fills what goes to the next rank on a communicator, and clears the room for what comes from the previous one. */
static void prepare(int comm, int count)
{
    for (int at = 0; at < count; at++)
        out[comm][at] = at + 1000 * rank + comm, in[comm][at] = -1;
}

static void expect(int comm, int count)
{
    for (int at = 0; at < count; at++)
        CHECK(in[comm][at] == at + 1000 * previous + comm);
}

enum Way { WAITALL, WAITANY, WAITSOME, TESTALL, TESTANY, TESTSOME, EACH_BACKWARDS, WAYS };

static void complete(enum Way way, int count, MPI_Request requests[])
{
    int done = 0, places[2 * COMMS];
    while (done < count) {
        int found = 1, flag = 1;
        switch (way) {
        case WAITALL: MPI_Waitall(found = count, requests, MPI_STATUSES_IGNORE); break;
        case WAITANY: MPI_Waitany(count, requests, places, IGNORE); break;
        case WAITSOME: MPI_Waitsome(count, requests, &found, places, MPI_STATUSES_IGNORE); break;
        case TESTALL: MPI_Testall(found = count, requests, &flag, MPI_STATUSES_IGNORE); break;
        case TESTANY: MPI_Testany(count, requests, places, &flag, IGNORE); break;
        case TESTSOME: MPI_Testsome(count, requests, &found, places, MPI_STATUSES_IGNORE); break;
        default: MPI_Wait(&requests[count - 1 - done], IGNORE);
        }
        CHECK(found != MPI_UNDEFINED);
        for (int at = 1; (way == WAITSOME || way == TESTSOME) && at < found; at++)
            CHECK(places[at - 1] < places[at]);
        done += flag ? found : 0;
    }
}

static void requests_of_all_communicators_complete_together(int count)
{
    MPI_Request requests[2 * COMMS], persistent[2 * COMMS];
    for (int comm = 0; comm < COMMS; comm++) {
        MPI_Recv_init(in[comm], count, MPI_INT, previous, 0, comms[comm], &persistent[comm]);
        MPI_Ssend_init(out[comm], count, MPI_INT, next, 0, comms[comm], &persistent[COMMS + comm]);
    }
    for (int round = 0; round < 2 * WAYS; round++) {
        for (int comm = 0; comm < COMMS; comm++) {
            prepare(comm, count);
            if (round % 2 == 0) {
                MPI_Irecv(in[comm], count, MPI_INT, MPI_ANY_SOURCE, 0, comms[comm], &requests[2 * comm]);
                MPI_Isend(out[comm], count, MPI_INT, next, 0, comms[comm], &requests[2 * comm + 1]);
            }
        }
        if (round % 2)
            MPI_Startall(2 * COMMS, persistent);
        complete(round / 2, 2 * COMMS, round % 2 ? persistent : requests);
        for (int comm = 0; comm < COMMS; comm++)
            expect(comm, count);
    }
    for (int at = 0; at < 2 * COMMS; at++)
        MPI_Request_free(&persistent[at]);
}

static void add(void *from, void *to, int *count, MPI_Datatype *type)
{
    for (int at = 0; at < *count && *type == MPI_INT; at++)
        ((int *)to)[at] += ((int *)from)[at];
}

static void *call_often(void *unused)
{
    for (int call = 0; call < 200; call++)
        MPI_Sendrecv(NULL, 0, MPI_INT, rank, 9, NULL, 0, MPI_INT, rank, 9, comms[1], IGNORE);
    return unused;
}

/* No progress thread takes a short receive or a program's operation. Rank 0 leaves one of each behind, and the others
 * need both before they send what it waits for elsewhere. The last thread to use their channel may be another one. */
static void a_wait_on_one_communicator_advances_another(int polls, int after_other_thread)
{
    MPI_Request requests[2];
    MPI_Op op;
    pthread_t thread;
    int flag = 0;
    MPI_Op_create(add, 1, &op);
    for (int at = 0; at < LONG; at++)
        out[1][at] = 1;
    if (rank == 0)
        MPI_Irecv(in[0], 1, MPI_INT, 1, 1, comms[1], &requests[1]);
    else
        usleep(20000);
    MPI_Iallreduce(out[1], in[1], LONG, MPI_INT, op, comms[1], &requests[0]);
    if (after_other_thread)
        CHECK(!pthread_create(&thread, NULL, call_often, NULL) && !pthread_join(thread, NULL));
    if (rank == 0) {
        while (polls && !flag)
            MPI_Iprobe(1, 2, comms[2], &flag, IGNORE);
        MPI_Recv(NULL, 0, MPI_INT, 1, 2, comms[2], IGNORE);
    }
    MPI_Waitall(rank == 0 ? 2 : 1, requests, MPI_STATUSES_IGNORE);
    if (rank == 1) {
        MPI_Ssend(&rank, 1, MPI_INT, 0, 1, comms[1]);
        MPI_Send(NULL, 0, MPI_INT, 0, 2, comms[2]);
    }
    CHECK(in[1][0] == size && in[1][LONG - 1] == size && (rank != 0 || in[0][0] == 1));
    MPI_Op_free(&op);
}

static void one_attached_buffer_serves_all(void)
{
    int bytes = COMMS * (sizeof out[0] + MPI_BSEND_OVERHEAD), flag;
    void *memory = malloc(bytes), *given;
    MPI_Request flush;
    MPI_Buffer_attach(memory, bytes);
    FAILS(MPI_Bsend(out, 2 * bytes, MPI_BYTE, next, 0, comms[1]), MPI_ERR_BUFFER, "attached buffer only");
    for (int comm = 0; comm < COMMS; comm++) {
        prepare(comm, LONG);
        MPI_Bsend(out[comm], LONG, MPI_INT, next, 0, comms[comm]);
        memset(out[comm], 0, sizeof out[comm]);
    }
    MPI_Buffer_iflush(&flush);
    MPI_Recv(in[0], LONG, MPI_INT, previous, 0, comms[0], IGNORE);
    MPI_Barrier(WORLD);
    MPI_Test(&flush, &flag, IGNORE);
    CHECK(!flag);
    MPI_Barrier(WORLD);
    for (int comm = 1; comm < COMMS; comm++)
        MPI_Recv(in[comm], LONG, MPI_INT, previous, 0, comms[comm], IGNORE), expect(comm, LONG);
    MPI_Wait(&flush, IGNORE);
    MPI_Buffer_detach(&given, &flag);
    CHECK(given == memory && flag == bytes);
    FAILS(MPI_Bsend(out, 1, MPI_BYTE, next, 0, comms[1]), MPI_ERR_BUFFER, "attach");
    free(memory);
}

static void every_call_on_a_request_finds_its_channel(int comm)
{
    MPI_Request request, stale, halves[2];
    MPI_Message message;
    MPI_Status status;
    int flag = 0;
    MPI_Irecv(in, 1, MPI_INT, previous, 3, comms[comm], &request);
    MPI_Cancel(&request);
    MPI_Request_get_status(stale = request, &flag, IGNORE);
    MPI_Wait(&request, &status);
    CHECK(flag && MPI_Test_cancelled(&status, &flag) == MPI_SUCCESS && flag);
    FAILS(MPI_Wait(&stale, IGNORE), MPI_ERR_REQUEST, "completed or freed");

    prepare(comm, 8);
    MPI_Isend(out[comm], 8, MPI_INT, next, 4, comms[comm], &request);
    MPI_Request_free(&request);
    MPI_Mprobe(previous, 4, comms[comm], &message, IGNORE);
    MPI_Mrecv(in[comm], 8, MPI_INT, &message, IGNORE);
    expect(comm, 8);
    MPI_Barrier(comms[comm]);

    prepare(comm, 8);
    MPI_Psend_init(out[comm], 2, 4, MPI_INT, next, 5, comms[comm], MPI_INFO_NULL, &halves[0]);
    MPI_Precv_init(in[comm], 2, 4, MPI_INT, previous, 5, comms[comm], MPI_INFO_NULL, &halves[1]);
    MPI_Startall(2, halves);
    MPI_Pready_range(0, 1, halves[0]);
    for (flag = 0; !flag;)
        MPI_Parrived(halves[1], 1, &flag);
    MPI_Waitall(2, halves, MPI_STATUSES_IGNORE);
    expect(comm, 8);
    MPI_Request_free(&halves[0]), MPI_Request_free(&halves[1]);
}

/* Only this communicator returns errors, so an error that is raised on another ends the job. */
static void an_error_is_raised_on_its_own_communicator(int comm)
{
    MPI_Request request;
    MPI_Comm_set_errhandler(comms[comm], MPI_ERRORS_RETURN);
    MPI_Irecv(in, 1, MPI_INT, previous, 6, comms[comm], &request);
    MPI_Send(out, 2, MPI_INT, next, 6, comms[comm]);
    FAILS(MPI_Wait(&request, IGNORE), MPI_ERR_TRUNCATE, "8 bytes");
    MPI_Comm_set_errhandler(comms[comm], MPI_ERRORS_ARE_FATAL);
}

/* The ranks of both groups, counted on a duplicate of their union. */
static int count_both(MPI_Comm inter, int high)
{
    MPI_Comm merged, twin;
    int total = 1;
    MPI_Intercomm_merge(inter, high, &merged);
    MPI_Comm_dup(merged, &twin);
    MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_INT, MPI_SUM, twin);
    MPI_Comm_free(&twin), MPI_Comm_free(&merged), MPI_Comm_disconnect(&inter);
    return total;
}

static void groups_from_different_channels_join(void)
{
    MPI_Comm halves[2], inter;
    MPI_Comm_split(comms[1], rank % 2, 0, &halves[0]);
    MPI_Comm_split(comms[2], rank % 2, 0, &halves[1]);
    MPI_Intercomm_create(halves[rank % 2], 0, comms[4], 1 - rank % 2, 7, &inter);
    CHECK(count_both(inter, rank % 2) == size);
    MPI_Comm_free(&halves[0]), MPI_Comm_free(&halves[1]);
}

static void *work_on(void *own)
{
    const int comm = (MPI_Comm *)own - comms;
    int exposed = 0, one = 1;
    MPI_Win win;
    MPI_Win_create(&exposed, sizeof exposed, 1, MPI_INFO_NULL, comms[comm], &win);
    for (int round = 0; round < ROUNDS; round++) {
        int count = round % 50 ? round : LONG, sum = round + comm;
        prepare(comm, count);
        MPI_Sendrecv(out[comm], count, MPI_INT, next, 8, in[comm], count, MPI_INT, previous, 8, comms[comm], IGNORE);
        expect(comm, count);
        MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comms[comm]);
        CHECK(sum == (round + comm) * size);
        MPI_Win_lock(MPI_LOCK_SHARED, next, 0, win);
        MPI_Accumulate(&one, 1, MPI_INT, next, 0, 1, MPI_INT, MPI_SUM, win);
        MPI_Win_unlock(next, win);
    }
    MPI_Win_free(&win);
    CHECK(exposed == ROUNDS);
    return NULL;
}

int main(int argc, char **argv)
{
    int provided;
    pthread_t threads[COMMS];
    MPI_Comm inter;
    MPI_Request request;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_get_parent(&inter);
    if (inter != MPI_COMM_NULL)
        return count_both(inter, 1), MPI_Finalize();
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    next = (rank + 1) % size, previous = (rank + size - 1) % size;

    /* Rank 0 has made one communicator more than the others. */
    if (rank == 0)
        MPI_Comm_dup(MPI_COMM_SELF, &inter), MPI_Comm_free(&inter);
    comms[0] = WORLD;
    for (int comm = 1; comm < COMMS; comm++) {
        if (comm % 2)
            MPI_Comm_idup(WORLD, &comms[comm], &request), MPI_Wait(&request, IGNORE);
        else
            MPI_Comm_dup(WORLD, &comms[comm]);
    }
    for (int comm = 0; comm < COMMS; comm++)
        an_error_is_raised_on_its_own_communicator(comm);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(comms[1], MPI_ERRORS_RETURN);
    for (int comm = 0; comm < COMMS; comm++)
        every_call_on_a_request_finds_its_channel(comm);
    requests_of_all_communicators_complete_together(3);
    requests_of_all_communicators_complete_together(LONG / 2);
    for (int way = 0; way < 4; way++)
        a_wait_on_one_communicator_advances_another(way % 2, way / 2);
    one_attached_buffer_serves_all();
    groups_from_different_channels_join();
    for (int comm = 0; comm < COMMS; comm++)
        CHECK(!pthread_create(&threads[comm], NULL, work_on, &comms[comm]));
    for (int comm = 0; comm < COMMS; comm++)
        pthread_join(threads[comm], NULL);
    if (argc > 1) {
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 2, MPI_INFO_NULL, 1, comms[1], &inter, MPI_ERRCODES_IGNORE);
        CHECK(count_both(inter, 0) == size + 2);
    }
    return MPI_Finalize();
}
