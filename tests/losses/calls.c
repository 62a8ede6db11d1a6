/* What each call gives after a loss. `calls CASE` runs on four ranks, of which the last dies. */
#include <limits.h>
#include <mpi.h>
#include <mpi-ext.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define CHECK(condition) ((condition) ? (void)0 : wrong(#condition, __LINE__))

enum { DEAD = 3 };
static int rank, word;

static void wrong(const char *what, int line)
{
    printf("wrong: rank %d, line %d: %s\n", rank, line, what);
    MPI_Abort(WORLD, 1);
}

static int class_of(int code)
{
    MPI_Error_class(code, &code);
    return code;
}

static void lose_a_rank(void)
{
    /* The others have ended all earlier calls by then. */
    for (int other = 0; other < DEAD && rank == DEAD; other++)
        MPI_Recv(NULL, 0, MPI_INT, other, 99, WORLD, MPI_STATUS_IGNORE);
    if (rank == DEAD)
        raise(SIGKILL);
    CHECK(MPI_Send(NULL, 0, MPI_INT, DEAD, 99, WORLD) == MPI_SUCCESS);
}

/* Frees a group, and gives its only member's rank in the world, or -1 if it is empty. */
static int only_member(MPI_Group group)
{
    int size, member = -1;
    MPI_Group world;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_size(group, &size);
    CHECK(size <= 1);
    MPI_Group_translate_ranks(group, size, &(int){0}, world, &member);
    MPI_Group_free(&world);
    MPI_Group_free(&group);
    return member;
}

static void attribute(void)
{
    int *value, flag;
    MPI_Comm_get_attr(WORLD, MPIX_FT, &value, &flag);
    CHECK(flag);
    printf("MPIX_FT is %d\n", *value);
}

static void messages(void)
{
    char text[MPI_MAX_ERROR_STRING];
    MPI_Request request;
    MPI_Group group;
    lose_a_rank();
    int code = MPI_Recv(&word, 1, MPI_INT, DEAD, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(code == MPIX_ERR_PROC_FAILED && class_of(code) == code);
    MPI_Error_string(code, text, &word);
    CHECK(strstr(text, "rank 3"));
    CHECK(MPI_Ssend(&word, 1, MPI_INT, DEAD, 0, WORLD) == MPIX_ERR_PROC_FAILED);
    CHECK(MPI_Probe(DEAD, 0, WORLD, MPI_STATUS_IGNORE) == MPIX_ERR_PROC_FAILED);
    CHECK(MPI_Isend(&word, 1, MPI_INT, DEAD, 0, WORLD, &request) == MPI_SUCCESS);
    CHECK(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPIX_ERR_PROC_FAILED && request == MPI_REQUEST_NULL);
    CHECK(!MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % 3, 0, &word, 1, MPI_INT, (rank + 2) % 3, 0, WORLD, MPI_STATUS_IGNORE));
    CHECK(word == (rank + 2) % 3);
    CHECK(MPI_Barrier(WORLD) == MPIX_ERR_PROC_FAILED);
    CHECK(!MPIX_Comm_get_failed(WORLD, &group) && only_member(group) == DEAD);
    CHECK(!MPIX_Comm_get_failed(MPI_COMM_SELF, &group) && only_member(group) == -1);
}

static void wildcards(void)
{
    int flag, index, count;
    MPI_Request request;
    MPI_Status status;
    MPI_Group group;
    MPI_Irecv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &request);
    lose_a_rank();
    CHECK(MPI_Wait(&request, &status) == MPIX_ERR_PROC_FAILED_PENDING && request != MPI_REQUEST_NULL);
    CHECK(MPI_Test(&request, &flag, &status) == MPIX_ERR_PROC_FAILED_PENDING && !flag);
    CHECK(MPI_Waitany(1, &request, &index, &status) == MPIX_ERR_PROC_FAILED_PENDING && index == 0);
    CHECK(class_of(MPI_Testall(1, &request, &flag, &status)) == MPI_ERR_IN_STATUS && !flag);
    CHECK(class_of(MPI_Waitall(1, &request, &status)) == MPI_ERR_IN_STATUS);
    CHECK(status.MPI_ERROR == MPIX_ERR_PROC_FAILED_PENDING);
    CHECK(MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, &status) == MPIX_ERR_PROC_FAILED);
    CHECK(!MPIX_Comm_failure_get_acked(WORLD, &group) && only_member(group) == -1);
    CHECK(!MPIX_Comm_ack_failed(WORLD, 0, &count) && count == 0);
    CHECK(rank == 0 ? !MPIX_Comm_failure_ack(WORLD) : !MPIX_Comm_ack_failed(WORLD, INT_MAX, &count) && count == 1);
    CHECK(!MPIX_Comm_failure_get_acked(WORLD, &group) && only_member(group) == DEAD);
    CHECK(!MPI_Test(&request, &flag, &status) && !flag);
    CHECK(!MPIX_Comm_agree(WORLD, &flag));
    MPI_Send(&rank, 1, MPI_INT, (rank + 1) % 3, 0, WORLD);
    CHECK(!MPI_Wait(&request, &status) && status.MPI_SOURCE == (rank + 2) % 3 && word == status.MPI_SOURCE);
}

static int handled;
static void count_on_comm(MPI_Comm *comm, int *code, ...) { handled += *code == MPIX_ERR_PROC_FAILED; }
static void count_on_window(MPI_Win *window, int *code, ...) { handled += 100 * (*code == MPIX_ERR_PROC_FAILED); }

static void waitall(void)
{
    MPI_Request requests[3];
    MPI_Status statuses[3];
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(count_on_comm, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    MPI_Irecv(NULL, 0, MPI_INT, (rank + 1) % 3, 0, WORLD, &requests[0]);
    MPI_Irecv(NULL, 0, MPI_INT, DEAD, 0, WORLD, &requests[1]);
    MPI_Irecv(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[2]);
    lose_a_rank();
    CHECK(class_of(MPI_Waitall(3, requests, statuses)) == MPI_ERR_IN_STATUS && handled == 1);
    CHECK(statuses[0].MPI_ERROR == MPI_ERR_PENDING && requests[0] != MPI_REQUEST_NULL);
    CHECK(statuses[1].MPI_ERROR == MPIX_ERR_PROC_FAILED && requests[1] == MPI_REQUEST_NULL);
    CHECK(statuses[2].MPI_ERROR == MPI_SUCCESS && requests[2] == MPI_REQUEST_NULL);
    MPI_Irecv(NULL, 0, MPI_INT, DEAD, 0, WORLD, &requests[1]);
    CHECK(class_of(MPI_Testall(3, requests, &word, statuses)) == MPI_ERR_IN_STATUS && !word && handled == 2);
    CHECK(statuses[0].MPI_ERROR == MPI_ERR_PENDING && statuses[1].MPI_ERROR == MPIX_ERR_PROC_FAILED);
    MPIX_Comm_agree(WORLD, &word);
    if (rank == 1)
        MPIX_Comm_revoke(WORLD);
    CHECK(MPI_Wait(&requests[0], MPI_STATUS_IGNORE) == MPIX_ERR_REVOKED);
    CHECK(!MPIX_Comm_is_revoked(WORLD, &word) && word);
}

static void agreeing_and_shrinking(void)
{
    int flag = ~(1 << rank), size;
    MPI_Request requests[2];
    MPI_Comm first, second;
    MPI_Errhandler handler;
    lose_a_rank();
    CHECK(MPIX_Comm_agree(WORLD, &flag) == MPIX_ERR_PROC_FAILED && flag == ~7);
    CHECK(!MPIX_Comm_failure_ack(WORLD) && !MPIX_Comm_revoke(WORLD));
    flag = 6 | rank;
    CHECK(!MPIX_Comm_iagree(WORLD, &flag, &requests[0]) && !MPIX_Comm_ishrink(WORLD, &first, &requests[1]));
    CHECK(!MPI_Comm_set_name(first, "survivors"));
    CHECK(!MPI_Waitall(2, requests, MPI_STATUSES_IGNORE) && flag == 6);
    CHECK(!MPIX_Comm_shrink(WORLD, &second) && !MPI_Comm_compare(first, second, &word) && word == MPI_CONGRUENT);
    CHECK(!MPI_Allreduce(&(int){1}, &size, 1, MPI_INT, MPI_SUM, first) && size == 3);
    CHECK(!MPI_Comm_get_errhandler(first, &handler) && handler == MPI_ERRORS_RETURN);
    MPI_Comm_free(&first);
    MPI_Comm_free(&second);
}

/* Each object is gone afterwards, and its own handler has heard of the loss. */
static void freeing(void)
{
    MPI_Comm twin, none = WORLD;
    MPI_Errhandler handlers[2];
    MPI_Win window;
    MPI_File file;
    void *memory;
    MPI_Comm_dup(WORLD, &twin);
    MPI_Win_allocate(8, 1, MPI_INFO_NULL, WORLD, &memory, &window);
    CHECK(!MPI_File_open(WORLD, "calls.data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file));
    MPI_Comm_create_errhandler(count_on_comm, &handlers[0]);
    MPI_Win_create_errhandler(count_on_window, &handlers[1]);
    MPI_Comm_set_errhandler(twin, handlers[0]);
    MPI_Win_set_errhandler(window, handlers[1]);
    lose_a_rank();
    CHECK(MPI_Comm_dup(WORLD, &none) == MPIX_ERR_PROC_FAILED && none == MPI_COMM_NULL);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    CHECK(MPI_Comm_disconnect(&twin) == MPIX_ERR_PROC_FAILED && twin == MPI_COMM_NULL && handled == 1);
    CHECK(MPI_Win_fence(0, window) == MPIX_ERR_PROC_FAILED && handled == 101);
    CHECK(MPI_Win_free(&window) == MPIX_ERR_PROC_FAILED && window == MPI_WIN_NULL && handled == 201);
    CHECK(MPI_File_close(&file) == MPIX_ERR_PROC_FAILED && file == MPI_FILE_NULL);
}

/* The others never call on the dead rank, and so keep the fatal handler. */
static void bystanders(void)
{
    MPI_Comm three;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_split(WORLD, rank == DEAD, 0, &three);
    lose_a_rank();
    for (MPI_Group failed; MPIX_Comm_get_failed(WORLD, &failed), only_member(failed) != DEAD;)
        usleep(1000);
    MPI_Allreduce(&rank, &word, 1, MPI_INT, MPI_SUM, three);
    CHECK(word == 3);
}

/* Long messages are announced in both directions when the rank dies, and the others are computing. */
static void long_messages(void)
{
    enum { LEN = 4 << 20 };
    static char data[LEN], room[LEN], attached[2 * LEN];
    MPI_Request requests[3];
    MPI_Message message;
    void *address;
    if (rank == DEAD) {
        for (int i = 0; i < 2 * DEAD; i++)
            MPI_Isend(data, LEN, MPI_CHAR, i / 2, i % 2, WORLD, requests);
        lose_a_rank();
    }
    CHECK(!MPI_Mprobe(DEAD, 1, WORLD, &message, MPI_STATUS_IGNORE));
    MPI_Buffer_attach(attached, sizeof attached);
    CHECK(!MPI_Bsend(data, LEN, MPI_CHAR, DEAD, 0, WORLD));
    MPI_Isend(data, LEN, MPI_CHAR, DEAD, 0, WORLD, &requests[0]);
    MPI_Issend(data, LEN, MPI_CHAR, DEAD, 0, WORLD, &requests[1]);
    MPI_Recv_init(room, LEN, MPI_CHAR, DEAD, 0, WORLD, &requests[2]);
    lose_a_rank();
    usleep(100000);
    CHECK(MPI_Wait(&requests[0], MPI_STATUS_IGNORE) == MPIX_ERR_PROC_FAILED);
    CHECK(!MPI_Cancel(&requests[1]) && MPI_Wait(&requests[1], MPI_STATUS_IGNORE) == MPIX_ERR_PROC_FAILED);
    CHECK(MPI_Mrecv(room, LEN, MPI_CHAR, &message, MPI_STATUS_IGNORE) == MPIX_ERR_PROC_FAILED);
    for (int turn = 0; turn < 2; turn++)
        CHECK(!MPI_Start(&requests[2]) && MPI_Wait(&requests[2], MPI_STATUS_IGNORE) == MPIX_ERR_PROC_FAILED);
    CHECK(!MPI_Request_free(&requests[2]) && !MPI_Buffer_detach(&address, &word));
}

static MPI_Comm twins[3];

static void *wait_in_vain(void *twin)
{
    MPI_Comm comm = *(MPI_Comm *)twin, shrunk;
    int size, which = (MPI_Comm *)twin - twins;
    CHECK((which == 0   ? MPI_Barrier(comm)
           : which == 1 ? MPI_Recv(NULL, 0, MPI_INT, DEAD, 0, comm, MPI_STATUS_IGNORE)
                        : MPI_Probe(MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE)) == MPIX_ERR_PROC_FAILED);
    CHECK(!MPIX_Comm_shrink(comm, &shrunk) && !MPI_Allreduce(&(int){1}, &size, 1, MPI_INT, MPI_SUM, shrunk) && size == 3);
    return NULL;
}

static void threads(void)
{
    pthread_t waiting[3];
    for (int i = 0; i < 3; i++)
        MPI_Comm_dup(WORLD, &twins[i]);
    for (int i = 0; i < 3 && rank != DEAD; i++)
        pthread_create(&waiting[i], NULL, wait_in_vain, &twins[i]);
    usleep(50000);
    lose_a_rank();
    for (int i = 0; i < 3; i++)
        pthread_join(waiting[i], NULL);
}

static void fatal(void)
{
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    lose_a_rank();
    MPI_Barrier(WORLD);
}

static void after_its_end(void (*end)(void))
{
    MPIX_Comm_agree(WORLD, &word);
    if (rank == DEAD)
        end();
    CHECK(MPI_Barrier(WORLD) == MPIX_ERR_PROC_FAILED);
}

static void abort_self(void) { MPI_Abort(MPI_COMM_SELF, 7); }
static void abort_world(void) { MPI_Abort(WORLD, 7); }
static void leave(void) { exit(0); }
static void aborting_alone(void) { after_its_end(abort_self); }
static void aborting_all(void) { after_its_end(abort_world); }
static void exiting(void) { after_its_end(leave); }

static void dying_in_finalize(void)
{
    MPIX_Comm_agree(WORLD, &word);
    if (rank == DEAD)
        usleep(200000), raise(SIGKILL);
}

static void all_die(void)
{
    MPIX_Comm_agree(WORLD, &word);
    raise(SIGKILL);
}

static void bad_status(void)
{
    lose_a_rank();
    MPI_Finalize();
    exit(rank == 1 ? 5 : 0);
}

int main(int argc, char **argv)
{
    MPI_Init_thread(&argc, &argv, strcmp(argv[1], "threads") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &word);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
#define CASE(name) {#name, name}
    const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {CASE(attribute), CASE(messages), CASE(wildcards), CASE(waitall), CASE(agreeing_and_shrinking),
                 CASE(freeing), CASE(bystanders), CASE(fatal), CASE(aborting_alone), CASE(aborting_all), CASE(exiting),
                 CASE(long_messages), CASE(threads), CASE(dying_in_finalize), CASE(all_die), CASE(bad_status)},
      *chosen = cases;
    while (strcmp(chosen->name, argv[1]))
        CHECK(++chosen < cases + sizeof cases / sizeof *cases);
    chosen->run();
    CHECK(MPI_Finalize() == MPI_SUCCESS);
    puts("done");
}
