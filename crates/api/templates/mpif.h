!     Ferry's mpif.h, for both the fixed and the free source form.
!     `use mpi_f08` has the compiler check every call; this does not.

@CONSTANTS@

      include 'mpif-needs-4-byte-integers.h'
      include 'mpif-needs-8-byte-reals.h'

      logical MPI_SUBARRAYS_SUPPORTED, MPI_ASYNC_PROTECTS_NONBLOCKING
      parameter (MPI_SUBARRAYS_SUPPORTED = .false.)
      parameter (MPI_ASYNC_PROTECTS_NONBLOCKING = .false.)

!     The library knows these by their addresses.
      integer MPI_BOTTOM, MPI_IN_PLACE, MPI_BUFFER_AUTOMATIC
      integer MPI_ERRCODES_IGNORE(1)
      integer MPI_UNWEIGHTED(1), MPI_WEIGHTS_EMPTY(1)
      character MPI_ARGV_NULL(1), MPI_ARGVS_NULL(1, 1)
      common /mpi_fortran_bottom/ MPI_BOTTOM
      common /mpi_fortran_in_place/ MPI_IN_PLACE
      common /mpi_abi_buffer_automatic/ MPI_BUFFER_AUTOMATIC
      common /mpi_fortran_errcodes_ignore/ MPI_ERRCODES_IGNORE
      common /mpi_fortran_unweighted/ MPI_UNWEIGHTED
      common /mpi_fortran_weights_empty/ MPI_WEIGHTS_EMPTY
      common /mpi_fortran_argv_null/ MPI_ARGV_NULL
      common /mpi_fortran_argvs_null/ MPI_ARGVS_NULL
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

!     Not DOUBLE PRECISION, which -fdefault-real-8 makes 16 bytes long.
      real(selected_real_kind(15)) MPI_WTIME, MPI_WTICK
      real(selected_real_kind(15)) PMPI_WTIME, PMPI_WTICK
      external MPI_WTIME, MPI_WTICK, PMPI_WTIME, PMPI_WTICK
      integer(MPI_ADDRESS_KIND) MPI_AINT_ADD, MPI_AINT_DIFF
      integer(MPI_ADDRESS_KIND) PMPI_AINT_ADD, PMPI_AINT_DIFF
      external MPI_AINT_ADD, MPI_AINT_DIFF
      external PMPI_AINT_ADD, PMPI_AINT_DIFF
