/* Talks again in sessions after MPI_Finalize or, given an argument, leaves a message unreceived. */
#include <unistd.h>

#include "check.h"

int main(int argc, char **argv) {
    start();
    if (argc > 1) {
        if (rank == 0) usleep(200000), MPI_Send(&rank, 1, MPI_INT, size - 1, 0, WORLD);
        return MPI_Finalize();
    }
    MPI_Barrier(WORLD);
    MPI_Finalize();
    for (int round = 0; round < 2; round++) {
        MPI_Session session;
        MPI_Group group;
        MPI_Comm comm;
        int total;
        MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
        MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
        MPI_Comm_create_from_group(group, "again", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
        MPI_Allreduce(&rank, &total, 1, MPI_INT, MPI_SUM, comm);
        CHECK(total == size * (size - 1) / 2);
        MPI_Group_free(&group);
        MPI_Comm_free(&comm);
        MPI_Session_finalize(&session);
    }
    return 0;
}
