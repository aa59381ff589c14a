! Times an 8-byte ping-pong (one way) and allreduce on two ranks, in nanoseconds: the best of several batches.
! Build with -DUSE_F08 or -DUSE_MPI, or with neither for mpif.h. latency.c does the same in C.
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
  integer, parameter :: batches = 15, rounds = 20000
  integer :: rank, batch, round, ierror
  double precision :: sent(1) = 1, got(1), start, pingpong = huge(1d0), allreduce = huge(1d0)

  call MPI_Init(ierror)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierror)
  do batch = 1, batches
    start = MPI_Wtime()
    do round = 1, rounds
      if (rank == 0) call MPI_Send(sent, 1, MPI_DOUBLE_PRECISION, 1, 0, MPI_COMM_WORLD, ierror)
      call MPI_Recv(got, 1, MPI_DOUBLE_PRECISION, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, ierror)
      if (rank == 1) call MPI_Send(sent, 1, MPI_DOUBLE_PRECISION, 0, 0, MPI_COMM_WORLD, ierror)
    end do
    pingpong = min(pingpong, (MPI_Wtime() - start) / rounds / 2)
    start = MPI_Wtime()
    do round = 1, rounds
      call MPI_Allreduce(sent, got, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, ierror)
    end do
    allreduce = min(allreduce, (MPI_Wtime() - start) / rounds)
  end do
  if (got(1) /= 2) error stop 'the sum is wrong'
  if (rank == 0) print '(2(a, i0))', 'pingpong ', nint(pingpong * 1d9), ' allreduce ', nint(allreduce * 1d9)
  call MPI_Finalize(ierror)
end program
