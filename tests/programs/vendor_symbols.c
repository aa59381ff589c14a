/* Refers to what a vendor's mpi.h has as macros or as symbols of its own, so that its library must have the same. */
#include <mpi.h>

void *vendor_symbols(MPI_Fint comm) {
    static void *all[16];
    void *taken[] = {
        MPI_COMM_DUP_FN, MPI_COMM_NULL_COPY_FN, MPI_TYPE_DUP_FN, MPI_WIN_NULL_DELETE_FN, MPI_DUP_FN, MPI_UNWEIGHTED,
        MPI_WEIGHTS_EMPTY, MPI_T_PVAR_ALL_HANDLES, MPI_F_STATUS_IGNORE, MPI_File_f2c(MPI_Comm_c2f(MPI_Comm_f2c(comm))),
    };
    for (unsigned i = 0; i < sizeof taken / sizeof *taken; i++) all[i] = taken[i];
    return all;
}
