/* The library says that it supports NVIDIA's GPUs and no others, but does not load the driver for a program that has
 * not, even if the program asks for its kinds of memory.
 * ranks: 2
 * memory: host
 */
#include "counters.h"

enum { BYTES = 3 << 20 };

static int supports(int vendor)
{
    int answer = -1;
    MPIX_GPU_query_support(vendor, &answer);
    return answer;
}

int main(int argc, char **argv)
{
    static char data[BYTES];
    MPI_Session session;
    MPI_Info info;
    int rank;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_memory_alloc_kinds", "cuda");
    MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    CHECK(MPIX_Query_cuda_support() == 1 && supports(MPIX_GPU_SUPPORT_CUDA) == 1);
    CHECK(MPIX_Query_hip_support() == 0 && supports(MPIX_GPU_SUPPORT_HIP) == 0);
    CHECK(MPIX_Query_ze_support() == 0 && supports(MPIX_GPU_SUPPORT_ZE) == 0);
    MPI_Bcast(memset(data, 1 + rank, BYTES), BYTES, MPI_CHAR, 1, MPI_COMM_WORLD);
    CHECK(data[0] == 2 && data[BYTES - 1] == 2);
    CHECK(!driver_symbol("cuInit"));
    MPI_Finalize();
    MPI_Session_finalize(&session);
    CHECK(!driver_symbol("cuInit"));
    /* The driver was there to be found. */
    CHECK(dlopen("libcuda.so.1", RTLD_NOW) && driver_symbol("cuInit"));
}
