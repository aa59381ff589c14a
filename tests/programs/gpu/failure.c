/* A driver fails in the midst of rank 1's receive:  failure COUNT return|fatal */
#include "numbers.h"

int main(int argc, char **argv) {
    start();
    int count = atoi(argv[1]), *array = numbered(ON_DEVICE, count, rank, 1);
    MPI_Comm comm;
    MPI_Request request;
    MPI_Comm_dup(WORLD, &comm);
    if (!strcmp(argv[2], "return")) MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    for (int round = 0; round < 3; round++) {
        if (rank == 1 && round == 1) MPI_Irecv(array, count, MPI_INT, 0, 0, comm, &request);
        *stand_in("failures") = rank == 1 && round < 2;
        MPI_Barrier(WORLD);
        if (rank == 0) MPI_Send(array, count, MPI_INT, 1, 0, comm);
        if (rank != 1) continue;
        int code = round == 1 ? MPI_Wait(&request, MPI_STATUS_IGNORE) : MPI_Recv(array, count, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
        CHECK(round < 2 ? class_of(code) == MPI_ERR_OTHER : code == MPI_SUCCESS && is_numbered(array, count, 0, 1));
    }
    return MPI_Finalize();
}
