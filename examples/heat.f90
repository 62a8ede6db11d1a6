! The heat equation on a square plate whose top edge is hot, by Jacobi iteration. See heat.c.
!
!     mpifort heat.f90 -o heat && mpiexec -n 4 ./heat plate.bin
program heat
  use mpi_f08
  implicit none
  integer, parameter :: n = 96, steps = 500
  integer :: rank, ranks, above, below, first, rows, step
  type(MPI_Comm) :: line
  type(MPI_File) :: file
  double precision, allocatable :: plate(:, :)
  double precision :: hottest
  character(4096) :: path = 'plate.bin'

  call MPI_Init()
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  call MPI_Cart_create(MPI_COMM_WORLD, 1, [ranks], [.false.], .false., line)
  call MPI_Comm_rank(line, rank)
  call MPI_Cart_shift(line, 0, 1, above, below)

  ! Rows 0 and rows + 1 are the neighbours', or the plate's edges.
  first = rank * n / ranks
  rows = (rank + 1) * n / ranks - first
  allocate (plate(n, 0:rows + 1), source=0d0)
  if (rank == 0) plate(:, 0) = 100

  do step = 1, steps
    call MPI_Sendrecv(plate(:, 1), n, MPI_DOUBLE_PRECISION, above, 0, &
                      plate(:, rows + 1), n, MPI_DOUBLE_PRECISION, below, 0, line, MPI_STATUS_IGNORE)
    call MPI_Sendrecv(plate(:, rows), n, MPI_DOUBLE_PRECISION, below, 0, &
                      plate(:, 0), n, MPI_DOUBLE_PRECISION, above, 0, line, MPI_STATUS_IGNORE)
    plate(2:n - 1, 1:rows) = ((plate(2:n - 1, :rows - 1) + plate(2:n - 1, 2:)) &
                              + (plate(:n - 2, 1:rows) + plate(3:, 1:rows))) / 4
  end do

  if (command_argument_count() > 0) call get_command_argument(1, path)
  call MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL)
  call MPI_File_open(line, path, MPI_MODE_CREATE + MPI_MODE_WRONLY, MPI_INFO_NULL, file)
  call MPI_File_set_size(file, 0_MPI_OFFSET_KIND)
  call MPI_File_write_at_all(file, 8_MPI_OFFSET_KIND * first * n, plate(:, 1:rows), rows * n, MPI_DOUBLE_PRECISION, &
                             MPI_STATUS_IGNORE)
  call MPI_File_close(file)

  call MPI_Reduce(maxval(plate(:, 1:rows)), hottest, 1, MPI_DOUBLE_PRECISION, MPI_MAX, 0, line)
  if (rank == 0) print '(a, f0.3)', 'the hottest point is at ', hottest
  deallocate (plate)
  call MPI_Comm_free(line)
  call MPI_Finalize()
end program
