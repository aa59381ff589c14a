/* A driver fails in the midst of a transfer:  failure COUNT return|fatal|reduce */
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

static void root_fails(int sent) {
    int *fresh = numbered(ON_DEVICE, count, rank, 1);
    break_rank(0);
    int code = MPI_Bcast(fresh, rank == 0 ? sent : count, MPI_INT, 0, comm);
    CHECK(class_of(code) == MPI_ERR_OTHER || (rank > 0 && code == MPI_SUCCESS && is_numbered(fresh, sent, 0, 1)));
}

/* No rank takes what one could not read for its data. */
static void collectives_fail(void) {
    root_fails(count), root_fails(1);
    break_rank(1);
    CHECK_CLASS(MPI_Allreduce(MPI_IN_PLACE, array, count, MPI_INT, MPI_SUM, comm), MPI_ERR_OTHER);
    break_rank(1);
    CHECK_CLASS(MPI_Allgather(array, 1, MPI_INT, malloc(size * sizeof(int)), 1, MPI_INT, comm), MPI_ERR_OTHER);
}

/* A rank that could not store the data passes on no other. */
static void relay_fails(void) {
    int *fresh = numbered(ON_DEVICE, count, rank, 1), is_done = 0, code = MPI_SUCCESS;
    MPI_Request request;
    break_rank(2);
    code |= MPI_Ibcast(fresh, count, MPI_INT, 0, comm, &request);
    while (request != MPI_REQUEST_NULL) code |= MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
    CHECK(code != MPI_SUCCESS || (rank != 2 && is_numbered(fresh, count, 0, 1)));
}

/* Nothing is sent. */
static void copies_fail(void) {
    *stand_in("failures") = 2;
    CHECK_CLASS(MPI_Pack(array, 1, MPI_INT, &(int){0}, sizeof(int), &(int){0}, comm), MPI_ERR_OTHER);
    CHECK_CLASS(MPI_Sendrecv_replace(array, 1, MPI_INT, rank, 0, rank, 0, comm, MPI_STATUS_IGNORE), MPI_ERR_OTHER);
}

static void both_fail_once(void) {
    int *in = numbered(ON_DEVICE, count, 0, 0);
    *stand_in("failures") = rank < 2, MPI_Barrier(WORLD);
    for (int round = 0; round < 2 && rank < 2; round++)
        CHECK(!MPI_Sendrecv(array, count, MPI_INT, !rank, 0, in, count, MPI_INT, !rank, 0, comm, MPI_STATUS_IGNORE) == round);
}

static void one_sided_calls_fail(void) {
    int *exposed = numbered(ON_DEVICE, count, 0, 0), *former = malloc(count * sizeof(int));
    MPI_Win win;
    MPI_Win_create(exposed, count * sizeof(int), 1, MPI_INFO_NULL, WORLD, &win), MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    break_rank(0);
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
        int code = MPI_Get_accumulate(array, count, MPI_INT, former, count, MPI_INT, 1, 0, count, MPI_INT, MPI_SUM, win);
        CHECK(code | MPI_Win_unlock(1, win));
    }
    MPI_Barrier(WORLD), MPI_Win_fence(0, win), break_rank(1);
    if (rank == 0) MPI_Put(array, count, MPI_INT, 1, 0, count, MPI_INT, win);
    CHECK(!MPI_Win_fence(0, win) == (rank != 1));
    MPI_Win_free(&win);
}

int main(int argc, char **argv) {
    start();
    count = atoi(argv[1]), array = numbered(ON_DEVICE, count, rank, 1);
    MPI_Comm_dup(WORLD, &comm);
    if (strcmp(argv[2], "fatal")) MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    if (!strcmp(argv[2], "reduce")) break_rank(0), MPI_Reduce_local(array, &(int){0}, 1, MPI_INT, MPI_SUM);
    receiver_fails(1), receiver_fails(0);
    for (int round = 0; round < 4; round++) sender_fails(round % 2, round < 2 ? array : malloc(count * sizeof(int)));
    copies_fail(), relay_fails(), both_fail_once();
    if (count > 10000) one_sided_calls_fail();
    collectives_fail(), array = numbered(ON_DEVICE, count, rank, 1);
    CHECK(MPI_Bcast(array, count, MPI_INT, 0, comm) == MPI_SUCCESS && is_numbered(array, count, 0, 1));
    return MPI_Finalize();
}
