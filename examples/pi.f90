! Integrates 4 / (1 + x^2) from 0 to 1, and adds up the ranks' shares with a reduction written in plain Fortran.
!
!     mpifort pi.f90 -o pi && mpiexec -n 4 ./pi
module sums
  use, intrinsic :: iso_fortran_env, only: real64
  implicit none
contains
  pure subroutine add(invec, inoutvec)
    real(real64), intent(in) :: invec(:)
    real(real64), intent(inout) :: inoutvec(:)
    inoutvec = invec + inoutvec
  end subroutine
end module

program integrate
  use mpi_f08
  use mpi_f08_ext
  use sums
  implicit none
  integer, parameter :: strips = 1000000
  integer :: rank, ranks, i
  real(real64) :: share, pi
  type(MPI_Op) :: op

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  share = 0
  do i = rank, strips - 1, ranks
    share = share + 4 / (1 + ((i + 0.5_real64) / strips)**2) / strips
  end do
  call MPIX_Op_create(add, share, .true., op)
  call MPI_Reduce(share, pi, 1, MPI_REAL8, op, 0, MPI_COMM_WORLD)
  call MPI_Op_free(op)
  if (rank == 0) print '(a, f12.10)', 'pi is about ', pi
  call MPI_Finalize()
end program
