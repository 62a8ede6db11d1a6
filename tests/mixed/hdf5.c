/* The `sum` of sum.c, by way of a file that parallel HDF5 writes and reads. */
#include <hdf5.h>
#include <stdio.h>

long sum(MPI_Comm comm, long mine)
{
    int rank, size;
    char name[32];
    long all[64], first = mine, total = 0;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    MPI_Bcast(&first, 1, MPI_LONG, 0, comm);
    snprintf(name, sizeof name, "%ld.h5", first);
    hsize_t len = size, start = rank, one = 1;
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    H5Pset_fapl_mpio(access, comm, MPI_INFO_NULL);
    hid_t file = H5Fcreate(name, H5F_ACC_TRUNC, H5P_DEFAULT, access), space = H5Screate_simple(1, &len, 0);
    hid_t set = H5Dcreate2(file, "values", H5T_NATIVE_LONG, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    H5Sselect_hyperslab(space, H5S_SELECT_SET, &start, 0, &one, 0);
    H5Dwrite(set, H5T_NATIVE_LONG, H5Screate_simple(1, &one, 0), space, H5P_DEFAULT, &mine);
    H5Fflush(file, H5F_SCOPE_GLOBAL);
    MPI_Barrier(comm);
    H5Dread(set, H5T_NATIVE_LONG, H5S_ALL, H5S_ALL, H5P_DEFAULT, all);
    H5Dclose(set);
    H5Fclose(file);
    /* The property list stays open, for HDF5 to close when MPI is finalized. */
    for (rank = 0; rank < size; rank++)
        total += all[rank];
    return total;
}
