! With mpi_f08, every way of detaching gives the buffer back.
! ranks: 1
! wrappers: mpifort mpifort_openmpi
program detach_f08
  use, intrinsic :: iso_c_binding
  use mpi_f08
  use mpi_f08_ext
  implicit none
  integer(2), pointer :: allocated(:), returned(:)
  real(8), pointer :: nothing(:)
  type(c_ptr) :: address
  type(MPI_Session) :: session
  integer(MPI_COUNT_KIND) :: large
  integer :: bytes

  call MPI_Init()
  allocate (allocated(300))
  call MPI_Comm_attach_buffer(MPI_COMM_WORLD, allocated, 600_MPI_COUNT_KIND)
  call MPI_Comm_detach_buffer(MPI_COMM_WORLD, address, large)
  if (.not. c_associated(address, c_loc(allocated)) .or. large /= 600) error stop 'communicator'

  call MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, session)
  call MPI_Session_attach_buffer(session, MPI_BUFFER_AUTOMATIC, 0)
  call MPI_Session_detach_buffer(session, address, bytes)
  if (.not. c_associated(address, c_loc(MPI_BUFFER_AUTOMATIC))) error stop 'automatic'
  call MPI_Session_finalize(session)

  call MPI_Buffer_attach(allocated, 600)
  call MPIX_Buffer_detach(returned)
  if (.not. associated(returned, allocated) .or. size(returned) /= 300) error stop 'Fortran pointer'
  deallocate (returned)

  call MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0)
  call MPIX_Buffer_detach(nothing)
  if (associated(nothing)) error stop 'an automatic buffer is no array'
  call MPI_Finalize()
end program
