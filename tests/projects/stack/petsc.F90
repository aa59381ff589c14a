! PETSc's module exports the names of the vendor's `mpi` module, which ours must not contradict.
#include <petsc/finclude/petscvec.h>
include 'verdict.f90'

program sums
  use petscvec
  use mpi
  implicit none
  Vec :: ones
  PetscScalar :: total
  integer :: ranks, e
  call PetscInitialize(PETSC_NULL_CHARACTER, e)
  call VecCreateMPI(MPI_COMM_WORLD, 1, PETSC_DECIDE, ones, e)
  call VecSet(ones, 1d0, e)
  call VecSum(ones, total, e)
  ranks = 1
  call MPI_Allreduce(MPI_IN_PLACE, ranks, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, e)
  call give_verdict(e == MPI_SUCCESS .and. nint(total) == ranks)
  call PetscFinalize(e)
end program
