      integer MPI_BOTTOM, MPI_IN_PLACE, MPI_ERRCODES_IGNORE(1)
      integer MPI_UNWEIGHTED(1), MPI_WEIGHTS_EMPTY(1)
      character MPI_ARGV_NULL(1), MPI_ARGVS_NULL(1, 1)
      common /mpi_fortran_bottom/ MPI_BOTTOM
      common /mpi_fortran_in_place/ MPI_IN_PLACE
      common /mpi_fortran_errcodes_ignore/ MPI_ERRCODES_IGNORE
      common /mpi_fortran_unweighted/ MPI_UNWEIGHTED
      common /mpi_fortran_weights_empty/ MPI_WEIGHTS_EMPTY
      common /mpi_fortran_argv_null/ MPI_ARGV_NULL
      common /mpi_fortran_argvs_null/ MPI_ARGVS_NULL
      integer MPI_STATUS_IGNORE(MPI_STATUS_SIZE)
      integer MPI_STATUSES_IGNORE(MPI_STATUS_SIZE, 1)
      common /mpi_fortran_status_ignore/ MPI_STATUS_IGNORE
      common /mpi_fortran_statuses_ignore/ MPI_STATUSES_IGNORE
