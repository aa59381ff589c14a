/* One-sided calls that Open MPI or MPICH lets pass. With the argument "strict", each must be refused instead.
 * With "messages", no operation is a load or a store. */
#include "any_window.h"

static int is_strict;
static long sent;

#define TOLERATED_AS(call, class) CHECK_CLASS(call, is_strict ? class : MPI_SUCCESS)
#define TOLERATED(call) TOLERATED_AS(call, MPI_ERR_RMA_SYNC)

/* Puts a new value to the next rank. All ranks count alike. */
static int put(void) {
    sent++;
    return MPI_Put(&sent, 1, MPI_LONG, next, cell(next, 0), 1, MPI_LONG, win);
}

/* A barrier is all that the last put needs in order to be seen, unless the call that completes it was refused. */
static void has_arrived(void) {
    MPI_Barrier(WORLD);
    MPI_Win_sync(win);
    CHECK(is_strict || cells[0] == sent);
    MPI_Barrier(WORLD);
}

static void without_an_epoch(void) {
    long seen = -1;
    TOLERATED(put());
    has_arrived();
    TOLERATED(MPI_Get(&seen, 1, MPI_LONG, next, cell(next, 0), 1, MPI_LONG, win));
    CHECK(seen == (is_strict ? -1 : sent));
    TOLERATED(MPI_Win_flush(next, win));
    TOLERATED(MPI_Win_flush_all(win));
    TOLERATED(MPI_Win_flush_local(next, win));
    TOLERATED(MPI_Win_flush_local_all(win));
    TOLERATED(MPI_Win_complete(win));
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    TOLERATED(put());
    has_arrived();
}

static void between_fences(void) {
    long seen;
    MPI_Win_fence(0, win);
    put();
    TOLERATED(MPI_Win_flush(next, win));
    has_arrived();

    put();
    MPI_Get(&seen, 1, MPI_LONG, next, cell(next, 0), 1, MPI_LONG, win);
    MPI_Win_fence(0, win);
    CHECK(seen == sent);

    /* Only some routes can tell that a lock cuts the epoch short. */
    if (!is_strict) put();
    CHECK(MPI_Win_lock(MPI_LOCK_SHARED, next, 0, win) == MPI_SUCCESS);
    MPI_Win_unlock(next, win);
    has_arrived();
    TOLERATED(put());
    has_arrived();
}

static void while_locked(void) {
    MPI_Win_lock_all(0, win);
    put();
    TOLERATED(MPI_Win_fence(0, win));
    CHECK(is_strict || cells[0] == sent);
    MPI_Barrier(WORLD);
    TOLERATED(MPI_Win_lock(MPI_LOCK_SHARED, next, 0, win));
    CHECK_CLASS(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, win), MPI_ERR_RMA_SYNC);
    put();
    for (int target = 0; target < size; target++) TOLERATED(MPI_Win_unlock(target, win));
    if (is_strict) MPI_Win_unlock_all(win);
    has_arrived();

    /* No lock is left over, or this would wait for ever. */
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, win);
    put();
    TOLERATED(MPI_Win_unlock_all(win));
    if (is_strict) MPI_Win_unlock(next, win);
    has_arrived();
}

static void between_groups(MPI_Group origins, MPI_Group targets) {
    MPI_Win_post(origins, 0, win), MPI_Win_start(targets, 0, win);
    TOLERATED(MPI_Win_fence(0, win));
    TOLERATED(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, win));
    put();
    if (!is_strict) MPI_Win_unlock(next, win);
    has_arrived();
    MPI_Win_complete(win), MPI_Win_wait(win);

    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, win);
    MPI_Win_post(origins, 0, win);
    TOLERATED(MPI_Win_start(targets, 0, win));
    if (is_strict) MPI_Win_unlock(next, win), MPI_Win_start(targets, 0, win);
    put();
    MPI_Win_complete(win), MPI_Win_wait(win);
    CHECK(cells[0] == sent);
    CHECK(is_strict || MPI_Win_unlock(next, win) == MPI_SUCCESS);
    MPI_Barrier(WORLD);
}

static void odd_arguments(void) {
    double zero = 0, half = 0.5, seen = -1;
    MPI_Win_lock_all(0, win);
    TOLERATED_AS(MPI_Compare_and_swap(&half, &zero, &seen, MPI_DOUBLE, next, cell(next, 1), win), MPI_ERR_TYPE);
    if (flavor == DYNAMIC) {
        TOLERATED_AS(MPI_Win_attach(win, cells, 8), MPI_ERR_RMA_ATTACH);
        if (!is_strict) MPI_Win_detach(win, cells);
        TOLERATED_AS(MPI_Win_detach(win, cells + 1), MPI_ERR_BASE);
    }
    MPI_Barrier(WORLD);
    put();
    CHECK(MPI_Win_unlock_all(win) == MPI_SUCCESS);
    has_arrived();
    CHECK(is_strict || (seen == 0 && !memcmp(&cells[1], &half, sizeof half)));
}

/* Freeing completes the operations, and releases a lock that others are waiting for. */
static void free_early(int way, MPI_Group origins, MPI_Group targets) {
    if (way == 0) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    if (way == 1) MPI_Win_lock_all(0, win), put();
    if (way >= 2) MPI_Win_post(origins, 0, win);
    if (way == 2) MPI_Win_start(targets, 0, win), put();
    TOLERATED(MPI_Win_free(&win));
    if (is_strict) {
        if (way == 0) MPI_Win_unlock(0, win);
        if (way == 1) MPI_Win_unlock_all(win);
        if (way == 3) MPI_Win_start(targets, 0, win);
        if (way >= 2) MPI_Win_complete(win), MPI_Win_wait(win);
        MPI_Win_free(&win);
    }
    if (flavor == CREATE || flavor == DYNAMIC) CHECK(cells[0] == (way == 1 || way == 2 ? sent : 0)), free(cells);
}

/* A shared window needs no unit, and a put may run on into the next rank's share. */
static void shared_array(int is_mapped) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    TOLERATED_AS(MPI_Win_allocate_shared(0, 0, MPI_INFO_NULL, WORLD, &cells, &win), MPI_ERR_DISP);
    if (!is_strict) MPI_Win_free(&win);
    if (!is_mapped) return;
    MPI_Win_allocate_shared(sizeof(long), sizeof(long), MPI_INFO_NULL, WORLD, &cells, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_fence(0, win);
    TOLERATED_AS(MPI_Put(&sent, 1, MPI_LONG, 0, next, 1, MPI_LONG, win), next ? MPI_ERR_RMA_RANGE : MPI_SUCCESS);
    has_arrived();
    MPI_Win_free(&win);
}

static void open_forgiving_window(void) {
    open_window();
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
}

int main(int argc, char **argv) {
    start();
    is_strict = argc > 1 && !strcmp(argv[1], "strict");
    for (flavor = 0; flavor < FLAVORS; flavor++) {
        open_forgiving_window();
        MPI_Group origins = only(previous), targets = only(next);
        without_an_epoch();
        between_fences();
        while_locked();
        between_groups(origins, targets);
        odd_arguments();
        close_window();
        for (int way = 0; way < 4; way++) open_forgiving_window(), free_early(way, origins, targets);
        MPI_Group_free(&origins), MPI_Group_free(&targets);
    }
    shared_array(argc == 1 || strcmp(argv[1], "messages"));

    /* A window may be left behind, with operations under way and a lock that the others wait for. */
    static long seen[CELLS];
    flavor = DYNAMIC;
    open_window();
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    MPI_Accumulate(&(long){1}, 1, MPI_LONG, 0, cell(0, 0), 1, MPI_LONG, MPI_SUM, win);
    MPI_Get(seen, CELLS, MPI_LONG, 0, cell(0, 0), CELLS, MPI_LONG, win);
    CHECK_CLASS(MPI_Finalize(), argc > 1 && !strcmp(argv[1], "strict") ? MPI_ERR_RMA_SYNC : MPI_SUCCESS);
    CHECK(seen[0] > 0 && (rank > 0 || cells[0] == size));
}
