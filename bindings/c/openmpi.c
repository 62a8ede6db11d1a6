/* What Open MPI's ABI needs beside the table: Fortran's sentinels, the places of its objects, and its callbacks.
 *
 * Sentinels are told by their address. A Fortran program may define them too, and then its own are the ones that count.
 * The dynamic linker sees to that, provided that every use goes through the exported name. */
#include <mpi.h>

#define BLOCK __attribute__((aligned(64)))

BLOCK MPI_Fint mpi_fortran_bottom_, mpi_fortran_in_place_, mpi_fortran_buffer_automatic_;
BLOCK MPI_Fint mpi_fortran_errcodes_ignore_, mpi_fortran_unweighted_, mpi_fortran_weights_empty_;
BLOCK char mpi_fortran_argv_null_, mpi_fortran_argvs_null_;
BLOCK MPI_F08_status mpi_fortran_status_ignore_, mpi_fortran_statuses_ignore_;

MPI_Fint *MPI_F_STATUS_IGNORE = &mpi_fortran_status_ignore_.MPI_SOURCE;
MPI_Fint *MPI_F_STATUSES_IGNORE = &mpi_fortran_statuses_ignore_.MPI_SOURCE;
MPI_F08_status *MPI_F08_STATUS_IGNORE = &mpi_fortran_status_ignore_;
MPI_F08_status *MPI_F08_STATUSES_IGNORE = &mpi_fortran_statuses_ignore_;

/* The generator defines these, and `word.rs` reads them. A region is its start and its length. */
extern int *const ferrule_objects[];
extern const int ferrule_object_numbers;
extern unsigned long ferrule_object_regions[2][2];

/* The linker defines these as the bounds of this library. */
extern const char __ehdr_start[] __attribute__((visibility("hidden"))), _end[] __attribute__((visibility("hidden")));

/* Each predefined object is the library's own, or a copy among the program's variables. */
__attribute__((constructor)) static void find_objects(void)
{
    for (int number = 0; number < ferrule_object_numbers; number++) {
        unsigned long address = (unsigned long)ferrule_objects[number];
        if (!address)
            continue;
        int is_own = address >= (unsigned long)__ehdr_start && address < (unsigned long)_end;
        unsigned long *region = ferrule_object_regions[is_own];
        unsigned long start = region[1] && region[0] < address ? region[0] : address;
        unsigned long end = region[0] + region[1] > address ? region[0] + region[1] : address + 1;
        region[0] = start;
        region[1] = end - start;
    }
}

#define ATTRIBUTE_CALLBACKS(prefix, Handle)                                                         \
    int prefix##_DUP_FN(Handle object, int key, void *state, void *old, void *new, int *flag)       \
    {                                                                                               \
        *(void **)new = old;                                                                        \
        *flag = 1;                                                                                  \
        return MPI_SUCCESS;                                                                         \
    }                                                                                               \
    int prefix##_NULL_COPY_FN(Handle object, int key, void *state, void *old, void *new, int *flag) \
    {                                                                                               \
        *flag = 0;                                                                                  \
        return MPI_SUCCESS;                                                                         \
    }                                                                                               \
    int prefix##_NULL_DELETE_FN(Handle object, int key, void *value, void *state) { return MPI_SUCCESS; }

ATTRIBUTE_CALLBACKS(OMPI_C_MPI, MPI_Comm)
ATTRIBUTE_CALLBACKS(OMPI_C_MPI_COMM, MPI_Comm)
ATTRIBUTE_CALLBACKS(OMPI_C_MPI_TYPE, MPI_Datatype)
ATTRIBUTE_CALLBACKS(OMPI_C_MPI_WIN, MPI_Win)
