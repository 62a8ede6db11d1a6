/* What MPICH's ABI has beside the procedures: a predefined callback, and Fortran's sentinels such as MPI_IN_PLACE.
 *
 * Sentinels are told by their address. A Fortran program may define them too, and then its own are the ones that count.
 * The dynamic linker sees to that, provided that every use goes through the exported name. */
#include <mpi.h>

#define BLOCK __attribute__((aligned(64)))

BLOCK MPI_Fint mpipriv1_[7]; /* MPI_BOTTOM, MPI_IN_PLACE, MPI_STATUS_IGNORE */
BLOCK MPI_Fint mpipriv2_[6]; /* MPI_STATUSES_IGNORE, MPI_ERRCODES_IGNORE */
BLOCK char mpiprivc_[2];     /* MPI_ARGVS_NULL, MPI_ARGV_NULL */
BLOCK MPI_Fint mpifcmb5_;    /* MPI_UNWEIGHTED */
BLOCK MPI_Fint mpifcmb9_;    /* MPI_WEIGHTS_EMPTY */
BLOCK MPI_Fint mpifcmba_;    /* MPI_BUFFER_AUTOMATIC */

/* MPICH's mpi_f08 has sentinels of its own. */
MPI_Fint MPIR_F08_MPI_BOTTOM, MPIR_F08_MPI_IN_PLACE;
MPI_Fint __mpi_f08_link_constants_MOD_mpi_buffer_automatic, __mpi_f08_link_constants_MOD_mpi_errcodes_ignore;
MPI_Fint __mpi_f08_link_constants_MOD_mpi_unweighted, __mpi_f08_link_constants_MOD_mpi_weights_empty;
char __mpi_f08_link_constants_MOD_mpi_argv_null, __mpi_f08_link_constants_MOD_mpi_argvs_null;
MPI_F08_status MPIR_F08_MPI_STATUS_IGNORE_OBJ;
MPI_F08_status MPIR_F08_MPI_STATUSES_IGNORE_OBJ[1];

MPI_Fint *MPI_F_STATUS_IGNORE = &mpipriv1_[2];
MPI_Fint *MPI_F_STATUSES_IGNORE = &mpipriv2_[0];
MPI_F08_status *MPI_F08_STATUS_IGNORE = &MPIR_F08_MPI_STATUS_IGNORE_OBJ;
MPI_F08_status *MPI_F08_STATUSES_IGNORE = MPIR_F08_MPI_STATUSES_IGNORE_OBJ;

int MPIR_Dup_fn(MPI_Comm object, int key, void *state, void *old, void *new, int *flag)
{
    *(void **)new = old;
    *flag = 1;
    return MPI_SUCCESS;
}
