! The twin of latency.c. Build it with -DUSE_F08 or -DUSE_MPI, or with neither for mpif.h.
program latency
#if defined(USE_F08)
  use mpi_f08
  implicit none
#elif defined(USE_MPI)
  use mpi
  implicit none
#else
  implicit none
  include 'mpif.h'
#endif
  integer, parameter :: batches = 15
  integer :: rank, bytes = 8, count, rounds, batch, round, ierror
  character(20) :: argument
  double precision :: start, pingpong = huge(1d0), allreduce = huge(1d0)
  double precision, allocatable :: sent(:), got(:)

  call get_command_argument(1, argument)
  if (argument /= '') read (argument, *) bytes
  count = bytes / 8
  rounds = 1 + 2000000 / (count + 200)
  allocate (sent(count), got(count), source=1d0)
  call MPI_Init(ierror)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierror)
  do batch = 1, batches
    start = MPI_Wtime()
    do round = 1, rounds
      if (rank == 0) call MPI_Send(sent, count, MPI_DOUBLE_PRECISION, 1, 0, MPI_COMM_WORLD, ierror)
      call MPI_Recv(got, count, MPI_DOUBLE_PRECISION, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, ierror)
      if (rank == 1) call MPI_Send(got, count, MPI_DOUBLE_PRECISION, 0, 0, MPI_COMM_WORLD, ierror)
    end do
    pingpong = min(pingpong, (MPI_Wtime() - start) / rounds / 2)
    start = MPI_Wtime()
    do round = 1, rounds
      call MPI_Allreduce(sent, got, count, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, ierror)
    end do
    allreduce = min(allreduce, (MPI_Wtime() - start) / rounds)
  end do
  if (any(got /= 2)) error stop 'the sum is wrong'
  if (rank == 0) print '(2(a, i0))', 'pingpong ', nint(pingpong * 1d9), ' allreduce ', nint(allreduce * 1d9)
  call MPI_Finalize(ierror)
end program
