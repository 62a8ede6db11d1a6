program size
  use mpi_f08
  implicit none
  character(MPI_MAX_LIBRARY_VERSION_STRING) :: library
  integer :: ranks, length

  call MPI_Init()
  call MPI_Allreduce(1, ranks, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
  call MPI_Get_library_version(library, length)
  print '(i0, a, a)', ranks, ' ranks on ', library(:length)
  call MPI_Finalize()
end program
