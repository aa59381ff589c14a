/* A driver fails in the midst of a transfer:  failure COUNT return|fatal */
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
    int *aliased = numbered(ON_DEVICE, size, rank, 1);
    break_rank(1);
    CHECK_CLASS(MPI_Alltoall(aliased, 1, MPI_INT, aliased, 1, MPI_INT, comm), MPI_ERR_OTHER);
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
    int sum = 7;
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN), *stand_in("failures") = 3;
    CHECK_CLASS(MPI_Reduce_local(array, &sum, 1, MPI_INT, MPI_SUM), MPI_ERR_OTHER);
    CHECK(sum == 7);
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

/* The target keeps what it had. */
static void short_operations_fail(int is_allocated) {
    int own = 7, *exposed = &own, former;
    MPI_Win win;
    if (is_allocated) MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, WORLD, &exposed, &win), *exposed = 7;
    else MPI_Win_create(exposed, sizeof(int), 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN), MPI_Barrier(WORLD);
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win), *stand_in("failures") = 4;
        CHECK_CLASS(MPI_Accumulate(array, 1, MPI_INT, 1, 0, 1, MPI_INT, MPI_REPLACE, win), MPI_ERR_OTHER);
        CHECK_CLASS(MPI_Fetch_and_op(array, &former, MPI_INT, 1, 0, MPI_PROD, win), MPI_ERR_OTHER);
        CHECK_CLASS(MPI_Compare_and_swap(array, &own, &former, MPI_INT, 1, 0, win), MPI_ERR_OTHER);
        CHECK_CLASS(MPI_Put(array, 1, MPI_INT, 1, 0, 1, MPI_INT, win), MPI_ERR_OTHER);
        CHECK(MPI_Win_unlock(1, win) == MPI_SUCCESS);
    }
    MPI_Barrier(WORLD), MPI_Win_fence(0, win), break_rank(0);
    if (rank == 0) CHECK_CLASS(MPI_Put(array, 1, MPI_INT, 1, 0, 1, MPI_INT, win), MPI_ERR_OTHER);
    CHECK(MPI_Win_fence(0, win) == MPI_SUCCESS && *exposed == 7);
    MPI_Win_free(&win);
}

/* The origin does not take zeros for the window's contents, and the target hears of its own device. */
static void window_is_unreadable(void) {
    int former;
    MPI_Win win;
    MPI_Win_create(array, sizeof(int), 1, MPI_INFO_NULL, WORLD, &win), MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_fence(0, win), *stand_in("failures") = rank == 1;
    int code = MPI_Win_fence(0, win);
    if (rank == 0) code |= MPI_Fetch_and_op(&(int){1}, &former, MPI_INT, 1, 0, MPI_SUM, win);
    code |= MPI_Win_fence(0, win);
    CHECK(class_of(code) == (rank < 2 ? MPI_ERR_OTHER : MPI_SUCCESS));
    MPI_Win_free(&win);
}

/* The next round is sound. */
static void partition_fails(void) {
    int *fresh = numbered(ON_DEVICE, count, rank, 1);
    MPI_Request request;
    if (rank == 0) MPI_Psend_init(fresh, 1, count, MPI_INT, 1, 0, comm, MPI_INFO_NULL, &request);
    if (rank == 1) MPI_Precv_init(fresh, 1, count, MPI_INT, 0, 0, comm, MPI_INFO_NULL, &request);
    break_rank(0);
    for (int round = 0; round < 2 && rank < 2; round++) {
        CHECK(MPI_Start(&request) == MPI_SUCCESS && (rank == 1 || MPI_Pready(0, request) == MPI_SUCCESS));
        CHECK_CLASS(MPI_Wait(&request, MPI_STATUS_IGNORE), round ? MPI_SUCCESS : MPI_ERR_OTHER);
    }
    if (rank < 2) CHECK(is_numbered(fresh, count, 0, 1) && MPI_Request_free(&request) == MPI_SUCCESS);
}

static void file_writes_fail(void) {
    MPI_File file;
    MPI_Datatype interleaved;
    MPI_Offset length;
    MPI_File_open(WORLD, "unwritten", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
    *stand_in("failures") = 1;
    CHECK_CLASS(MPI_File_write_at(file, 0, array, count, MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_OTHER);
    CHECK(MPI_File_get_size(file, &length) == MPI_SUCCESS && length == 0);
    MPI_Type_create_resized(MPI_INT, 0, size * sizeof(int), &interleaved), MPI_Type_commit(&interleaved);
    MPI_File_set_view(file, rank * sizeof(int), MPI_INT, interleaved, "native", MPI_INFO_NULL), break_rank(1);
    int code = MPI_File_write_all(file, array, count < 1000 ? count : 1000, MPI_INT, MPI_STATUS_IGNORE);
    CHECK(rank != 1 || class_of(code) == MPI_ERR_OTHER);
    MPI_File_close(&file);
}

int main(int argc, char **argv) {
    start();
    count = atoi(argv[1]), array = numbered(ON_DEVICE, count, rank, 1);
    MPI_Comm_dup(WORLD, &comm);
    if (strcmp(argv[2], "fatal")) MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    receiver_fails(1), receiver_fails(0);
    for (int round = 0; round < 4; round++) sender_fails(round % 2, round < 2 ? array : malloc(count * sizeof(int)));
    copies_fail(), relay_fails(), both_fail_once();
    short_operations_fail(0), short_operations_fail(1), window_is_unreadable(), partition_fails(), file_writes_fail();
    if (count > 10000) one_sided_calls_fail();
    collectives_fail(), array = numbered(ON_DEVICE, count, rank, 1);
    CHECK(MPI_Bcast(array, count, MPI_INT, 0, comm) == MPI_SUCCESS && is_numbered(array, count, 0, 1));
    return MPI_Finalize();
}
