/* A driver fails in the midst of a transfer:  failure COUNT return|fatal|pack */
#include "numbers.h"

static int count, *array;
static MPI_Comm comm;

/* The next wait for a copy fails on that rank. */
static void break_rank(int victim) { *stand_in("failures") = rank == victim, MPI_Barrier(WORLD); }

static void receiver_fails(int is_blocking) {
    MPI_Request request;
    if (rank == 1 && !is_blocking) MPI_Irecv(array, count, MPI_INT, 0, 0, comm, &request);
    break_rank(1);
    if (rank == 0) CHECK(MPI_Send(array, count, MPI_INT, 1, 0, comm) == MPI_SUCCESS);
    if (rank != 1) return;
    CHECK_CLASS(is_blocking ? MPI_Recv(array, count, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE) : MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_OTHER);
}

/* The receiver is told too, whether or not its receive was there first. */
static void sender_fails(int is_expected, int *into) {
    MPI_Request request;
    if (rank == 1 && is_expected) MPI_Irecv(into, count, MPI_INT, 0, 0, comm, &request);
    break_rank(0);
    if (rank == 0) CHECK_CLASS(MPI_Send(array, count, MPI_INT, 1, 0, comm), MPI_ERR_OTHER);
    if (rank == 1 && !is_expected) MPI_Probe(0, 0, comm, MPI_STATUS_IGNORE), MPI_Irecv(into, count, MPI_INT, 0, 0, comm, &request);
    if (rank == 1) CHECK_CLASS(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_OTHER);
}

/* No rank takes what one could not read for its data. */
static void collectives_fail(void) {
    break_rank(0);
    CHECK_CLASS(MPI_Bcast(array, count, MPI_INT, 0, comm), MPI_ERR_OTHER);
    break_rank(1);
    CHECK_CLASS(MPI_Allreduce(MPI_IN_PLACE, array, count, MPI_INT, MPI_SUM, comm), MPI_ERR_OTHER);
}

int main(int argc, char **argv) {
    start();
    count = atoi(argv[1]), array = numbered(ON_DEVICE, count, rank, 1);
    MPI_Comm_dup(WORLD, &comm);
    if (strcmp(argv[2], "fatal")) MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    if (!strcmp(argv[2], "pack")) break_rank(0), MPI_Pack(array, 1, MPI_INT, &(int){0}, sizeof(int), &(int){0}, comm);
    receiver_fails(1), receiver_fails(0);
    for (int round = 0; round < 4; round++) sender_fails(round % 2, round < 2 ? array : malloc(count * sizeof(int)));
    collectives_fail(), array = numbered(ON_DEVICE, count, rank, 1);
    CHECK(MPI_Bcast(array, count, MPI_INT, 0, comm) == MPI_SUCCESS && is_numbered(array, count, 0, 1));
    return MPI_Finalize();
}
