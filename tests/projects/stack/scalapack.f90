! Solves 2x = 1 for a matrix whose rows are dealt to the ranks.
include 'verdict.f90'

program solves
  use mpi
  implicit none
  integer, parameter :: n = 12
  integer, external :: numroc
  integer :: grid, rank, ranks, rows, a_layout(9), b_layout(9), pivots(2 * n), e
  double precision :: a(n, n), b(n)
  call MPI_Init(e)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, e)
  call sl_init(grid, ranks, 1)
  rows = numroc(n, 2, rank, 0, ranks)
  call descinit(a_layout, n, n, 2, 2, 0, 0, grid, n, e)
  call descinit(b_layout, n, 1, 2, 2, 0, 0, grid, n, e)
  call pdlaset('A', n, n, 0d0, 2d0, a, 1, 1, a_layout)
  b = 1
  call pdgesv(n, 1, a, 1, 1, a_layout, pivots, b, 1, 1, b_layout, e)
  call give_verdict(e == 0 .and. all(abs(b(:rows) - 0.5d0) < 1d-12))
  call MPI_Finalize(e)
end program
