! User reductions in each of their forms, commutative or not, in each kind of reduction call.
! ranks: 1 3 4
! wrappers: mpifort mpifort_openmpi
module operations
  use, intrinsic :: iso_c_binding
  use mpi_f08
  implicit none
  ! The map x -> a*x + b. Composing these does not commute.
  type, bind(C) :: affine
    integer(c_int) :: a, b
  end type
contains
  pure subroutine add(invec, inoutvec)
    real, intent(in) :: invec(:)
    real, intent(inout) :: inoutvec(:)
    inoutvec = invec + inoutvec
  end subroutine

  pure subroutine multiply(invec, inoutvec)
    complex(8), intent(in) :: invec(:)
    complex(8), intent(inout) :: inoutvec(:)
    inoutvec = invec * inoutvec
  end subroutine

  pure subroutine differ(invec, inoutvec)
    logical, intent(in) :: invec(:)
    logical, intent(inout) :: inoutvec(:)
    inoutvec = invec .neqv. inoutvec
  end subroutine

  ! Writes the decimal digits of one number after those of the other.
  subroutine append(invec, inoutvec)
    integer(8), intent(in) :: invec(:)
    integer(8), intent(inout) :: inoutvec(:)
    inoutvec = invec * 10_8**(1 + int(log10(dble(inoutvec)))) + inoutvec
  end subroutine

  subroutine compose(invec, inoutvec, len, datatype)
    type(*), dimension(..), target, intent(in) :: invec
    type(*), dimension(..), target, intent(inout) :: inoutvec
    integer, intent(in) :: len
    type(MPI_Datatype), intent(in) :: datatype
    if (rank(invec) /= 1 .or. size(invec) /= len .or. size(inoutvec) /= len) error stop 'shape'
    call compose_pointers(c_loc(invec), c_loc(inoutvec), (len), (datatype))
  end subroutine

  subroutine compose_pointers(invec, inoutvec, len, datatype)
    type(c_ptr), value :: invec, inoutvec
    integer :: len
    type(MPI_Datatype) :: datatype
    type(affine), pointer :: first(:), second(:)
    if (datatype /= MPI_2INTEGER) error stop 'datatype'
    call c_f_pointer(invec, first, [len])
    call c_f_pointer(inoutvec, second, [len])
    second%b = second%a * first%b + second%b
    second%a = second%a * first%a
  end subroutine
end module

program reductions
  use operations
  use mpi_f08_ext
  implicit none
  type(MPI_Op) :: op
  type(MPI_Request) :: request
  type(affine) :: maps(2), expected
  real :: reals(3)
  complex(8) :: turn
  logical :: odd
  integer(8), asynchronous :: own(4), digits(4)
  integer(8), parameter :: upto(4) = [1, 12, 123, 1234]
  integer :: me, ranks, i, ierror, class

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, me)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)

  call MPIX_Op_create(add, 0.0, .true., op)
  reals = [1, 2, 3]
  call MPI_Allreduce(MPI_IN_PLACE, reals, 3, MPI_REAL, op, MPI_COMM_WORLD)
  call MPI_Reduce_local([1., 1., 1.], reals, 3, MPI_REAL4, op)
  if (any(reals /= ranks * [1, 2, 3] + 1)) error stop 'real'
  call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN)
  call MPI_Allreduce(me, i, 1, MPI_INTEGER, op, MPI_COMM_WORLD, ierror)
  call MPI_Error_class(ierror, class)
  if (class /= MPI_ERR_OP) error stop 'another type'
  call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL)
  call MPI_Op_free(op)

  call MPIX_Op_create(multiply, turn, .true., op, ierror)
  call MPI_Allreduce((0d0, 1d0), turn, 1, MPI_DOUBLE_COMPLEX, op, MPI_COMM_WORLD)
  if (turn /= (0d0, 1d0)**ranks) error stop 'complex'

  call MPIX_Op_create(differ, .true., .true., op)
  call MPI_Allreduce(.true., odd, 1, MPI_LOGICAL, op, MPI_COMM_WORLD)
  if (odd .neqv. mod(ranks, 2) == 1) error stop 'logical'

  call MPIX_Op_create(user_fn=append, mold=0_8, commute=.false., op=op)
  own = me + 1
  call MPI_Scan(own, digits, 4, MPI_INTEGER8, op, MPI_COMM_WORLD)
  if (any(digits /= upto(me + 1))) error stop 'scan'
  call MPI_Exscan(own, digits, 4, MPI_INTEGER8, op, MPI_COMM_WORLD)
  if (me > 0 .and. any(digits /= upto(max(me, 1)))) error stop 'exscan'
  call MPI_Reduce_scatter_block(own, digits, 1, MPI_INTEGER8, op, MPI_COMM_WORLD)
  if (digits(1) /= upto(ranks)) error stop 'reduce-scatter'
  call MPI_Ireduce(own, digits, 4, MPI_INTEGER8, op, ranks - 1, MPI_COMM_WORLD, request)
  call MPI_Op_free(op)
  call MPI_Wait(request, MPI_STATUS_IGNORE)
  if (me == ranks - 1 .and. any(digits /= upto(ranks))) error stop 'nonblocking'

  expected = affine(10**ranks, upto(ranks))
  do i = 1, 2
    if (i == 1) call MPIX_Op_create(compose, .false., op)
    if (i == 2) call MPI_Op_create(compose_pointers, .false., op)
    maps = affine(10, me + 1)
    call MPI_Allreduce(MPI_IN_PLACE, maps, 2, MPI_2INTEGER, op, MPI_COMM_WORLD)
    if (any(maps%a /= expected%a) .or. any(maps%b /= expected%b)) error stop 'derived type'
  end do
  call MPI_Finalize()
end program
