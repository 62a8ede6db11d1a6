! In mpi_f08, an array in device memory is a buffer like any other, and so is a section of it with gaps.
! ranks: 2
! memory: device
! wrappers: mpifort mpifort_openmpi
program on_the_device
  use, intrinsic :: iso_c_binding
  use mpi_f08
  implicit none
  interface
    integer(c_int) function cuInit(flags) bind(c, name='cuInit')
      import
      integer(c_int), value :: flags
    end function
    integer(c_int) function cuCtxCreate(context, flags, device) bind(c, name='cuCtxCreate_v2')
      import
      type(c_ptr) :: context
      integer(c_int), value :: flags, device
    end function
    integer(c_int) function cuStreamCreate(stream, flags) bind(c, name='cuStreamCreate')
      import
      type(c_ptr) :: stream
      integer(c_int), value :: flags
    end function
    integer(c_int) function cuStreamSynchronize(stream) bind(c, name='cuStreamSynchronize')
      import
      type(c_ptr), value :: stream
    end function
    integer(c_int) function cuMemAlloc(address, bytes) bind(c, name='cuMemAlloc_v2')
      import
      type(c_ptr) :: address
      integer(c_size_t), value :: bytes
    end function
    integer(c_int) function cuMemcpyAsync(to, from, bytes, stream) bind(c, name='cuMemcpyAsync')
      import
      type(c_ptr), value :: to, from, stream
      integer(c_size_t), value :: bytes
    end function
  end interface
  integer, parameter :: rows = 6, columns = 500, non_blocking = 1
  integer, target :: host(rows, columns)
  integer :: mine(rows, columns), theirs(rows, columns), expected(rows, columns), me, i
  integer, pointer, asynchronous :: a(:, :), b(:, :)
  type(c_ptr) :: context, stream, a_address, b_address
  type(MPI_Request) :: requests(2)

  call cuda(cuInit(0))
  call cuda(cuCtxCreate(context, 0, 0))
  call cuda(cuStreamCreate(stream, non_blocking))
  call cuda(cuMemAlloc(a_address, c_sizeof(host)))
  call cuda(cuMemAlloc(b_address, c_sizeof(host)))
  call c_f_pointer(a_address, a, shape(host))
  call c_f_pointer(b_address, b, shape(host))
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, me)
  mine = reshape([(i + 10000 * me, i = 1, size(host))], shape(host))
  theirs = mine + 10000 * (1 - 2 * me)
  host = mine
  call copy(a_address, c_loc(host))

  call MPI_Sendrecv(a, size(a), MPI_INTEGER, 1 - me, 0, b, size(b), MPI_INTEGER, 1 - me, 0, MPI_COMM_WORLD, &
                    MPI_STATUS_IGNORE)
  expected = theirs
  call check('whole arrays')

  call MPI_Irecv(b(5, columns:1:-1), columns, MPI_INTEGER, 1 - me, 0, MPI_COMM_WORLD, requests(1))
  call MPI_Isend(a(1:3:2, 1:columns:2), columns, MPI_INTEGER, 1 - me, 0, MPI_COMM_WORLD, requests(2))
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
  expected(5, columns:1:-1) = reshape(theirs(1:3:2, 1:columns:2), [columns])
  call check('sections')

  call MPI_Iallreduce(a(2, :), b(3, :), columns, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, requests(1))
  call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
  expected(3, :) = mine(2, :) + theirs(2, :)
  call check('a reduction of sections')

  call MPI_Allreduce(MPI_IN_PLACE, b(:, 7), rows, MPI_INTEGER, MPI_MAX, MPI_COMM_WORLD)
  call MPI_Allreduce(MPI_IN_PLACE, expected(:, 7), rows, MPI_INTEGER, MPI_MAX, MPI_COMM_WORLD)
  call check('a reduction in place')
  call MPI_Finalize()

contains

  subroutine cuda(result)
    integer(c_int), intent(in) :: result
    if (result /= 0) error stop 'a call of the driver has failed'
  end subroutine

  subroutine copy(to, from)
    type(c_ptr), value :: to, from
    call cuda(cuMemcpyAsync(to, from, c_sizeof(host), stream))
    call cuda(cuStreamSynchronize(stream))
  end subroutine

  subroutine check(what)
    character(*), intent(in) :: what
    call copy(c_loc(host), b_address)
    if (any(host /= expected)) error stop what
  end subroutine
end program
