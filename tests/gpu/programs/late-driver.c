/* The library never loads or initialises the driver, and notices when the program has, long after MPI_Init. Another
 * library is unloaded just before, so that as many are loaded as when it last looked.
 * ranks: 1 2
 * memory: device
 */
#include "counters.h"
#include <cuda.h>

#define NAME(function) #function
/* Calls a function of the driver by the name that the header gives it, which may have a version. */
#define CALL(function, ...) ((__typeof__(function) *)driver_symbol(NAME(function)))(__VA_ARGS__)
#define CUDA(function, ...) CHECK(CALL(function, __VA_ARGS__) == CUDA_SUCCESS)

enum { COUNT = 300000 };
static int rank, size, values[COUNT];

static void fill(void)
{
    for (int i = 0; i < COUNT; i++)
        values[i] = i + rank;
}

static void check_sums(void)
{
    for (int i = 0; i < COUNT; i++)
        CHECK(values[i] == size * i + size * (size - 1) / 2);
}

static void sum_on_the_host(void)
{
    fill();
    MPI_Allreduce(MPI_IN_PLACE, values, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    check_sums();
}

static void sum_on_the_device(void)
{
    CUdevice device;
    CUcontext context;
    CUstream stream;
    CUdeviceptr data;
    CUDA(cuDeviceGet, &device, 0);
    CUDA(cuCtxCreate, &context, 0, device);
    CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    CUDA(cuMemAlloc, &data, sizeof values);
    fill();
    CUDA(cuMemcpyHtoDAsync, data, values, sizeof values, stream);
    CUDA(cuStreamSynchronize, stream);
    MPI_Allreduce(MPI_IN_PLACE, (void *)data, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    memset(values, 0, sizeof values);
    CUDA(cuMemcpyDtoHAsync, values, data, sizeof values, stream);
    CUDA(cuStreamSynchronize, stream);
    check_sums();
}

static int lists_cuda(void)
{
    char kinds[MPI_MAX_INFO_VAL + 1];
    int room = sizeof kinds, flag;
    MPI_Info info;
    MPI_Comm_get_info(MPI_COMM_WORLD, &info);
    MPI_Info_get_string(info, "mpi_memory_alloc_kinds", &room, kinds, &flag);
    MPI_Info_free(&info);
    return flag && strstr(kinds, "cuda");
}

int main(int argc, char **argv)
{
    int devices;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    void *other = dlopen("libBrokenLocale.so.1", RTLD_NOW);
    CHECK(other);
    sum_on_the_host();
    CHECK(MPIX_Query_cuda_support() == 1 && !lists_cuda());
    CHECK(!driver_symbol("cuInit"));

    CHECK(dlclose(other) == 0 && dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL));
    /* Only the even ranks give the library a sight of the driver before it is initialised. */
    if (rank % 2 == 0) {
        MPI_Sendrecv_replace(values, COUNT, MPI_INT, 0, 0, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
        CHECK(CALL(cuDeviceGetCount, &devices) == CUDA_ERROR_NOT_INITIALIZED);
    }
    CUDA(cuInit, 0);
    sum_on_the_device();
    CHECK(lists_cuda());
    sum_on_the_host();
    MPI_Finalize();
    check_manners();
}
