! Strings are trimmed on the way in and padded on the way out, and one that a call does not write stays as it is.
! ranks: 1
! wrappers: mpifort mpifort_openmpi
program strings
  use mpi
  implicit none
  character(12) :: text
  character(MPI_MAX_OBJECT_NAME) :: name
  integer :: info, length, ierror
  logical :: found

  call MPI_Init(ierror)
  call MPI_Info_create(info, ierror)
  call MPI_Info_set(info, ' colour  ', '  deep blue ', ierror)
  text = repeat('*', 12); length = 4
  call MPI_Info_get_string(info, 'colour', length, text, found, ierror)
  if (.not. found .or. text /= 'deep' .or. length /= 9) error stop 'truncated'
  length = 0
  call MPI_Info_get_string(info, 'colour', length, text, found, ierror)
  if (text /= 'deep' .or. length /= 9) error stop 'only the length'
  call MPI_Info_get_string(info, 'shape', length, text, found, ierror)
  if (found .or. text /= 'deep' .or. length /= 9) error stop 'absent'

  call MPI_Comm_set_name(MPI_COMM_SELF, ' alone  ', ierror)
  call MPI_Comm_get_name(MPI_COMM_SELF, name, length, ierror)
  if (name /= ' alone' .or. length /= 6) error stop 'name'
  call MPI_Finalize(ierror)
end program
