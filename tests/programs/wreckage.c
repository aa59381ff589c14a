/* Ranks share counters through a window or a file until one is killed, at a moment that argv[2] seeds and wherever it
 * then is: in a lock, a fence, an accumulate, a collective write. The rest free what they have, shrink and start over.
 * argv[1] is the kind of window, or "file". Needs three ranks or more, and --with-ft ulfm. */
#include "check.h"

#include <mpi-ext.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

enum { CELLS = 4096, WAYS = 4, ROUNDS_AFTERWARDS = 2 * WAYS };
#define KIND(name) (!strcmp(kind, name))
/* Gives up at the first error, which must be that of a death. Only a call on the communicator may find it revoked. */
#define TRY(call) TRY_ALLOWING(call, MPI_SUCCESS)
#define TRY_ALLOWING(call, other) \
    do { \
        int class = class_of(call); \
        CHECK(class == MPI_SUCCESS || class == MPIX_ERR_PROC_FAILED || class == other); \
        if (class != MPI_SUCCESS) return 0; \
    } while (0)
#define TRY_TO_OPEN(call) TRY_ALLOWING(call, MPIX_ERR_REVOKED)

static const char *kind, *path;
static MPI_Comm comm;
static MPI_Win win = MPI_WIN_NULL;
static MPI_File file = MPI_FILE_NULL;
static long own[CELLS], ones[CELLS], seen[CELLS], *cells;

static int open_window(void) {
    cells = own;
    if (KIND("create")) TRY_TO_OPEN(MPI_Win_create(own, sizeof own, sizeof *own, MPI_INFO_NULL, comm, &win));
    else TRY_TO_OPEN(MPI_Win_allocate(sizeof own, sizeof *own, MPI_INFO_NULL, comm, &cells, &win));
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    memset(cells, 0, sizeof own);
    TRY(MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
    return 1;
}

/* Every rank adds one to every cell of rank 0, or of the next rank, in one of the ways that there are. */
static int use_window(int way, long *expected) {
    int next = (rank + 1) % size, before = (rank + size - 1) % size;
    if (way == 0) {
        TRY(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win));
        TRY(MPI_Get(seen, CELLS, MPI_LONG, 0, 0, CELLS, MPI_LONG, win));
        TRY(MPI_Win_flush(0, win));
        for (int i = 0; i < CELLS; i++) seen[i]++;
        TRY(MPI_Put(seen, CELLS, MPI_LONG, 0, 0, CELLS, MPI_LONG, win));
        TRY(MPI_Win_unlock(0, win));
    } else if (way == 1) {
        TRY(MPI_Win_lock_all(0, win));
        for (int i = 0; i < 8; i++) TRY(MPI_Accumulate(ones, CELLS, MPI_LONG, 0, 0, CELLS, MPI_LONG, MPI_SUM, win));
        TRY(MPI_Win_unlock_all(win));
    } else if (way == 2) {
        TRY(MPI_Win_fence(0, win));
        TRY(MPI_Accumulate(ones, CELLS, MPI_LONG, next, 0, CELLS, MPI_LONG, MPI_SUM, win));
    } else {
        static MPI_Group all, origin, target;
        MPI_Comm_group(comm, &all);
        MPI_Group_incl(all, 1, &before, &origin);
        MPI_Group_incl(all, 1, &next, &target);
        TRY(MPI_Win_post(origin, 0, win));
        TRY(MPI_Win_start(target, 0, win));
        TRY(MPI_Accumulate(ones, CELLS, MPI_LONG, next, 0, CELLS, MPI_LONG, MPI_SUM, win));
        TRY(MPI_Win_complete(win));
        TRY(MPI_Win_wait(win));
    }
    *expected += way >= 2 ? 1 : rank > 0 ? 0 : way == 0 ? size : 8 * size;
    TRY(MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
    CHECK(cells[0] == *expected && cells[CELLS - 1] == *expected);
    TRY(MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
    return 1;
}

static int open_file(void) {
    TRY_TO_OPEN(MPI_File_open(comm, path, MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file));
    return 1;
}

static int use_file(int way, long *stamp) {
    MPI_Offset end;
    ++*stamp;
    for (int i = 0; i < CELLS; i++) own[i] = *stamp, seen[i] = 0;
    TRY(MPI_File_set_atomicity(file, way == 0));
    if (way < 2) {
        TRY(MPI_File_set_view(file, 0, MPI_LONG, MPI_LONG, "native", MPI_INFO_NULL));
        for (int i = 0; i < 8; i++) TRY(MPI_File_write_shared(file, own, CELLS / 8, MPI_LONG, MPI_STATUS_IGNORE));
        TRY(MPI_File_write_ordered(file, own, 1, MPI_LONG, MPI_STATUS_IGNORE));
        TRY(MPI_File_get_position_shared(file, &end));
        CHECK(end == (CELLS + 1L) * size);
    } else {
        MPI_Datatype comb;
        MPI_Request request;
        MPI_Type_vector(CELLS, 1, size, MPI_LONG, &comb);
        MPI_Type_commit(&comb);
        TRY(MPI_File_set_view(file, rank * sizeof *own, MPI_LONG, comb, "native", MPI_INFO_NULL));
        MPI_Type_free(&comb);
        if (way == 2) TRY(MPI_File_write_at_all(file, 0, own, CELLS, MPI_LONG, MPI_STATUS_IGNORE));
        if (way == 3) TRY(MPI_File_iwrite_at_all(file, 0, own, CELLS, MPI_LONG, &request));
        if (way == 3) TRY(MPI_Wait(&request, MPI_STATUS_IGNORE));
        TRY(MPI_File_read_at_all(file, 0, seen, CELLS, MPI_LONG, MPI_STATUS_IGNORE));
        CHECK(!memcmp(own, seen, sizeof own));
    }
    return 1;
}

static int release(void) {
    int class = MPI_SUCCESS;
    if (win != MPI_WIN_NULL) class = class_of(MPI_Win_free(&win));
    if (file != MPI_FILE_NULL) class = class_of(MPI_File_close(&file));
    CHECK(win == MPI_WIN_NULL && file == MPI_FILE_NULL && (class == MPI_SUCCESS || class == MPIX_ERR_PROC_FAILED));
    return class == MPI_SUCCESS;
}

static int work(int first_way, int ways, int rounds) {
    long state = 0;
    int is_well = KIND("file") ? open_file() : open_window();
    for (int round = 0; is_well && round < rounds; round++)
        is_well = (KIND("file") ? use_file : use_window)((first_way + round % ways) % WAYS, &state);
    return is_well;
}

static void die_after(double seconds) {
    struct sigevent death = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    struct itimerspec moment = {.it_value = {0, 1 + (long)(seconds * 1e9)}};
    timer_t timer;
    timer_create(CLOCK_MONOTONIC, &death, &timer);
    timer_settime(timer, 0, &moment, NULL);
}

/* Dies for certain with the lock that all others then want. */
static void die_with_the_lock(int is_victim) {
    CHECK(open_window());
    if (is_victim) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    int flag = 1;
    MPIX_Comm_agree(comm, &flag);
    if (is_victim) usleep(20000), raise(SIGKILL);
    CHECK_CLASS(MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win), MPIX_ERR_PROC_FAILED);
    CHECK_CLASS(MPI_Win_fence(0, win), MPIX_ERR_PROC_FAILED);
}

int main(int argc, char **argv) {
    start();
    CHECK(argc == 4);
    int seed = atoi(argv[2]), first_size = size;
    kind = argv[1], path = argv[3];
    for (int i = 0; i < CELLS; i++) ones[i] = 1;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);

    srand48(seed);
    int is_victim = lrand48() % size == rank;
    if (seed < 0) {
        die_with_the_lock(is_victim);
    } else {
        double lifetime = 0.03 * drand48();
        if (is_victim) die_after(lifetime);
        while (work(seed, 1, 1 + lrand48() % 32) && release()) {}
    }
    MPIX_Comm_revoke(comm);
    /* Half of the runs free the wreck only after they have shrunk. */
    if (seed / WAYS % 2) release();
    MPI_Comm old = comm;
    MPIX_Comm_shrink(old, &comm);
    release();
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    CHECK(size == first_size - 1 && MPI_Barrier(comm) == MPI_SUCCESS && work(0, WAYS, ROUNDS_AFTERWARDS) && release());
    MPI_Finalize();
    if (rank == 0) puts("survived");
}
