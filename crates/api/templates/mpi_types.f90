! The part of Ferry's Fortran modules that has code. mpifort compiles it once for each compiler, into a static library.

! What `mpi` and `mpi_f08` share.
module mpi_types
  implicit none

@CONSTANTS@

  type, bind(C) :: MPI_Status
@STATUS@
  end type

@TYPES@
contains
@COMPARISONS@
end module

! Intel's compiler gives these constants symbols.
module mpi_f08_types
  use mpi_types
  implicit none

@TYPED_HANDLES@
end module

! Nothing uses it. It stops a compiler whose kinds are not those of the library.
module mpi_abi_kinds
  implicit none

@KIND_CHECKS@
end module

module mpi_sizeofs
  use, intrinsic :: iso_fortran_env
  implicit none
  private
  public :: MPI_Sizeof
  ! flang may lack real128.
  integer, parameter :: widest = max(real128, selected_real_kind(18))

  interface MPI_Sizeof
@SIZEOF_NAMES@
  end interface
contains
@SIZEOF@
end module
