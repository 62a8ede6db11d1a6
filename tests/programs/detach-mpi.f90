! With `use mpi`, detaching gives the address to a TYPE(C_PTR) and leaves anything else alone. `mpi_ext` gives it to a
! Fortran pointer.
! ranks: 1
! wrappers: mpifort mpifort_openmpi
program detach_mpi
  use, intrinsic :: iso_c_binding
  use mpi
  use mpi_ext
  implicit none
  type :: wide
    integer(8) :: field = 5
  end type
  real, target :: pool(500)
  complex(8), pointer :: allocated(:), returned(:)
  type(c_ptr) :: address
  type(wide) :: other
  integer(MPI_ADDRESS_KIND) :: number
  character(8) :: text
  integer :: bytes, ierror, value

  call MPI_Init(ierror)
  pool = 3
  call attach(); call MPI_Buffer_detach(address, bytes, ierror)
  if (.not. c_associated(address, c_loc(pool)) .or. bytes /= 2000) error stop 'C pointer'
  number = 4; text = 'intact'
  call attach(); call MPI_Buffer_detach(number, bytes, ierror)
  call attach(); call MPI_Buffer_detach(other, bytes, ierror)
  call attach(); call MPI_Buffer_detach(text, bytes, ierror)
  call attach(); call MPI_Buffer_detach(pool, bytes, ierror)
  if (number /= 4 .or. other%field /= 5 .or. text /= 'intact' .or. any(pool /= 3)) error stop 'overwritten'
  if (bytes /= 2000 .or. ierror /= MPI_SUCCESS) error stop 'size'

  address = c_null_ptr
  call MPI_Comm_attach_buffer(MPI_COMM_SELF, pool, 2000, ierror)
  call MPI_Comm_detach_buffer(MPI_COMM_SELF, address, bytes, ierror)
  if (.not. c_associated(address, c_loc(pool))) error stop 'communicator'

  allocate (allocated(100))
  call MPI_Buffer_attach(allocated, 1600, ierror)
  call MPI_Bsend(7, 1, MPI_INTEGER, 0, 0, MPI_COMM_SELF, ierror)
  call MPI_Recv(value, 1, MPI_INTEGER, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE, ierror)
  call MPIX_Buffer_detach(returned, ierror)
  if (value /= 7 .or. .not. associated(returned, allocated)) error stop 'Fortran pointer'
  deallocate (returned)
  call MPI_Finalize(ierror)
contains
  subroutine attach()
    call MPI_Buffer_attach(pool, 2000, ierror)
  end subroutine
end program
