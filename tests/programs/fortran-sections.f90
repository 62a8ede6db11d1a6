! In mpi_f08, an array section with gaps is a buffer like any other, in nonblocking and persistent calls too.
! ranks: 2
! wrappers: mpifort mpifort_openmpi
program sections
  use mpi_f08
  implicit none
  type :: particle
    real(8) :: mass
    integer :: id
  end type
  integer, asynchronous :: a(6, 5), b(6, 5), row(12)
  integer :: expected(6, 5), me, other, i, count, index, ierror, class
  type(particle), target :: particles(4)
  integer, pointer :: ids(:)
  type(MPI_Request) :: requests(2)
  type(MPI_Status) :: status
  type(MPI_Datatype) :: triple

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, me)
  other = 1 - me
  a = reshape([(i, i = 1, 30)], [6, 5])

  ! Five of six elements, the last row unfinished, into a section that runs backwards.
  b = 0; expected = 0
  call MPI_Irecv(b(6, 5:1:-1), 5_MPI_COUNT_KIND, MPI_INTEGER, other, 0, MPI_COMM_WORLD, requests(2))
  call MPI_Isend(a(1:3:2, 1:5:2), 5, MPI_INTEGER, other, 0, MPI_COMM_WORLD, requests(1))
  call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
  call MPI_Waitany(2, requests, index, status)
  call MPI_Get_count(status, MPI_INTEGER, count)
  expected(6, :) = [25, 15, 13, 3, 1]
  if (any(b /= expected) .or. count /= 5 .or. index /= 2) error stop 'point-to-point'

  ! Each element of the datatype spans gaps.
  call MPI_Type_contiguous(3, MPI_INTEGER, triple)
  call MPI_Type_commit(triple)
  row = 0
  call MPI_Irecv(row(1:12:2), 2, triple, other, 0, MPI_COMM_WORLD, requests(1))
  call MPI_Send(a(1:2, 1:3), 2, triple, other, 0, MPI_COMM_WORLD)
  call MPI_Waitall(1, requests, MPI_STATUSES_IGNORE)
  if (any(row /= [1, 0, 2, 0, 7, 0, 8, 0, 13, 0, 14, 0])) error stop 'derived datatype'

  row = 0
  call MPI_Iallgather(a(me + 1, 1:2), 2, MPI_INTEGER, row(1:12:3), 2, MPI_INTEGER, MPI_COMM_WORLD, requests(1))
  call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
  if (any(row /= [1, 0, 0, 7, 0, 0, 2, 0, 0, 8, 0, 0])) error stop 'collective'

  ! Each start sees what the section holds then.
  call MPI_Allreduce_init(a(2, :), b(3, :), 5, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, requests(1))
  do i = 1, 3
    a(2, :) = i
    call MPI_Start(requests(1))
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    expected(3, :) = 2 * i
    if (any(b /= expected)) error stop 'persistent'
  end do
  call MPI_Request_free(requests(1))

  particles = [(particle(1.5d0, i + 10 * me), i = 1, 4)]
  ids => particles%id
  call MPI_Bcast(ids, 4, MPI_INTEGER, 1, MPI_COMM_WORLD)
  if (any(particles%id /= [11, 12, 13, 14]) .or. any(particles%mass /= 1.5d0)) error stop 'component'

  call MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN)
  call MPI_Send(row(1:12:2), 7, MPI_INTEGER, 0, 0, MPI_COMM_SELF, ierror)
  call MPI_Error_class(ierror, class)
  if (class /= MPI_ERR_BUFFER) error stop 'too small'
  call MPI_Buffer_attach(row(1:12:2), 24, ierror)
  call MPI_Error_class(ierror, class)
  if (class /= MPI_ERR_BUFFER) error stop 'attached'
  call MPI_Finalize()
end program
