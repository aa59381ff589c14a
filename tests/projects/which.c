/* Says whose header it was compiled with, and how many ranks it has. It is C++ too. */
#include <mpi.h>
#include <stdio.h>

#ifndef FERRY_MPI
#error the build system found another MPI
#endif

int main(void) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length, rank, size;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Get_library_version(version, &length);
    if (rank == 0) printf("%.5s on %d\n", version, size);
    return MPI_Finalize();
}
