/* Solves a tridiagonal system whose solution is all ones. PETSc's header checks which MPI it is compiled with. */
#include "verdict.h"
#include <petscksp.h>

enum { N = 30 };

int main(void) {
    Mat a;
    Vec x, b;
    KSP solver;
    PetscInt first, end;
    PetscReal error;
    PetscCall(PetscInitializeNoArguments());
    PetscCall(MatCreateAIJ(MPI_COMM_WORLD, PETSC_DECIDE, PETSC_DECIDE, N, N, 3, NULL, 2, NULL, &a));
    PetscCall(MatGetOwnershipRange(a, &first, &end));
    for (PetscInt row = first; row < end; row++)
        for (PetscInt column = PetscMax(row - 1, 0); column <= PetscMin(row + 1, N - 1); column++)
            PetscCall(MatSetValue(a, row, column, row == column ? 4 : -1, INSERT_VALUES));
    PetscCall(MatAssemblyBegin(a, MAT_FINAL_ASSEMBLY));
    PetscCall(MatAssemblyEnd(a, MAT_FINAL_ASSEMBLY));
    PetscCall(MatCreateVecs(a, &x, &b));
    PetscCall(VecSet(x, 1));
    PetscCall(MatMult(a, x, b));
    PetscCall(KSPCreate(MPI_COMM_WORLD, &solver));
    PetscCall(KSPSetOperators(solver, a, a));
    PetscCall(KSPSolve(solver, b, x));
    PetscCall(VecShift(x, -1));
    PetscCall(VecNorm(x, NORM_INFINITY, &error));
    give_verdict(error < 1e-4);
    return PetscFinalize();
}
