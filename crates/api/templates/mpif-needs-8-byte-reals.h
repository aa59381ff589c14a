!     This divides by zero if an option has replaced the kind of
!     MPI_WTIME, and the compiler's error then has this file's name.
      real(selected_real_kind(15)) MPI_CHECK_REAL
      parameter (MPI_CHECK_REAL = 0)
      integer MPI_CHECK_SHORT, MPI_CHECK_LONG
      parameter (MPI_CHECK_SHORT = 1 / (digits(MPI_CHECK_REAL) / 53))
      parameter (MPI_CHECK_LONG = 1 / (53 / digits(MPI_CHECK_REAL)))
