/* Works in every way, and recovers, while the test kills its ranks.
 *
 *     survivors LEFT            ends once only so many ranks are left
 *     survivors LEFT SPAWNS     first replaces so many of the dead
 *
 * A call must give the right result or one of the errors of a loss. Each rank prints "ready PID" when it may be killed,
 * and the survivors print "done" with a digest of all that they have agreed on. */
#include <mpi.h>
#include <mpi-ext.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { LONGEST = 40000, MOST_RANKS = 16, KINDS = 12 };

static MPI_Comm comm;
static int rank, size;
static struct {
    uint64_t turn, digest, spawns;
} shared;
static long sent[LONGEST * MOST_RANKS], got[LONGEST * MOST_RANKS];

#define CHECK(condition) ((condition) ? (void)0 : wrong(#condition, __LINE__))

static void wrong(const char *what, int line)
{
    printf("wrong: line %d, turn %lu: %s\n", line, (unsigned long)shared.turn, what);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static int works(int code)
{
    int class;
    MPI_Error_class(code, &class);
    CHECK(!class || class == MPIX_ERR_PROC_FAILED || class == MPIX_ERR_PROC_FAILED_PENDING || class == MPIX_ERR_REVOKED);
    if (class)
        MPIX_Comm_revoke(comm);
    return !class;
}

static long value(int of, int at) { return (long)shared.turn * 1000003 + of * 101 + at; }

/* Checks that the block at `place` is the one of that size from a rank, starting at its element `from`. */
static int has(int place, int len, int of, int from)
{
    for (int i = 0; i < len; i++)
        CHECK(got[place * len + i] == value(of, from + i));
    return 1;
}

static int has_sums(int len, int ranks)
{
    for (int i = 0; i < len; i++)
        CHECK(got[i] == ranks * value(0, i) + 101 * ranks * (ranks - 1) / 2);
    return 1;
}

static int exchange_with_all(int len)
{
    MPI_Request requests[2 * MOST_RANKS];
    int ok = 1;
    for (int peer = 0; peer < size; peer++) {
        MPI_Irecv(got + peer * len, len, MPI_LONG, peer, 0, comm, &requests[2 * peer]);
        MPI_Isend(sent, len, MPI_LONG, peer, 0, comm, &requests[2 * peer + 1]);
    }
    while (MPI_Waitall(2 * size, requests, MPI_STATUSES_IGNORE) != MPI_SUCCESS)
        ok = works(MPIX_ERR_PROC_FAILED);
    for (int peer = 0; ok && peer < size; peer++)
        has(peer, len, peer, 0);
    return ok;
}

static int use_a_window(int len, int is_locked)
{
    long *memory, one = 1;
    int next = (rank + 1) % size;
    MPI_Win window;
    if (!works(MPI_Win_allocate((len + 1) * sizeof(long), sizeof(long), MPI_INFO_NULL, comm, &memory, &window)))
        return 0;
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    int ok = works(is_locked ? MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, window) : MPI_Win_fence(0, window));
    if (ok) {
        ok &= works(MPI_Put(sent, len, MPI_LONG, next, 0, len, MPI_LONG, window));
        ok &= works(is_locked ? MPI_Win_flush(next, window) : MPI_Win_fence(0, window));
        ok &= works(MPI_Get(got, len, MPI_LONG, next, 0, len, MPI_LONG, window));
        ok &= works(MPI_Accumulate(&one, 1, MPI_LONG, next, len, 1, MPI_LONG, MPI_SUM, window));
        ok &= works(is_locked ? MPI_Win_unlock(next, window) : MPI_Win_fence(MPI_MODE_NOSUCCEED, window));
    }
    return works(MPI_Win_free(&window)) && ok && has(0, len, rank, 0);
}

static int use_a_file(int len)
{
    MPI_File file;
    if (!works(MPI_File_open(comm, "survivors.data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file)))
        return 0;
    MPI_Offset at = rank * len * sizeof(long);
    int ok = works(MPI_File_write_at_all(file, at, sent, len, MPI_LONG, MPI_STATUS_IGNORE));
    ok &= works(MPI_File_read_at_all(file, at, got, len, MPI_LONG, MPI_STATUS_IGNORE));
    return works(MPI_File_close(&file)) && ok && has(0, len, rank, 0);
}

static int work(int kind, int len)
{
    int root = shared.turn % size, next = (rank + 1) % size, before = (rank + size - 1) % size, ok;
    MPI_Request request;
    MPI_Comm twin;
    for (int i = 0; i < len * (kind == 4 ? size : 1); i++)
        sent[i] = value(rank, i), got[i] = 0;
    switch (kind) {
    case 0:
        return works(MPI_Sendrecv(sent, len, MPI_LONG, next, 0, got, len, MPI_LONG, MPI_ANY_SOURCE, 0, comm,
                                  MPI_STATUS_IGNORE)) && has(0, len, before, 0);
    case 1: return exchange_with_all(len);
    case 2: return works(MPI_Allreduce(sent, got, len, MPI_LONG, MPI_SUM, comm)) && has_sums(len, size);
    case 3: return works(MPI_Bcast(rank == root ? sent : got, len, MPI_LONG, root, comm)) && (rank == root || has(0, len, root, 0));
    case 4: return works(MPI_Alltoall(sent, len, MPI_LONG, got, len, MPI_LONG, comm)) && has(root, len, root, rank * len);
    case 5: return works(MPI_Allgather(sent, len, MPI_LONG, got, len, MPI_LONG, comm)) && has(root, len, root, 0);
    case 6: return works(MPI_Scan(sent, got, len, MPI_LONG, MPI_SUM, comm)) && has_sums(len, rank + 1);
    case 7:
        return works(MPI_Ireduce(sent, got, len, MPI_LONG, MPI_SUM, root, comm, &request)) &&
               works(MPI_Wait(&request, MPI_STATUS_IGNORE)) && (rank != root || has_sums(len, size));
    case 8:
        /* The twin is used only if all have it, since nobody could revoke it for those that wait there. */
        ok = works(MPI_Comm_dup(comm, &twin));
        if (works(MPIX_Comm_agree(comm, &ok)) && ok && !(ok = works(MPI_Barrier(twin))))
            MPIX_Comm_revoke(twin);
        if (twin != MPI_COMM_NULL)
            MPI_Comm_free(&twin);
        return ok;
    case 9:
    case 10: return use_a_window(len, kind == 10);
    default: return use_a_file(len);
    }
}

static void become(MPI_Comm new)
{
    if (comm != MPI_COMM_NULL)
        MPI_Comm_free(&comm);
    comm = new;
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
}

/* Makes one communicator of both groups, whose second learns what the first has agreed on so far. */
static void take_in(MPI_Comm both, int is_new)
{
    MPI_Comm merged;
    MPI_Comm_set_errhandler(both, MPI_ERRORS_RETURN);
    CHECK(MPI_Intercomm_merge(both, is_new, &merged) == MPI_SUCCESS);
    MPI_Comm_free(&both);
    become(merged);
    CHECK(MPI_Bcast(&shared, sizeof shared, MPI_BYTE, 0, comm) == MPI_SUCCESS);
    works(MPI_Barrier(comm));
}

int main(int argc, char **argv)
{
    MPI_Comm other;
    MPI_Init(&argc, &argv);
    comm = MPI_COMM_NULL;
    MPI_Comm_get_parent(&other);
    if (other == MPI_COMM_NULL) {
        MPIX_Comm_shrink(MPI_COMM_WORLD, &other);
        become(other);
    } else {
        take_in(other, 1);
    }
    printf("ready %d\n", getpid());
    fflush(stdout);

    for (int left = atoi(argv[1]), spawns = argc > 2 ? atoi(argv[2]) : 0, last_turns = KINDS; last_turns > 0;) {
        shared.turn++;
        int flag = work(shared.turn % KINDS, (int[]){1, 3000, 30, LONGEST, 500}[shared.turn % 5]);
        int is_whole = works(MPIX_Comm_agree(comm, &flag));
        shared.digest = shared.digest * 31 + size * 4 + flag * 2 + is_whole;
        if (is_whole && flag) {
            last_turns -= size == left && shared.spawns == spawns;
            continue;
        }
        CHECK(size > left || shared.spawns < spawns);
        int old_size = size;
        MPIX_Comm_shrink(comm, &other);
        become(other);
        /* The test kills nobody until the replacement is ready. */
        if (size < old_size && shared.spawns < spawns) {
            shared.spawns++;
            CHECK(MPI_Comm_spawn(argv[0], argv + 1, 1, MPI_INFO_NULL, 0, comm, &other, MPI_ERRCODES_IGNORE) == MPI_SUCCESS);
            take_in(other, 0);
        }
    }
    printf("done %016lx\n", (unsigned long)shared.digest);
    MPI_Comm_free(&comm);
    return MPI_Finalize();
}
