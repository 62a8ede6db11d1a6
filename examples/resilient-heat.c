/* heat.c, made to outlive its ranks. It writes the same file however many of them die.
 *
 * Every so often each rank keeps its rows, and gives the next rank a copy. After a loss the survivors shrink their
 * communicator, share out the kept rows anew and go on from there. Only the loss of two neighbours between one
 * checkpoint and the next is fatal. Each pair of numbers has a rank kill itself at a step:
 *
 *     mpicc resilient-heat.c -o resilient-heat && mpiexec --with-ft mpi -n 4 ./resilient-heat plate.bin 1 275 */
#include <mpi.h>
#include <mpi-ext.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { N = 96, STEPS = 500, BETWEEN_CHECKPOINTS = 50 };

typedef double Row[N];

/* The plate at some step, as the ranks of a group have kept it. */
static struct checkpoint {
    int step;
    MPI_Group group;
    Row *own, *copy;
} kept = {.group = MPI_GROUP_NULL};

static MPI_Comm comm;
static int rank, size, first, rows, last_step = -1, is_sound;
/* Rows 0 and rows + 1 are the neighbours', or the plate's edges. */
static Row *now, *next;

static int first_row(int of, int among) { return of * N / among; }
static int owner(int row, int among) { return ((row + 1) * among - 1) / N; }

/* The revocation brings every rank to the next agreement, so no other call's outcome needs a look. */
static void on_error(MPI_Comm *where, int *code, ...)
{
    int class;
    MPI_Error_class(*code, &class);
    if (class != MPIX_ERR_PROC_FAILED && class != MPIX_ERR_REVOKED)
        MPI_Abort(*where, class);
    is_sound = 0;
    MPIX_Comm_revoke(*where);
}

static int is_sound_everywhere(void)
{
    int flag = is_sound;
    return MPIX_Comm_agree(comm, &flag) == MPI_SUCCESS && flag;
}

/* The new checkpoint replaces the old one only once all ranks have it. */
static int keep(int step)
{
    int before = (rank + size - 1) % size, copied = first_row(before + 1, size) - first_row(before, size);
    struct checkpoint new = {step, MPI_GROUP_NULL, malloc(rows * sizeof(Row)), malloc(copied * sizeof(Row))};
    MPI_Comm_group(comm, &new.group);
    memcpy(new.own, now + 1, rows * sizeof(Row));
    MPI_Sendrecv(new.own, rows * N, MPI_DOUBLE, (rank + 1) % size, 1, new.copy, copied * N, MPI_DOUBLE, before, 1, comm,
                 MPI_STATUS_IGNORE);
    int is_kept = is_sound_everywhere();
    struct checkpoint spare = is_kept ? kept : new;
    kept = is_kept ? new : kept;
    if (spare.group != MPI_GROUP_NULL)
        MPI_Group_free(&spare.group);
    free(spare.own);
    free(spare.copy);
    return is_kept;
}

/* Each row comes from the rank that has kept it or, if that is dead, from the one that has its copy. */
static void restore(void)
{
    int old_size, count = 0;
    MPI_Group living;
    MPI_Request requests[2 * N];
    MPI_Comm_group(comm, &living);
    MPI_Group_size(kept.group, &old_size);
    for (int row = 0; row < N; row++) {
        int old[2] = {owner(row, old_size), (owner(row, old_size) + 1) % old_size}, new[2];
        MPI_Group_translate_ranks(kept.group, 2, old, living, new);
        int is_copy = new[0] == MPI_UNDEFINED, from = new[is_copy], at = row - first_row(old[0], old_size);
        if (from == MPI_UNDEFINED) {
            fprintf(stderr, "row %d is lost, and so is its copy\n", row);
            MPI_Abort(comm, 1);
        }
        if (from == rank)
            MPI_Isend((is_copy ? kept.copy : kept.own)[at], N, MPI_DOUBLE, owner(row, size), 2, comm, &requests[count++]);
        if (owner(row, size) == rank)
            MPI_Irecv(now[1 + row - first], N, MPI_DOUBLE, from, 2, comm, &requests[count++]);
    }
    while (count > 0)
        MPI_Wait(&requests[--count], MPI_STATUS_IGNORE);
    MPI_Group_free(&living);
}

static void advance(void)
{
    int above = rank > 0 ? rank - 1 : MPI_PROC_NULL, below = rank < size - 1 ? rank + 1 : MPI_PROC_NULL;
    MPI_Sendrecv(now[1], N, MPI_DOUBLE, above, 0, now[rows + 1], N, MPI_DOUBLE, below, 0, comm, MPI_STATUS_IGNORE);
    MPI_Sendrecv(now[rows], N, MPI_DOUBLE, below, 0, now[0], N, MPI_DOUBLE, above, 0, comm, MPI_STATUS_IGNORE);
    for (int i = 1; i <= rows; i++)
        for (int j = 1; j < N - 1; j++)
            next[i][j] = ((now[i - 1][j] + now[i + 1][j]) + (now[i][j - 1] + now[i][j + 1])) / 4;
    Row *old = now;
    now = next, next = old;
}

static void check_file(int code)
{
    if (code != MPI_SUCCESS)
        MPI_Comm_call_errhandler(comm, code);
}

static int write_plate(const char *name)
{
    MPI_File file = MPI_FILE_NULL;
    check_file(MPI_File_open(comm, name, MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file));
    if (file != MPI_FILE_NULL) {
        check_file(MPI_File_set_size(file, N * sizeof(Row)));
        check_file(MPI_File_write_at_all(file, first * sizeof(Row), now[1], rows * N, MPI_DOUBLE, MPI_STATUS_IGNORE));
        check_file(MPI_File_close(&file));
    }
    double mine = 0, hottest;
    for (int i = 1; i <= rows; i++)
        for (int j = 0; j < N; j++)
            mine = now[i][j] > mine ? now[i][j] : mine;
    MPI_Reduce(&mine, &hottest, 1, MPI_DOUBLE, MPI_MAX, 0, comm);
    if (!is_sound_everywhere())
        return 0;
    if (rank == 0)
        printf("the hottest point is at %.3f\n", hottest);
    return 1;
}

/* Goes on from the last checkpoint with the ranks of `comm`. True if that reaches the end. */
static int attempt(const char *name)
{
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    first = first_row(rank, size), rows = first_row(rank + 1, size) - first, is_sound = 1;
    free(now), now = calloc(rows + 2, sizeof(Row));
    free(next), next = calloc(rows + 2, sizeof(Row));
    for (int j = 0; j < N && rank == 0; j++)
        now[0][j] = next[0][j] = 100;
    if (kept.group != MPI_GROUP_NULL)
        restore();
    for (int step = kept.step; step < STEPS; step++) {
        if (step % BETWEEN_CHECKPOINTS == 0 && !keep(step))
            return 0;
        if (step == last_step)
            raise(SIGKILL);
        advance();
    }
    return write_plate(name);
}

int main(int argc, char **argv)
{
    MPI_Errhandler handler;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 2; i + 1 < argc; i += 2)
        last_step = atoi(argv[i]) == rank ? atoi(argv[i + 1]) : last_step;

    /* Unlike duplicating, shrinking cannot fail. What it makes inherits the handler. */
    MPIX_Comm_shrink(MPI_COMM_WORLD, &comm);
    MPI_Comm_create_errhandler(on_error, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
    while (!attempt(argc > 1 ? argv[1] : "plate.bin")) {
        MPI_Comm broken = comm;
        MPIX_Comm_shrink(broken, &comm);
        MPI_Comm_free(&broken);
        MPI_Comm_rank(comm, &rank);
        MPI_Comm_size(comm, &size);
        if (rank == 0)
            printf("%d ranks go on from step %d\n", size, kept.step);
    }
    MPI_Comm_free(&comm);
    MPI_Finalize();
}
