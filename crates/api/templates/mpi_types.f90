! The part of Ferry's Fortran modules that has code. mpifort compiles it once for each compiler, into a static library.

! What `mpi` and `mpi_f08` share.
module mpi_types
  implicit none

@CONSTANTS@

  type, bind(C) :: MPI_Status
    integer :: MPI_SOURCE, MPI_TAG, MPI_ERROR
    integer :: MPI_internal(5)
  end type

@TYPES@
contains
@COMPARISONS@
end module

! Nothing uses it. It stops a compiler whose kinds are not those of the library.
module mpi_abi_kinds
  use mpi_types
  implicit none

@KIND_CHECKS@
end module

module mpi_sizeofs
  use, intrinsic :: iso_fortran_env
  implicit none
  private
  public :: MPI_Sizeof

  interface MPI_Sizeof
@SIZEOF_NAMES@
  end interface
contains
@SIZEOF@
end module
