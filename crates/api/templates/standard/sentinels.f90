  integer, bind(C, name="mpi_abi_status_ignore_in_module") :: MPI_STATUS_IGNORE(MPI_STATUS_SIZE)
  integer, bind(C, name="mpi_abi_statuses_ignore_in_module") :: MPI_STATUSES_IGNORE(MPI_STATUS_SIZE, 1)
