/* Point-to-point calls as programs get away with making them on other MPIs. With the argument "strict", they are refused. */
#include "check.h"

enum { LONG = 1 << 20 };

static int strict, next, previous;

static void error_fields_are_written(void) {
    MPI_Request requests[3];
    MPI_Status statuses[3];
    int in, indices[3], count, done = 0;
    for (int call = 0; call < 3; call++) {
        memset(statuses, 0x11, sizeof statuses);
        MPI_Irecv(&in, 1, MPI_INT, previous, 0, WORLD, requests);
        MPI_Isend(&rank, 1, MPI_INT, next, 0, WORLD, requests + 1);
        requests[2] = MPI_REQUEST_NULL;
        count = 3;
        if (call == 0) MPI_Waitall(3, requests, statuses);
        while (call == 1 && !done) MPI_Testall(3, requests, &done, statuses);
        if (call == 2) MPI_Waitsome(3, requests, &count, indices, statuses);
        while (count--) CHECK(statuses[count].MPI_ERROR == MPI_SUCCESS);
        MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
    }
}

static void a_persistent_send_is_started_with_no_wait(void) {
    MPI_Request send;
    int in;
    MPI_Ssend_init(&rank, 1, MPI_INT, next, 1, WORLD, &send);
    MPI_Start(&send);
    CHECK_CLASS(MPI_Start(&send), strict ? MPI_ERR_REQUEST : MPI_SUCCESS);
    for (int round = strict; round < 2; round++) {
        MPI_Recv(&in, 1, MPI_INT, previous, 1, WORLD, MPI_STATUS_IGNORE);
        CHECK(in == previous);
    }
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    MPI_Request_free(&send);
}

static void a_short_buffered_send_needs_no_buffer(void) {
    static char data[LONG];
    CHECK_CLASS(MPI_Bsend(data, LONG, MPI_CHAR, next, 2, WORLD), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Bsend("word", 5, MPI_CHAR, next, 2, WORLD), strict ? MPI_ERR_BUFFER : MPI_SUCCESS);
    if (strict) return;
    MPI_Recv(data, 5, MPI_CHAR, previous, 2, WORLD, MPI_STATUS_IGNORE);
    CHECK(!strcmp(data, "word"));
}

/* What has a receive must still arrive, though nobody waits for it. */
static void finalize_with_leftovers(void) {
    static char out[LONG], in[LONG], room[2 * LONG];
    MPI_Request request;
    memset(out, 'a' + rank, LONG);
    MPI_Buffer_attach(room, sizeof room);
    MPI_Bsend(out, LONG, MPI_CHAR, next, 3, WORLD);
    MPI_Send(out, 3, MPI_CHAR, next, 4, WORLD);
    MPI_Issend(out, 1, MPI_CHAR, rank, 5, WORLD, &request);
    MPI_Isend(out, LONG, MPI_CHAR, next, 6, WORLD, &request);
    MPI_Request_free(&request);
    MPI_Irecv(&strict, 1, MPI_INT, MPI_ANY_SOURCE, 7, WORLD, &request);
    if (rank == 0 && !strict) MPI_Ibcast(out, LONG, MPI_CHAR, 0, WORLD, &request);
    MPI_Isend(out, LONG, MPI_CHAR, next, 8, WORLD, &request);
    MPI_Request_free(&request);
    MPI_Irecv(in, LONG, MPI_CHAR, previous, 8, WORLD, &request);
    MPI_Request_free(&request);
    CHECK_CLASS(MPI_Finalize(), MPI_SUCCESS);
    CHECK(in[0] == 'a' + previous && in[LONG - 1] == 'a' + previous);
}

int main(int argc, char **argv) {
    start();
    strict = argc > 1 && !strcmp(argv[1], "strict");
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    error_fields_are_written();
    a_persistent_send_is_started_with_no_wait();
    a_short_buffered_send_needs_no_buffer();
    finalize_with_leftovers();
}
