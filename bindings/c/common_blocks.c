/* Fortran's sentinels, such as MPI_IN_PLACE, which are told by their address.
 *
 * A Fortran program defines these common blocks too, and then its own are the ones that count. The dynamic linker
 * sees to that, provided that every use goes through the exported name. */
#include <mpi.h>

#define BLOCK __attribute__((aligned(64)))

BLOCK MPI_Fint mpipriv1_[7]; /* MPI_BOTTOM, MPI_IN_PLACE, MPI_STATUS_IGNORE */
BLOCK MPI_Fint mpipriv2_[6]; /* MPI_STATUSES_IGNORE, MPI_ERRCODES_IGNORE */
BLOCK char mpiprivc_[2];     /* MPI_ARGVS_NULL, MPI_ARGV_NULL */
BLOCK MPI_Fint mpifcmb5_;    /* MPI_UNWEIGHTED */
BLOCK MPI_Fint mpifcmb9_;    /* MPI_WEIGHTS_EMPTY */
BLOCK MPI_Fint mpifcmba_;    /* MPI_BUFFER_AUTOMATIC */

MPI_F08_status MPIR_F08_MPI_STATUS_IGNORE_OBJ;
MPI_F08_status MPIR_F08_MPI_STATUSES_IGNORE_OBJ[1];

MPI_Fint *MPI_F_STATUS_IGNORE = &mpipriv1_[2];
MPI_Fint *MPI_F_STATUSES_IGNORE = &mpipriv2_[0];
MPI_F08_status *MPI_F08_STATUS_IGNORE = &MPIR_F08_MPI_STATUS_IGNORE_OBJ;
MPI_F08_status *MPI_F08_STATUSES_IGNORE = MPIR_F08_MPI_STATUSES_IGNORE_OBJ;
