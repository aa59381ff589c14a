  type(MPI_Status), bind(C, name="mpi_abi_f08_status_ignore") :: MPI_STATUS_IGNORE
  type(MPI_Status), bind(C, name="mpi_abi_f08_statuses_ignore") :: MPI_STATUSES_IGNORE(1)
