/* A loop of calls on a window or a file advances the rank's other communication. The first argument is a file's
 * name, and a second asks for MPI_THREAD_MULTIPLE. */
#include "check.h"

static MPI_Win win;
static MPI_File file;
static int was_combined;

static void combine(void *in, void *inout, int *count, MPI_Datatype *type) {
    (void)count, (void)type;
    *(int *)inout += *(int *)in;
    was_combined = 1;
}

enum Call { LOCK, FENCE, TEST, SYNC, FLUSH, FLUSH_ALL, FLUSH_LOCAL, FLUSH_LOCAL_ALL, RGET, SIZE, POSITION, READ, IREAD, CALLS };

static void make(enum Call call) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Offset offset;
    int value;
    if (call == LOCK) MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win), MPI_Win_unlock(0, win);
    if (call == FENCE) MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    if (call == TEST) MPI_Win_post(MPI_GROUP_EMPTY, 0, win), MPI_Win_test(win, &value);
    if (call == SYNC) MPI_Win_sync(win);
    if (call == FLUSH) MPI_Win_flush(0, win);
    if (call == FLUSH_ALL) MPI_Win_flush_all(win);
    if (call == FLUSH_LOCAL) MPI_Win_flush_local(0, win);
    if (call == FLUSH_LOCAL_ALL) MPI_Win_flush_local_all(win);
    if (call == RGET) MPI_Rget(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, win, &request);
    if (call == SIZE) MPI_File_get_size(file, &offset);
    if (call == POSITION) MPI_File_get_position_shared(file, &offset);
    if (call == READ) MPI_File_read_at(file, 0, &value, 1, MPI_INT, MPI_STATUS_IGNORE);
    if (call == IREAD) MPI_File_iread_at(file, 0, &value, 1, MPI_INT, &request);
    if (request != MPI_REQUEST_NULL) MPI_Wait(&request, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    int provided, *base;
    MPI_Op op;
    MPI_Init_thread(NULL, NULL, argc > 2 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
    CHECK(size == 2);
    MPI_Op_create(combine, 1, &op);
    MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_SELF, &base, &win);
    CHECK(MPI_File_open(WORLD, argv[1], MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file) == MPI_SUCCESS);
    for (enum Call call = 0; call < CALLS; call++) {
        /* The progress thread runs no code of the user's, so only rank 0's loop can finish this reduction. */
        int one = 1, sum = 0;
        MPI_Request request;
        was_combined = 0;
        if (call == SYNC) MPI_Win_lock_all(0, win);
        if (rank == 1) MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Ireduce(&one, &sum, 1, MPI_INT, op, 0, WORLD, &request);
        if (rank == 0) MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD);
        while (rank == 0 && !was_combined) make(call);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(rank == 1 || sum == 2);
    }
    MPI_Win_unlock_all(win);
    MPI_File_close(&file), MPI_Win_free(&win), MPI_Op_free(&op);
    return MPI_Finalize();
}
