!     With mpif.h, MPI_BUFFER_DETACH gives the size and never writes
!     to its first argument. This file is also in fixed form.
!     ranks: 1
!     wrappers: mpifort mpifort_openmpi
      PROGRAM DETACH
      IMPLICIT NONE
      INCLUDE 'mpif.h'
      INTEGER POOL(500), GUARD(3), BYTES, IERR
      DATA GUARD /1, 2, 3/
      CALL MPI_INIT(IERR)
      CALL MPI_BUFFER_ATTACH(POOL, 2000, IERR)
      CALL MPI_BUFFER_DETACH(GUARD(1), BYTES, IERR)
      IF (BYTES .NE. 2000) STOP 1
      CALL MPI_COMM_ATTACH_BUFFER(MPI_COMM_WORLD, POOL, 1000, IERR)
      CALL MPI_COMM_DETACH_BUFFER(MPI_COMM_WORLD, GUARD(2), BYTES, IERR)
      IF (BYTES .NE. 1000) STOP 2
      IF (ANY(GUARD .NE. (/1, 2, 3/))) STOP 3
      CALL MPI_FINALIZE(IERR)
      END
