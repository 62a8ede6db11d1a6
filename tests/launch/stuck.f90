! Rank 1 waits in a collective that rank 0 does not make.
program stuck
    use mpi_f08
    implicit none
    integer :: rank, total
    call MPI_Init()
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    call MPI_Barrier(MPI_COMM_WORLD) ! the first barrier
    if (rank == 1) call MPI_Allreduce(rank, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD) ! the blocked line
    call MPI_Finalize()
end program
