/* A profiling tool: it counts the calls of MPI_Sendrecv. */
#include <mpi.h>
#include <stdio.h>

static int calls;

int MPI_Sendrecv(const void *out, int sent, MPI_Datatype sent_type, int to, int sent_tag, void *in, int room,
                 MPI_Datatype type, int from, int tag, MPI_Comm comm, MPI_Status *status) {
    calls++;
    return PMPI_Sendrecv(out, sent, sent_type, to, sent_tag, in, room, type, from, tag, comm, status);
}

int MPI_Finalize(void) {
    printf("the tool saw %d calls\n", calls);
    return PMPI_Finalize();
}
