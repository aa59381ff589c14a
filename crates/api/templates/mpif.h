!     Ferry's mpif.h, for both the fixed and the free source form.
!     `use mpi_f08` has the compiler check every call; this does not.

@CONSTANTS@

@KIND_CHECKS@

      logical MPI_SUBARRAYS_SUPPORTED, MPI_ASYNC_PROTECTS_NONBLOCKING
      parameter (MPI_SUBARRAYS_SUPPORTED = .false.)
      parameter (MPI_ASYNC_PROTECTS_NONBLOCKING = .false.)

!     The library knows these by their addresses.
@COMMON_BLOCKS@

      external MPI_DUP_FN, MPI_NULL_COPY_FN, MPI_NULL_DELETE_FN
      external MPI_COMM_DUP_FN, MPI_TYPE_DUP_FN, MPI_WIN_DUP_FN
      external MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN
      external MPI_TYPE_NULL_COPY_FN, MPI_TYPE_NULL_DELETE_FN
      external MPI_WIN_NULL_COPY_FN, MPI_WIN_NULL_DELETE_FN
      external MPI_CONVERSION_FN_NULL

!     Not DOUBLE PRECISION, which -fdefault-real-8 makes 16 bytes long.
      real(selected_real_kind(15)) MPI_WTIME, MPI_WTICK
      real(selected_real_kind(15)) PMPI_WTIME, PMPI_WTICK
      external MPI_WTIME, MPI_WTICK, PMPI_WTIME, PMPI_WTICK
      integer(MPI_ADDRESS_KIND) MPI_AINT_ADD, MPI_AINT_DIFF
      integer(MPI_ADDRESS_KIND) PMPI_AINT_ADD, PMPI_AINT_DIFF
      external MPI_AINT_ADD, MPI_AINT_DIFF
      external PMPI_AINT_ADD, PMPI_AINT_DIFF
