/* Open MPI's own split types. Prints the size of rank 0's communicator for each. */
#include "check.h"

int main(void) {
    const int types[] = {OMPI_COMM_TYPE_HWTHREAD, OMPI_COMM_TYPE_CORE, OMPI_COMM_TYPE_L3CACHE, OMPI_COMM_TYPE_NUMA,
                         OMPI_COMM_TYPE_SOCKET, OMPI_COMM_TYPE_NODE, OMPI_COMM_TYPE_HOST, OMPI_COMM_TYPE_CLUSTER};
    start();
    for (size_t type = 0; type < sizeof types / sizeof *types; type++) {
        MPI_Comm part;
        int members;
        MPI_Comm_split_type(WORLD, types[type], 0, MPI_INFO_NULL, &part);
        MPI_Comm_size(part, &members);
        MPI_Comm_free(&part);
        if (rank == 0) printf("%d ", members);
    }
    /* No two ranks are confined to one hardware thread, though the two groups number theirs alike. */
    MPI_Comm half, both, part;
    MPI_Comm_split(WORLD, rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, !(rank % 2), 0, &both);
    MPI_Comm_split_type(both, OMPI_COMM_TYPE_HWTHREAD, 0, MPI_INFO_NULL, &part);
    CHECK(part == MPI_COMM_NULL);
    MPI_Finalize();
}
