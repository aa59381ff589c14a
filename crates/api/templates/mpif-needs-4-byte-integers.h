!     This divides by zero if an option has made integers longer, and
!     the compiler's error then has this file's name.
      integer MPI_CHECK_INTEGER
      parameter (MPI_CHECK_INTEGER = 1 / (32 / bit_size(0)))
