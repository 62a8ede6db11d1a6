/* Collectives among all ranks of one large node. Rank 0 then prints how much shared memory they have
 * touched.
 */
#include "../programs/check.h"
#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LONGEST = 20000, LONGEST_BLOCK = 200 };
static int rank, size;
static long mine[LONGEST], sum[LONGEST], *out, *in;

static void allreduce(int count, int is_blocking)
{
    MPI_Request request = MPI_REQUEST_NULL;
    for (int i = 0; i < count; i++)
        mine[i] = (long)rank * (i + 1);
    if (is_blocking)
        MPI_Allreduce(mine, sum, count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    else
        MPI_Iallreduce(mine, sum, count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < count; i++)
        CHECK(sum[i] == (long)size * (size - 1) / 2 * (i + 1));
}

static long word(long from, long to, long index) { return from << 40 | to << 20 | index; }

static void exchange(int count)
{
    for (int at = 0; at < size * count; at++)
        out[at] = word(rank, at / count, at % count);
    MPI_Alltoall(out, count, MPI_LONG, in, count, MPI_LONG, MPI_COMM_WORLD);
    for (int at = 0; at < size * count; at++)
        CHECK(in[at] == word(at / count, rank, at % count));
    MPI_Allgather(out, count, MPI_LONG, in, count, MPI_LONG, MPI_COMM_WORLD);
    for (int at = 0; at < size * count; at++)
        CHECK(in[at] == word(at / count, 0, at % count));
}

static void broadcast(int count)
{
    for (int i = 0; i < count; i++)
        mine[i] = word(rank, 0, i);
    MPI_Bcast(mine, count, MPI_LONG, size - 1, MPI_COMM_WORLD);
    for (int i = 0; i < count; i++)
        CHECK(mine[i] == word(size - 1, 0, i));
}

/* The pages of the node's shared memory, which is a sparse file among this process's descriptors. */
static long shared_kib(void)
{
    DIR *descriptors = opendir("/proc/self/fd");
    struct stat file = {0};
    for (struct dirent *entry; !file.st_size && (entry = readdir(descriptors));) {
        char target[64] = "";
        if (readlinkat(dirfd(descriptors), entry->d_name, target, sizeof target - 1) > 0 && strstr(target, "memfd:ferrule"))
            fstatat(dirfd(descriptors), entry->d_name, &file, 0);
    }
    closedir(descriptors);
    CHECK(file.st_size);
    return file.st_blocks / 2;
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    out = malloc(size * LONGEST_BLOCK * sizeof *out);
    in = malloc(size * LONGEST_BLOCK * sizeof *in);
    /* All others fall asleep, and this rank has to wake them. */
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == size / 2)
        usleep(300000);
    allreduce(1, 1);
    allreduce(1, 0);
    allreduce(LONGEST, 1);
    exchange(1);
    exchange(LONGEST_BLOCK);
    broadcast(1);
    broadcast(LONGEST);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        printf("%ld KiB of shared memory for each rank\n", shared_kib() / size);
    MPI_Barrier(MPI_COMM_WORLD);
    free(out);
    free(in);
    return MPI_Finalize();
}
