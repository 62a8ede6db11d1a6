! With mixed.c: handles, statuses, attributes and sentinels cross between Fortran and C, and a C profiler sees
! Fortran's calls.
program mixed
  use mpi
  implicit none
  integer :: comm, pair, key, request, status(MPI_STATUS_SIZE), values(2), ierror, barriers
  integer(MPI_ADDRESS_KIND) :: attribute
  logical :: found

  call MPI_Init(ierror)
  call MPI_Comm_dup(MPI_COMM_WORLD, comm, ierror)
  call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, 0_MPI_ADDRESS_KIND, ierror)
  call MPI_Comm_set_attr(comm, key, 5000000000_MPI_ADDRESS_KIND, ierror)
  call c_side(comm, key, pair, request, values, MPI_STATUS_IGNORE, MPI_STATUSES_IGNORE)

  call MPI_Comm_get_attr(comm, key, attribute, found, ierror)
  if (.not. found .or. attribute /= 77) error stop 'an attribute from C'
  call MPI_Send([3, 4], 1, pair, 0, 8, MPI_COMM_SELF, ierror)
  call MPI_Wait(request, status, ierror)
  call MPI_F_sync_reg(values)
  if (any(values /= [3, 4])) error stop 'a request from C'
  call MPI_Allreduce(MPI_IN_PLACE, values, 2, MPI_INTEGER, MPI_SUM, comm, ierror)
  if (any(values /= [6, 8])) error stop 'in place'

  call MPI_Barrier(comm, ierror)
  call PMPI_Barrier(comm, ierror)
  call with_f08(comm)
  call c_end(status, barriers)
  if (barriers /= 2) error stop 'the profiler'
  call MPI_Finalize(ierror)
end program

subroutine with_f08(handle)
  use mpi_f08
  implicit none
  integer :: handle
  call MPI_Barrier(MPI_Comm(handle))
  call c_f08_side(MPI_STATUS_IGNORE, MPI_STATUSES_IGNORE)
end subroutine
