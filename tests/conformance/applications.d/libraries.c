/* New code that links with libraries which were built for Open MPI: it writes a transform by FFTW through HDF5. */
#include <fftw3-mpi.h>
#include <hdf5.h>
#include <stdio.h>

int main(void)
{
    enum { N = 8 };
    ptrdiff_t rows, first;
    MPI_Init(NULL, NULL);
    fftw_mpi_init();
    fftw_complex *data = fftw_alloc_complex(fftw_mpi_local_size_2d(N, N, MPI_COMM_WORLD, &rows, &first));
    fftw_plan plan = fftw_mpi_plan_dft_2d(N, N, data, data, MPI_COMM_WORLD, FFTW_FORWARD, FFTW_ESTIMATE);
    for (ptrdiff_t i = 0; i < rows * N; i++)
        data[i][0] = first * N + i, data[i][1] = 0;
    fftw_execute(plan);

    double sum = data[0][0];
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);
    hid_t file = H5Fcreate("sum.h5", H5F_ACC_TRUNC, H5P_DEFAULT, access);
    hid_t set = H5Dcreate(file, "sum", H5T_NATIVE_DOUBLE, H5Screate(H5S_SCALAR), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    if (first == 0)
        H5Dwrite(set, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, &sum);
    H5Fflush(file, H5F_SCOPE_GLOBAL);
    H5Dread(set, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, &sum);
    printf("the sum is %g\n", sum);
    H5Dclose(set);
    H5Fclose(file);
    return MPI_Finalize();
}
