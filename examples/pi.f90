! Integrates 4 / (1 + x**2) from 0 to 1. Each rank takes every size-th strip.
!
!     mpifort examples/pi.f90 -o pi && mpirun -n 4 ./pi
program pi
    use, intrinsic :: iso_fortran_env, only: real64
    use mpi_f08
    implicit none
    integer, parameter :: strips = 100000
    integer :: rank, ranks, strip
    real(real64) :: area

    call MPI_Init()
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks)

    area = 0
    do strip = rank, strips - 1, ranks
        area = area + 4 / (1 + ((strip + 0.5_real64) / strips)**2) / strips
    end do
    call MPI_Allreduce(MPI_IN_PLACE, area, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD)

    if (rank == 0) print '(a, f10.8, a, i0, a)', 'pi is ', area, ', say ', ranks, ' ranks'
    call MPI_Finalize()
end program
