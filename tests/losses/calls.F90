! Recovery from Fortran, on three ranks. With -DF08 it uses mpi_f08, with -DMODULE mpi, and else mpif.h.
program calls
#if defined(F08)
  use mpi_f08
  use mpi_f08_ext, only: MPIX_Comm_revoke, MPIX_ERR_REVOKED
  implicit none
  type(MPI_Comm) :: first, second
  type(MPI_Group) :: group
  type(MPI_Request) :: requests(2)
#else
#if defined(MODULE)
  use mpi
  use mpi_ext
  implicit none
#else
  implicit none
  include 'mpif.h'
  include 'mpif-ext.h'
#endif
  integer :: first, second, group, requests(2)
#endif
  integer, asynchronous :: flag
  integer :: rank, number, code
  integer(MPI_ADDRESS_KIND) :: attribute
  logical :: yes

  call MPI_Init(code)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, code)
  call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN, code)
  call MPI_Comm_get_attr(MPI_COMM_WORLD, MPIX_FT, attribute, yes, code)
  if (.not. yes .or. attribute /= 1) error stop 'the attribute'
  if (rank == 2) call exit(1)

  call MPI_Barrier(MPI_COMM_WORLD, code)
  if (code /= MPIX_ERR_PROC_FAILED) error stop 'the barrier'
  call MPIX_Comm_get_failed(MPI_COMM_WORLD, group, code)
  call MPI_Group_size(group, number, code)
  if (number /= 1) error stop 'the failed'
  flag = 6 + rank
  call MPIX_Comm_agree(MPI_COMM_WORLD, flag, code)
  if (code /= MPIX_ERR_PROC_FAILED .or. flag /= 6) error stop 'the agreement'
  call MPIX_Comm_failure_ack(MPI_COMM_WORLD, code)
  call MPIX_Comm_ack_failed(MPI_COMM_WORLD, 0, number, code)
  if (number /= 1) error stop 'the acknowledgement'
  call MPIX_Comm_failure_get_acked(MPI_COMM_WORLD, group, code)
  call MPI_Group_size(group, number, code)
  if (number /= 1) error stop 'the acknowledged'

  call MPIX_Comm_revoke(MPI_COMM_WORLD, code)
  call MPIX_Comm_is_revoked(MPI_COMM_WORLD, yes, code)
  call MPI_Barrier(MPI_COMM_WORLD, code)
  if (.not. yes .or. code /= MPIX_ERR_REVOKED) error stop 'the revocation'
  flag = 3 + 2 * rank
  call MPIX_Comm_iagree(MPI_COMM_WORLD, flag, requests(1), code)
  call MPIX_Comm_ishrink(MPI_COMM_WORLD, first, requests(2), code)
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, code)
  if (code /= MPI_SUCCESS .or. flag /= 1) error stop 'the nonblocking calls'
  call MPIX_Comm_shrink(first, second, code)
  call MPI_Comm_size(second, number, code)
  if (number /= 2) error stop 'the survivors'
  call MPI_Finalize(code)
  print '(a)', 'done'
end program
