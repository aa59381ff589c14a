#include <mpi.h>
#include <stdio.h>

#ifndef FERRY_MPI
#error the build has found another MPI
#endif

/* Rank 0 says which MPI ran, and whether every rank has the right answer. */
static void give_verdict(int is_right) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length, rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce(MPI_IN_PLACE, &is_right, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    MPI_Get_library_version(version, &length);
    if (rank == 0) printf("%.5s is %s\n", version, is_right ? "right" : "wrong");
}
