!     MPI_WTIME can return a real of 53 or 113 digits. This divides by
!     zero if an option has made it another, and the compiler's error
!     then has this file's name.
      real(selected_real_kind(15)) MPI_CHECK_REAL
      parameter (MPI_CHECK_REAL = 0)
      integer MPI_CHECK_DIGITS, MPI_CHECK_WTIME
      parameter (MPI_CHECK_DIGITS = mod(digits(MPI_CHECK_REAL), 60))
      parameter (MPI_CHECK_WTIME = 1 / (MPI_CHECK_DIGITS / 53))
