! Handles are Fortran's in arrays and in callbacks, also in an ABI whose C has others.
! ranks: 1 3
! wrappers: mpifort mpifort_openmpi
module callbacks
  use mpi
  implicit none
  integer :: failed_comm = -1, copied_comm = -1
contains
  subroutine add(in, inout, length, datatype)
    integer :: length, datatype, in(length), inout(length)
    if (datatype /= MPI_INTEGER) error stop 'the datatype of a reduction'
    inout = inout + in
  end subroutine

  subroutine note_error(comm, code)
    integer :: comm, code
    failed_comm = comm
  end subroutine

  subroutine note_copy(comm, key, state, old, new, flag, ierror)
    integer :: comm, key, ierror
    integer(MPI_ADDRESS_KIND) :: state, old, new
    logical :: flag
    copied_comm = comm
    flag = .false.
    ierror = MPI_SUCCESS
  end subroutine
end module

program handles
  use callbacks
  implicit none
  integer, parameter :: many = 100
  integer :: rank, ranks, e, i, op, total, handler, key, comm, struct, integers(3), types(3)
  integer :: requests(2 * many), statuses(MPI_STATUS_SIZE, 2 * many), sent(many), received(many)
  integer(MPI_ADDRESS_KIND) :: addresses(2)

  call MPI_Init(e)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, e)

  call MPI_Op_create(add, .true., op, e)
  call MPI_Allreduce(rank + 1, total, 1, MPI_INTEGER, op, MPI_COMM_WORLD, e)
  call MPI_Reduce_local(5, total, 1, MPI_INTEGER, op, e)
  call MPI_Op_free(op, e)
  if (total /= ranks * (ranks + 1) / 2 + 5 .or. op /= MPI_OP_NULL) error stop 'a reduction'

  call MPI_Comm_create_errhandler(note_error, handler, e)
  call MPI_Comm_set_errhandler(MPI_COMM_SELF, handler, e)
  call MPI_Send(rank, 1, MPI_INTEGER, 7, 0, MPI_COMM_SELF, e)
  if (failed_comm /= MPI_COMM_SELF) error stop 'the communicator of an error'

  call MPI_Comm_create_keyval(note_copy, MPI_COMM_NULL_DELETE_FN, key, 0_MPI_ADDRESS_KIND, e)
  call MPI_Comm_set_attr(MPI_COMM_WORLD, key, 0_MPI_ADDRESS_KIND, e)
  call MPI_Cart_create(MPI_COMM_WORLD, 1, [ranks], [.true.], .false., comm, e)
  call MPI_Comm_dup(MPI_COMM_WORLD, i, e)
  if (copied_comm /= MPI_COMM_WORLD) error stop 'the communicator of an attribute'

  sent = [(i, i = 1, many)]
  do i = 1, many
    call MPI_Irecv(received(i), 1, MPI_INTEGER, 0, i, MPI_COMM_SELF, requests(i), e)
    call MPI_Isend(sent(i), 1, MPI_INTEGER, 0, i, MPI_COMM_SELF, requests(many + i), e)
  end do
  call MPI_Waitall(2 * many, requests, statuses, e)
  call MPI_F_sync_reg(received)
  if (any(requests /= MPI_REQUEST_NULL) .or. any(statuses(MPI_TAG, :many) /= sent)) error stop 'many requests'
  if (any(received /= sent)) error stop 'many messages'

  call MPI_Type_create_struct(2, [1, 1], [0_MPI_ADDRESS_KIND, 8_MPI_ADDRESS_KIND], [MPI_REAL, MPI_BYTE], struct, e)
  types = 12345
  call MPI_Type_get_contents(struct, 3, 2, 3, integers, addresses, types, e)
  if (any(types /= [MPI_REAL, MPI_BYTE, 12345])) error stop 'the parts of a datatype'

  types = MPI_INTEGER
  received(:ranks) = rank
  call MPI_Alltoallw(MPI_IN_PLACE, [0], [0], [12345], received, [1, 1, 1], [0, 4, 8], types, MPI_COMM_WORLD, e)
  if (any(received(:ranks) /= sent(:ranks) - 1)) error stop 'all to all'
  addresses = [0, 4]
  call MPI_Neighbor_alltoallw([rank, rank], [1, 1], addresses, types, received, [1, 1], addresses, types, comm, e)
  if (any(received(:2) /= modulo([rank - 1, rank + 1], ranks))) error stop 'neighbours'
  call MPI_Finalize(e)
end program
