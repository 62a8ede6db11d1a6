/* The commonest calls have shortcuts. Each case here comes after traffic that has opened them, and is one that they
 * must get right or leave to the general call.
 * ranks: 3
 * wrappers: mpicc mpicc_abi mpicc_openmpi
 */
#include "check.h"

#define WORLD MPI_COMM_WORLD
static int rank;

static void expect(const MPI_Status *status, int source, int tag, int bytes)
{
    int count;
    MPI_Get_count(status, MPI_BYTE, &count);
    CHECK(status->MPI_SOURCE == source && status->MPI_TAG == tag && count == bytes);
}

/* Round a ring, so that memory which one rank has read is written for a third. */
static void pass_round(int len)
{
    unsigned char *data = calloc(len + 2, 1);
    MPI_Status status;
    for (int turn = 0; turn < 6; turn++) {
        if (rank == turn % 3) {
            for (int at = 0; at <= len; at++)
                data[at] = 1 + (at + turn) % 251;
            MPI_Send(data, len, MPI_BYTE, (rank + 1) % 3, len, WORLD);
        } else if (rank == (turn + 1) % 3) {
            memset(data, 0, len + 2);
            MPI_Recv(data, len + turn % 2, MPI_BYTE, turn % 3, len, WORLD, &status);
            expect(&status, turn % 3, len, len);
            for (int at = 0; at <= len; at++)
                CHECK(data[at] == (at < len ? 1 + (at + turn) % 251 : 0));
        }
    }
    free(data);
}

static void earlier_receives_and_messages_come_first(void)
{
    int first = 0, second = 0, values[] = {1, 2, 3, 4};
    MPI_Request request;
    if (rank == 0)
        MPI_Irecv(&first, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request);
    if (rank == 0)
        MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD);
    if (rank == 1) {
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < 4; i++)
            MPI_Send(&values[i], 1, MPI_INT, 0, 7, WORLD);
    }
    if (rank == 0) {
        MPI_Recv(&second, 1, MPI_INT, 1, 7, WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(first == 1 && second == 2);
        MPI_Probe(1, 7, WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(&first, 1, MPI_INT, 1, 7, WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(&second, 1, MPI_INT, 1, 7, WORLD, MPI_STATUS_IGNORE);
        CHECK(first == 3 && second == 4);
    }
}

static void messages_to_oneself_keep_their_order(void)
{
    char out[200] = {0}, in[200];
    const int lengths[] = {1, 200, 1, 100, 1};
    MPI_Request requests[5];
    MPI_Status status;
    for (int tag = 0; tag < 5; tag++)
        MPI_Isend(out, lengths[tag], MPI_BYTE, rank, tag, WORLD, &requests[tag]);
    for (int tag = 0; tag < 5; tag++) {
        MPI_Recv(in, sizeof in, MPI_BYTE, rank, MPI_ANY_TAG, WORLD, &status);
        expect(&status, rank, tag, lengths[tag]);
    }
    MPI_Waitall(5, requests, MPI_STATUSES_IGNORE);
}

/* Plain requests lie between a null, a persistent and a truncated one. */
static void waitall_reports_each_kind(void)
{
    int in[7] = {0}, out[2] = {5, 6};
    MPI_Request requests[6];
    MPI_Status statuses[6];
    if (rank == 1)
        for (int tag = 0; tag < 7; tag++)
            if (tag != 1)
                MPI_Send(out, tag == 4 || tag == 6 ? 2 : 1, MPI_INT, 0, tag, WORLD);
    if (rank != 0)
        return;
    for (int tag = 0; tag < 6; tag++) {
        statuses[tag].MPI_ERROR = -1;
        requests[tag] = MPI_REQUEST_NULL;
        if (tag == 3)
            MPI_Recv_init(&in[tag], 1, MPI_INT, 1, tag, WORLD, &requests[tag]), MPI_Start(&requests[tag]);
        else if (tag != 1)
            MPI_Irecv(&in[tag], 1, MPI_INT, 1, tag, WORLD, &requests[tag]);
    }
    FAILS(MPI_Waitall(6, requests, statuses), MPI_ERR_IN_STATUS, "status 4");
    for (int tag = 0; tag < 6; tag++) {
        CHECK((requests[tag] == MPI_REQUEST_NULL) == (tag != 3) && in[tag] == (tag == 1 ? 0 : 5));
        CHECK((statuses[tag].MPI_ERROR == MPI_SUCCESS) == (tag != 4));
        if (tag == 1)
            expect(&statuses[tag], MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
        else
            expect(&statuses[tag], 1, tag, sizeof(int));
    }
    MPI_Request_free(&requests[3]);
    FAILS(MPI_Recv(&in[5], 1, MPI_INT, 1, 6, WORLD, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE, "8 bytes");
    CHECK(in[6] == 0);
}

static void mistakes_are_still_named(void)
{
    int value = 0, next = (rank + 1) % 3;
    MPI_Request request;
    MPI_Datatype loose;
    MPI_Type_contiguous(1, MPI_INT, &loose);
    FAILS(MPI_Send(&value, 1, loose, next, 0, WORLD), MPI_ERR_TYPE, "committed");
    FAILS(MPI_Send(&value, -1, MPI_INT, next, 0, WORLD), MPI_ERR_COUNT, "-1");
    FAILS(MPI_Send_c(&value, (MPI_Count)1 << 62, MPI_INT, next, 0, WORLD), MPI_ERR_COUNT, "63 bits");
    FAILS(MPI_Send(&value, 1, MPI_INT, 3, 0, WORLD), MPI_ERR_RANK, "3");
    FAILS(MPI_Send(&value, 1, MPI_INT, next, 1 << 30, WORLD), MPI_ERR_TAG, "tag");
    FAILS(MPI_Bsend(&value, 1, MPI_INT, next, 0, WORLD), MPI_ERR_BUFFER, "attach");
    FAILS(MPI_Isend(&value, 1, MPI_INT, next, 0, WORLD, NULL), MPI_ERR_ARG, "request");
    FAILS(MPI_Send(NULL, 1, MPI_INT, next, 0, WORLD), MPI_ERR_BUFFER, "null");
    FAILS(MPI_Irecv(NULL, 1, MPI_INT, next, 0, WORLD, &request), MPI_ERR_BUFFER, "null");
    MPI_Type_free(&loose);
}

static void windows_keep_their_bounds_and_epochs(void)
{
    int *base, values[2] = {3, 4}, old = -1, next = (rank + 1) % 3;
    MPI_Win win;
    MPI_Win_allocate(sizeof values, sizeof *values, MPI_INFO_NULL, WORLD, &base, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    FAILS(MPI_Put(values, 2, MPI_INT, next, 0, 2, MPI_INT, win), MPI_ERR_RMA_SYNC, "not open");
    FAILS(MPI_Win_flush(next, win), MPI_ERR_RMA_SYNC, "not locked");
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, win);
    CHECK(MPI_Put(values, 2, MPI_INT, next, 0, 2, MPI_INT, win) == MPI_SUCCESS);
    FAILS(MPI_Put(values, 2, MPI_INT, next, 1, 2, MPI_INT, win), MPI_ERR_RMA_RANGE, "8 bytes");
    FAILS(MPI_Get(values, 1, MPI_INT, next, -1, 1, MPI_INT, win), MPI_ERR_DISP, "negative");
    FAILS(MPI_Get(values, 1, MPI_INT, next, 0, 2, MPI_INT, win), MPI_ERR_TRUNCATE, "do not fit");
    FAILS(MPI_Fetch_and_op(values, &old, MPI_INT, next, 2, MPI_SUM, win), MPI_ERR_RMA_RANGE, "8 bytes");
    FAILS(MPI_Fetch_and_op(values, &old, MPI_INT, next, 0, MPI_MAXLOC, win), MPI_ERR_OP, "MPI_MAXLOC");
    const MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_NO_OP, MPI_BXOR, MPI_REPLACE, MPI_NO_OP};
    const int before[] = {4, 7, 21, 21, 22, 3};
    for (int step = 0; step < 6; step++) {
        MPI_Win_flush(next, win);
        MPI_Fetch_and_op(values, &old, MPI_INT, next, 1, ops[step], win);
        MPI_Win_flush(next, win);
        CHECK(old == before[step]);
    }
    MPI_Win_unlock(next, win);
    MPI_Win_free(&win);
}

/* The first window's memory is mapped by all, and the second's is not. The old value is written over the expected one. */
static void atomics_take_elements_of_any_width(void)
{
    const MPI_Datatype types[] = {MPI_INT8_T, MPI_UINT16_T, MPI_INT32_T, MPI_UINT64_T};
    long *bases[2], own[2];
    MPI_Win wins[2];
    MPI_Win_allocate(sizeof own, 1, MPI_INFO_NULL, WORLD, &bases[0], &wins[0]);
    MPI_Win_create(bases[1] = own, sizeof own, 1, MPI_INFO_NULL, WORLD, &wins[1]);
    for (int kind = 0; kind < 16; kind++) {
        const int width = 1 << kind % 4, target = (rank + kind / 4 % 2) % 3;
        const MPI_Win win = wins[kind / 8];
        const MPI_Datatype type = types[kind % 4];
        const unsigned long ones = ~0ul >> (64 - 8 * width), one = 1, five = 5;
        unsigned long seen[5] = {0, 9, 0, 0, 0};
        memset(bases[kind / 8], 0xff, sizeof own);
        MPI_Barrier(WORLD);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win);
        MPI_Fetch_and_op(&one, &seen[0], type, target, 0, MPI_SUM, win);
        MPI_Compare_and_swap(&one, &seen[1], &seen[1], type, target, 0, win);
        MPI_Compare_and_swap(&five, &seen[2], &seen[2], type, target, 0, win);
        MPI_Fetch_and_op(&one, &seen[3], type, target, 0, MPI_MIN, win);
        MPI_Fetch_and_op(&five, &seen[4], type, target, 0, MPI_NO_OP, win);
        MPI_Win_unlock(target, win);
        MPI_Barrier(WORLD);
        CHECK(seen[0] == ones && seen[1] == 0 && seen[2] == 0 && seen[3] == 5 && seen[4] == 1);
        CHECK((unsigned long)bases[kind / 8][0] == (~ones | 1) && bases[kind / 8][1] == -1);
    }
    double real = 1;
    MPI_Win_set_errhandler(wins[0], MPI_ERRORS_RETURN);
    MPI_Win_lock_all(0, wins[0]);
    FAILS(MPI_Compare_and_swap(&real, &real, &own[0], MPI_DOUBLE, rank, 0, wins[0]), MPI_ERR_TYPE, "not an integer");
    MPI_Win_unlock_all(wins[0]);
    MPI_Win_free(&wins[0]);
    MPI_Win_free(&wins[1]);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int len = 0; len < 130; len++)
        pass_round(len);
    for (int len = 4096; len <= 1 << 20; len *= 2)
        pass_round(len - 1), pass_round(len), pass_round(len + 1);
    pass_round((7 << 20) + 3);
    earlier_receives_and_messages_come_first();
    MPI_Barrier(WORLD);
    messages_to_oneself_keep_their_order();
    waitall_reports_each_kind();
    mistakes_are_still_named();
    windows_keep_their_bounds_and_epochs();
    atomics_take_elements_of_any_width();
    MPI_Finalize();
}
