  integer, bind(C, name="mpi_fortran_bottom_in_module") :: MPI_BOTTOM
  integer, bind(C, name="mpi_fortran_in_place_in_module") :: MPI_IN_PLACE
  integer, bind(C, name="mpi_abi_buffer_automatic_in_module") :: MPI_BUFFER_AUTOMATIC
  integer, bind(C, name="mpi_fortran_errcodes_ignore_in_module") :: MPI_ERRCODES_IGNORE(1)
  integer, bind(C, name="mpi_fortran_unweighted_in_module") :: MPI_UNWEIGHTED(1)
  integer, bind(C, name="mpi_fortran_weights_empty_in_module") :: MPI_WEIGHTS_EMPTY(1)
  character, bind(C, name="mpi_fortran_argv_null_in_module") :: MPI_ARGV_NULL(1)
  character, bind(C, name="mpi_fortran_argvs_null_in_module") :: MPI_ARGVS_NULL(1, 1)

  ! Code that calls MPI and shows no common block is taken to have hidden those of mpif.h.
  integer(selected_int_kind(9)), private :: marker
  common /mpi_abi_module/ marker
