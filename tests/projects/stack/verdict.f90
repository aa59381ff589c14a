! Rank 0 says which MPI ran, and whether every rank has the right answer.
subroutine give_verdict(is_mine_right)
  use mpi
  implicit none
  logical, intent(in) :: is_mine_right
  logical :: is_right
  character(MPI_MAX_LIBRARY_VERSION_STRING) :: version
  integer :: length, rank, e
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  call MPI_Allreduce(is_mine_right, is_right, 1, MPI_LOGICAL, MPI_LAND, MPI_COMM_WORLD, e)
  call MPI_Get_library_version(version, length, e)
  if (rank == 0) print '(a)', version(1:5) // ' is ' // merge('right', 'wrong', is_right)
end subroutine
