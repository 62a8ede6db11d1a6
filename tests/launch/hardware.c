/* Prints, for each rank, the size of its communicator at several levels of hardware, or 0 where it has none. */
#include <mpi.h>
#include <stdio.h>

static int size_of(MPI_Comm comm) {
    int size = 0;
    if (comm != MPI_COMM_NULL) MPI_Comm_size(comm, &size);
    return size;
}

int main(int argc, char **argv) {
    const char *levels[] = {"hwloc://Package", "hwloc://Core", "hwloc://PU"};
    char next[64] = "none", confined[8] = "?";
    int rank, sizes[3], length = sizeof next, found;
    MPI_Comm comm;
    MPI_Info info;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Info_create(&info);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_HW_UNGUIDED, 0, info, &comm);
    MPI_Info_get_string(info, "mpi_hw_resource_type", &length, next, &found);
    const int unguided = size_of(comm);
    for (int i = 0; i < 3; i++) {
        MPI_Info_set(info, "mpi_hw_resource_type", levels[i]);
        MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_HW_GUIDED, 0, info, &comm);
        sizes[i] = size_of(comm);
    }
    MPI_Get_hw_resource_info(&info);
    length = sizeof confined;
    MPI_Info_get_string(info, "hwloc://Core", &length, confined, &found);
    printf("rank %d: package %d, core %d, thread %d, next %s %d, on one core %s\n", rank, sizes[0], sizes[1], sizes[2],
           next, unguided, confined);
    return MPI_Finalize();
}
