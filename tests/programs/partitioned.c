/* Partitions arrive one by one, whatever their order and however the receiver divides the data. */
#include "check.h"

enum { SENT = 6, RECEIVED = 4 };

static void ring(int count) {
    int *out = malloc((count + 1) * sizeof *out), *in = malloc((count + 1) * sizeof *in), arrived;
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    MPI_Request requests[2], ordinary;
    MPI_Status statuses[2];
    MPI_Irecv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &ordinary);
    MPI_Psend_init(out, SENT, count / SENT, MPI_INT, next, 5, WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Precv_init(in, RECEIVED, count / RECEIVED, MPI_INT, previous, 5, WORLD, MPI_INFO_NULL, &requests[1]);
    CHECK_CLASS(MPI_Pready(0, requests[0]), MPI_ERR_REQUEST);
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < count; i++) out[i] = rank + round + i;
        MPI_Startall(2, requests);
        MPI_Pready_range(4, 5, requests[0]);
        CHECK_CLASS(MPI_Pready(5, requests[0]), MPI_ERR_ARG);
        CHECK_CLASS(MPI_Pready(SENT, requests[0]), MPI_ERR_ARG);
        for (int end = 0; end < 2; end++) {
            CHECK_CLASS(MPI_Cancel(&requests[end]), MPI_ERR_REQUEST);
            CHECK_CLASS(MPI_Request_free(&requests[end]), MPI_ERR_REQUEST);
        }
        if (count > 0) {
            do MPI_Parrived(requests[1], RECEIVED - 1, &arrived);
            while (!arrived);
            CHECK(in[count - 1] == previous + round + count - 1);
        }
        MPI_Parrived(requests[1], 2, &arrived);
        CHECK(!arrived);
        MPI_Barrier(WORLD);
        MPI_Pready_list(3, (int[]){3, 0, 2}, requests[0]);
        MPI_Pready(1, requests[0]);
        MPI_Waitall(2, requests, statuses);
        int received;
        MPI_Get_count(&statuses[1], MPI_INT, &received);
        CHECK(received == count && statuses[1].MPI_SOURCE == previous && statuses[1].MPI_TAG == 5);
        for (int i = 0; i < count; i++) CHECK(in[i] == previous + round + i);
    }
    MPI_Test(&ordinary, &arrived, MPI_STATUS_IGNORE);
    CHECK(!arrived);
    MPI_Cancel(&ordinary);
    MPI_Wait(&ordinary, MPI_STATUS_IGNORE);
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
    free(out), free(in);
}

/* A round under way is no message of the communicator whose request came before it. */
static void after_another_request(void) {
    int out = rank, in = -1;
    MPI_Comm other;
    MPI_Request earlier, requests[2];
    MPI_Comm_dup(WORLD, &other);
    MPI_Psend_init(&out, 1, 1, MPI_INT, rank, 6, WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Precv_init(&in, 1, 1, MPI_INT, rank, 6, WORLD, MPI_INFO_NULL, &requests[1]);
    MPI_Irecv(NULL, 0, MPI_INT, rank, 0, other, &earlier), MPI_Send(NULL, 0, MPI_INT, rank, 0, other);
    MPI_Wait(&earlier, MPI_STATUS_IGNORE);
    MPI_Startall(2, requests);
    MPI_Comm_disconnect(&other);
    MPI_Pready(0, requests[0]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(in == rank);
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
}

/* No two partitions join, so each is a message, and most of those must wait for room. */
static void backwards(void) {
    enum { MANY = 50000 };
    static int out[MANY], in[MANY];
    int previous = (rank + size - 1) % size;
    MPI_Request requests[2];
    for (int i = 0; i < MANY; i++) out[i] = i + rank;
    MPI_Psend_init(out, MANY, 1, MPI_INT, (rank + 1) % size, 7, WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Precv_init(in, 1, MANY, MPI_INT, previous, 7, WORLD, MPI_INFO_NULL, &requests[1]);
    MPI_Startall(2, requests);
    for (int i = MANY; i--;) CHECK(MPI_Pready(i, requests[0]) == MPI_SUCCESS);
    CHECK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE) == MPI_SUCCESS);
    for (int i = 0; i < MANY; i++) CHECK(in[i] == i + previous);
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
}

int main(void) {
    start();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    ring(0), ring(12), ring(1200000), after_another_request(), backwards();
    return MPI_Finalize();
}
