/* The C half of fortran_sentinels.F90: a plug-in that starts and ends MPI, and the child that it spawns. */
#include <mpi.h>
#include <stdlib.h>

void begin(void) {
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
}

void end(void) { MPI_Finalize(); }

void duplicate_self(MPI_Fint *handle) {
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_SELF, &comm);
    *handle = MPI_Comm_c2f(comm);
}

#ifdef MPI_ABI_VERSION
void is_status_ignore_(void *one, void *many) {
    if (one == MPI_F_STATUS_IGNORE && many == MPI_F_STATUSES_IGNORE) return;
    if (one == MPI_F08_STATUS_IGNORE && many == MPI_F08_STATUSES_IGNORE) return;
    exit(20);
}
#endif

int main(int argc, char **argv) {
    MPI_Comm parent;
    if (argc != 1) return 21;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&parent);
    MPI_Comm_disconnect(&parent);
    return MPI_Finalize();
}
