!     Ferry's mpif.h, for both the fixed and the free source form.
!     `use mpi_f08` has the compiler check every call; this does not.

@CONSTANTS@
      logical MPI_SUBARRAYS_SUPPORTED, MPI_ASYNC_PROTECTS_NONBLOCKING
      parameter (MPI_SUBARRAYS_SUPPORTED = .false.)
      parameter (MPI_ASYNC_PROTECTS_NONBLOCKING = .false.)

@SENTINELS@
      integer MPI_STATUS_IGNORE(MPI_STATUS_SIZE)
      integer MPI_STATUSES_IGNORE(MPI_STATUS_SIZE, 1)
      common /mpi_abi_status_ignore/ MPI_STATUS_IGNORE
      common /mpi_abi_statuses_ignore/ MPI_STATUSES_IGNORE

      external MPI_DUP_FN, MPI_NULL_COPY_FN, MPI_NULL_DELETE_FN
      external MPI_COMM_DUP_FN, MPI_TYPE_DUP_FN, MPI_WIN_DUP_FN
      external MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN
      external MPI_TYPE_NULL_COPY_FN, MPI_TYPE_NULL_DELETE_FN
      external MPI_WIN_NULL_COPY_FN, MPI_WIN_NULL_DELETE_FN
      external MPI_CONVERSION_FN_NULL

      double precision MPI_WTIME, MPI_WTICK, PMPI_WTIME, PMPI_WTICK
      external MPI_WTIME, MPI_WTICK, PMPI_WTIME, PMPI_WTICK
      integer(MPI_ADDRESS_KIND) MPI_AINT_ADD, MPI_AINT_DIFF
      integer(MPI_ADDRESS_KIND) PMPI_AINT_ADD, PMPI_AINT_DIFF
      external MPI_AINT_ADD, MPI_AINT_DIFF
      external PMPI_AINT_ADD, PMPI_AINT_DIFF
