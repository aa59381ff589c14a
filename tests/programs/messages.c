/* Point-to-point: every send mode and way to complete, at sizes on both sides of each protocol switch. */
#include "check.h"

static const int SIZES[] = {0, 1, 8, 9, 40, 41, 1024, 1025, 4096, 4097, 70001, 262144, 262145, 1500001};
enum { LONGEST = 1500001, SIZE_COUNT = sizeof SIZES / sizeof *SIZES };
static unsigned char out[2 * LONGEST], in[2 * LONGEST + 1];
static int next, previous;

static unsigned char byte(int owner, int salt, long i) { return owner * 31 + salt * 7 + i % 251; }

static void prepare(int salt, int len) {
    for (long i = 0; i < len; i++) out[i] = byte(rank, salt, i);
    memset(in, 0xee, len + 1);
}

static void check_arrival(const MPI_Status *status, int salt, int len) {
    int count;
    MPI_Get_count(status, MPI_BYTE, &count);
    CHECK(status->MPI_SOURCE == previous && status->MPI_TAG == salt && count == len && in[len] == 0xee);
    for (long i = 0; i < len; i++) CHECK(in[i] == byte(previous, salt, i));
}

typedef int Isend(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

/* Around a ring, with the receive posted early, posted late, and made from a matched probe. */
static void modes(int len) {
    Isend *starts[] = {MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init};
    for (int mode = 0; mode < 6; mode++)
        for (int way = 0; way < 3; way++) {
            int tag = 3 * mode + way;
            MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
            MPI_Status status;
            MPI_Message message;
            prepare(tag, len);
            if (way == 0) MPI_Irecv(in, len + 1, MPI_BYTE, MPI_ANY_SOURCE, tag, WORLD, &requests[0]);
            starts[mode](out, len, MPI_BYTE, next, tag, WORLD, &requests[1]);
            if (mode >= 3) MPI_Start(&requests[1]);
            if (way == 0) MPI_Wait(&requests[0], &status);
            if (way == 1) {
                MPI_Probe(previous, MPI_ANY_TAG, WORLD, &status);
                MPI_Recv(in, len, MPI_BYTE, previous, status.MPI_TAG, WORLD, &status);
            }
            if (way == 2) {
                MPI_Mprobe(previous, tag, WORLD, &message, &status);
                MPI_Mrecv(in, len, MPI_BYTE, &message, &status);
                CHECK(message == MPI_MESSAGE_NULL);
            }
            check_arrival(&status, tag, len);
            for (int done = 0; !done;) MPI_Testall(2, requests, &done, MPI_STATUSES_IGNORE);
            CHECK((requests[1] == MPI_REQUEST_NULL) == (mode < 3));
            if (mode >= 3) MPI_Request_free(&requests[1]);
            MPI_Barrier(WORLD);
        }
}

static void strided_and_truncated(int len) {
    MPI_Datatype alternate;
    MPI_Status status;
    MPI_Type_vector(len, 1, 2, MPI_BYTE, &alternate);
    MPI_Type_commit(&alternate);
    prepare(1, 2 * len);
    MPI_Sendrecv(out, len, MPI_BYTE, next, 1, in, 1, alternate, previous, 1, WORLD, &status);
    for (long i = 0; i < len; i++) CHECK(in[2 * i] == byte(previous, 1, i) && in[2 * i + 1] == 0xee);
    MPI_Sendrecv(out, 1, alternate, next, 1, in, len, MPI_BYTE, previous, 1, WORLD, &status);
    for (long i = 0; i < len; i++) CHECK(in[i] == byte(previous, 1, 2 * i));
    MPI_Type_free(&alternate);

    prepare(2, len + 1);
    CHECK_CLASS(MPI_Sendrecv(out, len + 1, MPI_BYTE, next, 2, in, len / 2, MPI_BYTE, previous, 2, WORLD, &status), MPI_ERR_TRUNCATE);
    check_arrival(&status, 2, len / 2);
}

/* Far more than a ring holds, met in reverse order. */
static void deep_queues(void) {
    enum { DEPTH = 3000 };
    static int sent[DEPTH], got[DEPTH], indices[DEPTH];
    static MPI_Request requests[DEPTH];
    for (int i = 0; i < DEPTH; i++) sent[i] = i, MPI_Isend(&sent[i], 1, MPI_INT, next, i / 2, WORLD, &requests[i]);
    for (int i = DEPTH; i--;) {
        MPI_Recv(&got[i], 1, MPI_INT, i % 3 ? previous : MPI_ANY_SOURCE, i / 2, WORLD, MPI_STATUS_IGNORE);
        CHECK(got[i] == (i ^ 1));
    }
    int finished = 0;
    for (int count = 0; count != MPI_UNDEFINED; MPI_Waitsome(DEPTH, requests, &count, indices, MPI_STATUSES_IGNORE)) finished += count;
    CHECK(finished == DEPTH);
    MPI_Barrier(WORLD);
}

static void cancellation(void) {
    MPI_Request request;
    int found;
    MPI_Irecv(in, 1, MPI_BYTE, previous, 5, WORLD, &request);
    CHECK(was_cancelled(&request));
    MPI_Barrier(WORLD);
    MPI_Issend(out, 1, MPI_BYTE, next, 5, WORLD, &request);
    CHECK(was_cancelled(&request));
    MPI_Status status;
    MPI_Issend(out, 1, MPI_BYTE, rank, 6, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Request_get_status(request, &found, &status);
    CHECK(found && was_cancelled(&request));
    MPI_Barrier(WORLD);
    MPI_Iprobe(previous, 5, WORLD, &found, MPI_STATUS_IGNORE);
    CHECK(!found);
}

static int calls;
static int query(void *state, MPI_Status *status) { return calls += 1, MPI_Status_set_elements(status, MPI_INT, 7); }
static int release(void *state) { return calls += 10, MPI_SUCCESS; }
static int cancel(void *state, int complete) { return calls += 100, MPI_SUCCESS; }

static void generalized_and_null(void) {
    MPI_Request requests[2] = {MPI_REQUEST_NULL};
    MPI_Status status;
    int flag, index, count;
    MPI_Grequest_start(query, release, cancel, NULL, &requests[1]);
    MPI_Testany(2, requests, &index, &flag, &status);
    CHECK(!flag && index == MPI_UNDEFINED);
    MPI_Cancel(&requests[1]);
    MPI_Grequest_complete(requests[1]);
    MPI_Waitany(2, requests, &index, &status);
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK(index == 1 && count == 7 && calls == 111);
    status.MPI_ERROR = MPI_ERR_OTHER;
    MPI_Waitany(2, requests, &index, &status);
    CHECK(status.MPI_ERROR == MPI_SUCCESS);
    CHECK(index == MPI_UNDEFINED && status.MPI_SOURCE == MPI_ANY_SOURCE && status.MPI_TAG == MPI_ANY_TAG);
    MPI_Sendrecv_replace(in, 4, MPI_INT, MPI_PROC_NULL, 0, MPI_PROC_NULL, 0, WORLD, &status);
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK(status.MPI_SOURCE == MPI_PROC_NULL && status.MPI_TAG == MPI_ANY_TAG && count == 0);
}

static void bad_arguments(void) {
    MPI_Request requests[2], stale;
    MPI_Status statuses[2];
    CHECK_CLASS(MPI_Send(out, 1, MPI_BYTE, size, 0, WORLD), MPI_ERR_RANK);
    CHECK_CLASS(MPI_Send(out, 1, MPI_BYTE, MPI_ANY_SOURCE, 0, WORLD), MPI_ERR_RANK);
    CHECK_CLASS(MPI_Send(out, 1, MPI_BYTE, 0, MPI_ANY_TAG, WORLD), MPI_ERR_TAG);
    CHECK_CLASS(MPI_Send(out, -1, MPI_BYTE, 0, 0, WORLD), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Send(NULL, 1, MPI_BYTE, 0, 0, WORLD), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Bsend(out, 5000, MPI_BYTE, 0, 0, WORLD), MPI_ERR_BUFFER);
    MPI_Isend(out, 2, MPI_BYTE, next, 9, WORLD, &requests[0]);
    MPI_Irecv(in, 1, MPI_BYTE, previous, 9, WORLD, &requests[1]);
    stale = requests[1];
    CHECK_CLASS(MPI_Waitall(2, requests, statuses), MPI_ERR_IN_STATUS);
    CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS && class_of(statuses[1].MPI_ERROR) == MPI_ERR_TRUNCATE);
    CHECK_CLASS(MPI_Wait(&stale, MPI_STATUS_IGNORE), MPI_ERR_REQUEST);
}

int main(void) {
    start();
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    int room = 2 * (LONGEST + MPI_BSEND_OVERHEAD);
    void *attached = malloc(room), *detached;
    MPI_Buffer_attach(attached, room);
    for (int i = 0; i < SIZE_COUNT; i++) modes(SIZES[i]), strided_and_truncated(SIZES[i]);
    MPI_Buffer_detach(&detached, &room);
    CHECK(detached == attached);
    deep_queues();
    cancellation();
    generalized_and_null();
    bad_arguments();
    return MPI_Finalize();
}
