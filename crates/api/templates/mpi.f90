! Ferry's Fortran modules. mpifort compiles this file once for each compiler, and discards the object. So a program
! never defines the variables here, and its sentinels are the library's however it is linked and loaded.

module mpi_abi_sentinels
  implicit none

  integer, bind(C, name="mpi_fortran_bottom_in_module") :: MPI_BOTTOM
  integer, bind(C, name="mpi_fortran_in_place_in_module") :: MPI_IN_PLACE
  integer, bind(C, name="mpi_abi_buffer_automatic_in_module") :: MPI_BUFFER_AUTOMATIC
  integer, bind(C, name="mpi_fortran_errcodes_ignore_in_module") :: MPI_ERRCODES_IGNORE(1)
  integer, bind(C, name="mpi_fortran_unweighted_in_module") :: MPI_UNWEIGHTED(1)
  integer, bind(C, name="mpi_fortran_weights_empty_in_module") :: MPI_WEIGHTS_EMPTY(1)
  character, bind(C, name="mpi_fortran_argv_null_in_module") :: MPI_ARGV_NULL(1)
  character, bind(C, name="mpi_fortran_argvs_null_in_module") :: MPI_ARGVS_NULL(1, 1)

  ! Code that calls MPI and shows no common block is taken to have hidden those of mpif.h.
  integer, private :: marker
  common /mpi_abi_module/ marker
end module

module mpi
  use, intrinsic :: iso_c_binding, only: c_ptr
  use mpi_types
  use mpi_sizeofs
  use mpi_abi_sentinels
  implicit none
  private :: c_ptr

@INTEGER_HANDLES@
  logical, parameter :: MPI_SUBARRAYS_SUPPORTED = .false.
  logical, parameter :: MPI_ASYNC_PROTECTS_NONBLOCKING = .false.

  integer, bind(C, name="mpi_abi_status_ignore_in_module") :: MPI_STATUS_IGNORE(MPI_STATUS_SIZE)
  integer, bind(C, name="mpi_abi_statuses_ignore_in_module") :: MPI_STATUSES_IGNORE(MPI_STATUS_SIZE, 1)

  external :: MPI_DUP_FN, MPI_COMM_DUP_FN, MPI_TYPE_DUP_FN, MPI_WIN_DUP_FN, MPI_CONVERSION_FN_NULL
  external :: MPI_NULL_COPY_FN, MPI_COMM_NULL_COPY_FN, MPI_TYPE_NULL_COPY_FN, MPI_WIN_NULL_COPY_FN
  external :: MPI_NULL_DELETE_FN, MPI_COMM_NULL_DELETE_FN, MPI_TYPE_NULL_DELETE_FN, MPI_WIN_NULL_DELETE_FN

@MPI@
end module

module mpi_f08
  use, intrinsic :: iso_c_binding, only: c_ptr
  use mpi_types
  use mpi_sizeofs
  use mpi_abi_sentinels
  implicit none
  private :: c_ptr

@TYPED_HANDLES@
@SUBARRAYS@
  logical, parameter :: MPI_ASYNC_PROTECTS_NONBLOCKING = MPI_SUBARRAYS_SUPPORTED

  type(MPI_Status), bind(C, name="mpi_abi_f08_status_ignore") :: MPI_STATUS_IGNORE
  type(MPI_Status), bind(C, name="mpi_abi_f08_statuses_ignore") :: MPI_STATUSES_IGNORE(1)

  abstract interface
    subroutine MPI_User_function(invec, inoutvec, len, datatype)
      import
      type(c_ptr), value :: invec, inoutvec
      integer :: len
      type(MPI_Datatype) :: datatype
    end subroutine
    subroutine MPI_Datarep_conversion_function(userbuf, datatype, count, filebuf, position, extra_state, ierror)
      import
      type(c_ptr), value :: userbuf, filebuf
      type(MPI_Datatype) :: datatype
      integer :: count
      integer(MPI_OFFSET_KIND) :: position
      integer(MPI_ADDRESS_KIND) :: extra_state
      integer :: ierror
    end subroutine
    subroutine MPI_User_function_c(invec, inoutvec, len, datatype)
      import
      type(c_ptr), value :: invec, inoutvec
      integer(MPI_COUNT_KIND) :: len
      type(MPI_Datatype) :: datatype
    end subroutine
    subroutine MPI_Datarep_conversion_function_c(userbuf, datatype, count, filebuf, position, extra_state, ierror)
      import
      type(c_ptr), value :: userbuf, filebuf
      type(MPI_Datatype) :: datatype
      integer(MPI_COUNT_KIND) :: count
      integer(MPI_OFFSET_KIND) :: position
      integer(MPI_ADDRESS_KIND) :: extra_state
      integer :: ierror
    end subroutine
    subroutine MPI_Datarep_extent_function(datatype, extent, extra_state, ierror)
      import
      type(MPI_Datatype) :: datatype
      integer(MPI_ADDRESS_KIND) :: extent, extra_state
      integer :: ierror
    end subroutine
    subroutine MPI_Comm_copy_attr_function(old, keyval, extra_state, value_in, value_out, flag, ierror)
      import
      type(MPI_Comm) :: old
      integer :: keyval, ierror
      integer(MPI_ADDRESS_KIND) :: extra_state, value_in, value_out
      logical :: flag
    end subroutine
    subroutine MPI_Comm_delete_attr_function(object, keyval, attribute_val, extra_state, ierror)
      import
      type(MPI_Comm) :: object
      integer :: keyval, ierror
      integer(MPI_ADDRESS_KIND) :: attribute_val, extra_state
    end subroutine
    subroutine MPI_Type_copy_attr_function(old, keyval, extra_state, value_in, value_out, flag, ierror)
      import
      type(MPI_Datatype) :: old
      integer :: keyval, ierror
      integer(MPI_ADDRESS_KIND) :: extra_state, value_in, value_out
      logical :: flag
    end subroutine
    subroutine MPI_Type_delete_attr_function(object, keyval, attribute_val, extra_state, ierror)
      import
      type(MPI_Datatype) :: object
      integer :: keyval, ierror
      integer(MPI_ADDRESS_KIND) :: attribute_val, extra_state
    end subroutine
    subroutine MPI_Win_copy_attr_function(old, keyval, extra_state, value_in, value_out, flag, ierror)
      import
      type(MPI_Win) :: old
      integer :: keyval, ierror
      integer(MPI_ADDRESS_KIND) :: extra_state, value_in, value_out
      logical :: flag
    end subroutine
    subroutine MPI_Win_delete_attr_function(object, keyval, attribute_val, extra_state, ierror)
      import
      type(MPI_Win) :: object
      integer :: keyval, ierror
      integer(MPI_ADDRESS_KIND) :: attribute_val, extra_state
    end subroutine
    subroutine MPI_Comm_errhandler_function(object, error_code)
      import
      type(MPI_Comm) :: object
      integer :: error_code
    end subroutine
    subroutine MPI_Win_errhandler_function(object, error_code)
      import
      type(MPI_Win) :: object
      integer :: error_code
    end subroutine
    subroutine MPI_File_errhandler_function(object, error_code)
      import
      type(MPI_File) :: object
      integer :: error_code
    end subroutine
    subroutine MPI_Session_errhandler_function(object, error_code)
      import
      type(MPI_Session) :: object
      integer :: error_code
    end subroutine
    subroutine MPI_Grequest_query_function(extra_state, status, ierror)
      import
      integer(MPI_ADDRESS_KIND) :: extra_state
      type(MPI_Status) :: status
      integer :: ierror
    end subroutine
    subroutine MPI_Grequest_free_function(extra_state, ierror)
      import
      integer(MPI_ADDRESS_KIND) :: extra_state
      integer :: ierror
    end subroutine
    subroutine MPI_Grequest_cancel_function(extra_state, complete, ierror)
      import
      integer(MPI_ADDRESS_KIND) :: extra_state
      logical :: complete
      integer :: ierror
    end subroutine
  end interface

  procedure(MPI_Comm_copy_attr_function) :: MPI_COMM_DUP_FN, MPI_COMM_NULL_COPY_FN
  procedure(MPI_Comm_delete_attr_function) :: MPI_COMM_NULL_DELETE_FN
  procedure(MPI_Type_copy_attr_function) :: MPI_TYPE_DUP_FN, MPI_TYPE_NULL_COPY_FN
  procedure(MPI_Type_delete_attr_function) :: MPI_TYPE_NULL_DELETE_FN
  procedure(MPI_Win_copy_attr_function) :: MPI_WIN_DUP_FN, MPI_WIN_NULL_COPY_FN
  procedure(MPI_Win_delete_attr_function) :: MPI_WIN_NULL_DELETE_FN
  procedure(MPI_Datarep_conversion_function) :: MPI_CONVERSION_FN_NULL
  procedure(MPI_Datarep_conversion_function_c) :: MPI_CONVERSION_FN_NULL_C

@MPI_F08@
end module
