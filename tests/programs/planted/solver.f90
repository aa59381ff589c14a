! Relaxes a ring of cells. The argument names a bug to plant on rank 1, and a comment marks the line that a report must name.
module halo
  use mpi
  implicit none
contains
  subroutine exchange(cells, rank, ranks, tag)
    double precision, intent(inout) :: cells(1000)
    integer, intent(in) :: rank, ranks, tag
    integer :: request, error
    call MPI_Isend(cells(2), 1, MPI_DOUBLE_PRECISION, modulo(rank - 1, ranks), 0, MPI_COMM_WORLD, request, error)
    call MPI_Recv(cells(1000), 1, MPI_DOUBLE_PRECISION, MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error) ! deadlock
    call MPI_Wait(request, MPI_STATUS_IGNORE, error)
  end subroutine
end module

program solver
  use halo
  use iso_c_binding
  use iso_fortran_env
  implicit none
  interface
    subroutine usleep(microseconds) bind(c)
      import
      integer(c_int), value :: microseconds
    end subroutine
  end interface
  double precision :: cells(1000), total
  double precision, volatile :: residual
  character(16) :: bug = ''
  integer :: rank, ranks, step, error
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  if (rank == 1) call get_command_argument(1, bug)
  cells = rank
  do step = 1, 10
    call exchange(cells, rank, ranks, merge(1, 0, bug == 'deadlock' .and. step == 3))
    total = cells(merge(-2_int64**36, 2_int64, bug == 'crash')) ! crash
    residual = merge(1, 0, bug == 'spin')
    do while (residual > 0); end do ! spin
    call usleep(merge(100000, 2000, bug == 'imbalance'))
    call MPI_Allreduce(total, cells(2), 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error) ! imbalance
  end do
  call MPI_Finalize(error)
end program
