! The twin of which.c. Of the MPIs that the tests install, only Ferry is of version 5.
program which
    use mpi_f08
    implicit none
    character(MPI_MAX_LIBRARY_VERSION_STRING) :: version
    integer :: length, rank, ranks
    call MPI_Init()
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks)
    call MPI_Get_library_version(version, length)
    if (rank == 0 .and. MPI_VERSION == 5) print '(a, a, i0)', version(1:5), ' on ', ranks
    call MPI_Finalize()
end program
