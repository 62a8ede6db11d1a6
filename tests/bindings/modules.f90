! What a program imports from mpi_f08 beside the calls: sentinels, comparisons, callbacks, sizes and tables of types.
program modules
  use mpi_f08
  implicit none
  type(MPI_Comm) :: comm
  type(MPI_Datatype) :: absolute
  type(MPI_Status) :: status
  class(*), allocatable :: anything
  integer :: rank, ranks, key, bytes, sources, destinations
  integer, volatile :: values(2)
  integer(MPI_ADDRESS_KIND) :: address(1), attribute
  logical :: flag

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  values = [1, rank]
  call MPI_Allreduce(MPI_IN_PLACE, values, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
  call MPI_Get_address(values(2), address(1))
  call MPI_Type_create_struct(1, [1], address, [MPI_INTEGER], absolute)
  call MPI_Type_commit(absolute)
  call MPI_Bcast(MPI_BOTTOM, 1, absolute, ranks - 1, MPI_COMM_WORLD)
  if (any(values /= [ranks, ranks - 1])) error stop 'MPI_IN_PLACE or MPI_BOTTOM'
  call MPI_Sendrecv(rank, 1, MPI_INTEGER, 0, 5, key, 1, MPI_INTEGER, 0, 5, MPI_COMM_SELF, MPI_STATUS_IGNORE)
  call PMPI_Sendrecv(rank, 1, MPI_INTEGER, 0, 6, key, 1, MPI_INTEGER, 0, MPI_ANY_TAG, MPI_COMM_SELF, status)
  if (status%MPI_TAG /= 6 .or. MPI_STATUS_IGNORE%MPI_TAG == 5) error stop 'a status'

  call MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, [rank], MPI_UNWEIGHTED, 1, [rank], MPI_UNWEIGHTED, &
                                      MPI_INFO_NULL, .false., comm)
  call MPI_Dist_graph_neighbors_count(comm, sources, destinations, flag)
  if (flag) error stop 'MPI_UNWEIGHTED'

  call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, key, 0_MPI_ADDRESS_KIND)
  call MPI_Comm_set_attr(MPI_COMM_WORLD, key, 77_MPI_ADDRESS_KIND)
  call MPI_Comm_dup(MPI_COMM_WORLD, comm)
  call MPI_Comm_get_attr(comm, key, attribute, flag)
  if (.not. flag .or. attribute /= 77) error stop 'MPI_COMM_DUP_FN'

  allocate (anything, source=comm)
  if (.not. same_type_as(anything, anything) .or. comm == MPI_COMM_NULL) error stop 'a handle'
  call MPI_Comm_free(comm)
  if (comm /= MPI_COMM_NULL) error stop 'a freed handle'
  call MPI_Sizeof((1d0, 0d0), bytes)
  if (bytes /= 16) error stop 'MPI_Sizeof'
  call MPI_Finalize()
end program
