/* So many requests at once that any cost which grows with their square would never end. */
#include "check.h"
#include <mpi-ext.h>

static int count, other, *in, *out;
static MPI_Request *requests;

static void check_arrivals(void) {
    MPI_Waitall(2 * count, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < count; i++) CHECK(in[i] == i), in[i] = -1;
}

static void unexpected_synchronous_sends(void) {
    for (int i = 0; i < count; i++) MPI_Issend(out + i, 1, MPI_INT, other, i, WORLD, requests + i);
    MPI_Barrier(WORLD);
    for (int i = count; i--;) MPI_Irecv(in + i, 1, MPI_INT, other, i, WORLD, requests + count + i);
    check_arrivals();
}

/* Newest first, once while the sends wait for room, and once when all have arrived. */
static void cancellations(void) {
    for (int has_arrived = 0; has_arrived < 2; has_arrived++) {
        MPI_Status status;
        int flag;
        for (int i = 0; i < count; i++) {
            MPI_Issend(out + i, 1, MPI_INT, other, 0, WORLD, requests + i);
            MPI_Irecv(in + i, 1, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, requests + count + i);
        }
        if (has_arrived) MPI_Barrier(WORLD);
        for (int i = 2 * count; i--;) MPI_Cancel(requests + i);
        for (int i = 0; i < 2 * count; i++) {
            MPI_Wait(requests + i, &status);
            MPI_Test_cancelled(&status, &flag);
            CHECK(flag);
        }
        MPI_Barrier(WORLD);
    }
}

static void buffered_sends_and_flushes(void) {
    void *buffer;
    int len;
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    for (int i = 0; i < count; i++) {
        MPI_Bsend(out + i, 1, MPI_INT, other, 0, WORLD);
        MPI_Buffer_iflush(requests + i);
    }
    for (int i = 0; i < count; i++) MPI_Irecv(in + i, 1, MPI_INT, other, 0, WORLD, requests + count + i);
    check_arrivals();
    MPI_Buffer_detach(&buffer, &len);
}

static void nonblocking_collectives(void) {
    for (int i = 0; i < count; i++) {
        MPI_Iallreduce(out + i, in + i, 1, MPI_INT, MPI_MAX, WORLD, requests + i);
        requests[count + i] = MPI_REQUEST_NULL;
    }
    check_arrivals();
}

static void partitioned_transfers(void) {
    for (int i = 0; i < count; i++) {
        MPI_Psend_init(out + i, 1, 1, MPI_INT, other, 0, WORLD, MPI_INFO_NULL, requests + i);
        MPI_Precv_init(in + i, 1, 1, MPI_INT, other, 0, WORLD, MPI_INFO_NULL, requests + count + i);
    }
    MPI_Startall(2 * count, requests);
    for (int i = count; i--;) MPI_Pready(0, requests[i]);
    check_arrivals();
    for (int i = 0; i < 2 * count; i++) MPI_Request_free(requests + i);
}

/* Fails many requests, and then exchanges many messages one by one beside as many that are pending. */
static void revocation(void) {
    MPI_Comm doomed;
    int word;
    MPI_Comm_dup(WORLD, &doomed);
    MPI_Comm_set_errhandler(doomed, MPI_ERRORS_RETURN);
    for (int i = 0; i < count; i++) {
        MPI_Irecv(in + i, 1, MPI_INT, other, 1, WORLD, requests + count + i);
        if (i % 2) MPI_Irecv(&word, 0, MPI_INT, other, 1, doomed, requests + i);
        else MPI_Issend(out + i, 1, MPI_INT, other, 0, doomed, requests + i);
    }
    MPI_Barrier(WORLD);
    if (rank == 0) MPIX_Comm_revoke(doomed);
    for (int i = 0; i < count; i++) CHECK_CLASS(MPI_Wait(requests + i, MPI_STATUS_IGNORE), MPIX_ERR_REVOKED);
    for (int i = 0; i < count / 20; i++)
        MPI_Sendrecv(&i, 1, MPI_INT, other, 2, &word, 1, MPI_INT, other, 2, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < count; i++) MPI_Send(out + i, 1, MPI_INT, other, 1, WORLD);
    check_arrivals();
    MPI_Comm_free(&doomed);
}

int main(int argc, char **argv) {
    void (*const cases[])(void) = {unexpected_synchronous_sends, cancellations, buffered_sends_and_flushes,
                                   nonblocking_collectives,      partitioned_transfers, revocation};
    start();
    CHECK(argc == 2 && size == 2);
    count = atoi(argv[1]), other = 1 - rank;
    in = malloc(count * sizeof *in), out = malloc(count * sizeof *out), requests = malloc(2 * count * sizeof *requests);
    for (int i = 0; i < count; i++) out[i] = i, in[i] = -1;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        double began = MPI_Wtime();
        cases[i]();
        if (rank == 0) printf("case %zu: %.2f s\n", i, MPI_Wtime() - began);
    }
    for (int i = 0; i < count; i++) MPI_Issend(out + i, 1, MPI_INT, other, 0, WORLD, requests + i);
    return MPI_Finalize();
}
