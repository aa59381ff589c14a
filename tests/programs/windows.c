/* Every one-sided operation, on every flavour of window, under every kind of synchronisation. */
#include "any_window.h"

enum Sync { FENCE, GROUPS, LOCK, LOCK_ALL, SYNCS };

static long out[CELLS], in[CELLS];

/* Opens an epoch on the next rank. */
static void begin(enum Sync sync) {
    if (sync == FENCE) MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    if (sync == GROUPS) {
        MPI_Group origins = only(previous), targets = only(next);
        MPI_Win_post(origins, 0, win), MPI_Win_start(targets, 0, win);
        MPI_Group_free(&origins), MPI_Group_free(&targets);
    }
    if (sync >= LOCK) MPI_Barrier(WORLD);
    if (sync == LOCK) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, win);
    if (sync == LOCK_ALL) MPI_Win_lock_all(0, win);
}

static int end(enum Sync sync) {
    if (sync == FENCE) return MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    int code = sync == GROUPS ? MPI_Win_complete(win) : sync == LOCK ? MPI_Win_unlock(next, win) : MPI_Win_unlock_all(win);
    sync == GROUPS ? MPI_Win_wait(win) : MPI_Barrier(WORLD);
    return code;
}

/* Works on `count` of the next rank's cells, `stride` apart. */
static void transfers(enum Sync sync, int count, int stride) {
    MPI_Datatype spread;
    MPI_Type_vector(count, 1, stride, MPI_LONG, &spread);
    MPI_Type_commit(&spread);
    for (int i = 0; i <= count * stride; i++) cells[i] = -1, out[i] = rank + i;
    MPI_Aint first = cell(next, 0);

    begin(sync);
    MPI_Put(out, count, MPI_LONG, next, first, 1, spread, win);
    MPI_Put(out, count, MPI_LONG, MPI_PROC_NULL, 0, 1, spread, win);
    end(sync);
    for (int i = 0; i <= count * stride; i++) CHECK(cells[i] == (i % stride || i == count * stride ? -1 : previous + i / stride));

    /* Accumulates take effect in the order given, whichever way each travels. */
    begin(sync);
    MPI_Accumulate(out, count, MPI_LONG, next, first, 1, spread, MPI_SUM, win);
    MPI_Accumulate(out, 1, MPI_LONG, next, first, 1, MPI_LONG, MPI_REPLACE, win);
    MPI_Get_accumulate(out, count, MPI_LONG, in, count, MPI_LONG, next, first, 1, spread, MPI_SUM, win);
    end(sync);
    for (int i = 0; i < count; i++) CHECK(in[i] == (i ? 2 : 1) * (rank + i));

    begin(sync);
    MPI_Get(in, 1, spread, next, first, 1, spread, win);
    MPI_Type_free(&spread);
    end(sync);
    for (int i = 0; i < count; i++) CHECK(in[i * stride] == (i ? 3 : 2) * (rank + i));
}

/* What one rank put before a fence, a third reads right after it. */
static void relay(void) {
    MPI_Win_fence(0, win);
    for (long round = 1; round <= 30; round++) {
        long seen, sent = round * size + rank;
        MPI_Put(&sent, 1, MPI_LONG, next, cell(next, round % 2), 1, MPI_LONG, win);
        MPI_Get(&seen, 1, MPI_LONG, previous, cell(previous, 1 - round % 2), 1, MPI_LONG, win);
        MPI_Win_fence(0, win);
        CHECK(round == 1 || seen == (round - 1) * size + (previous + size - 1) % size);
    }
}

/* All ranks count on rank 0 in three ways at once, and no update is lost. */
static void contention(void) {
    enum { ROUNDS = 40 };
    long one = 1, seen, wanted, before;
    MPI_Request request;
    cells[0] = cells[1] = 0;
    MPI_Barrier(WORLD);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
        MPI_Fetch_and_op(&one, &seen, MPI_LONG, 0, cell(0, 0), MPI_SUM, win);
        MPI_Win_flush_local(0, win);
        do {
            before = seen, wanted = seen + 1;
            MPI_Compare_and_swap(&wanted, &before, &seen, MPI_LONG, 0, cell(0, 0), win);
            MPI_Win_flush(0, win);
        } while (seen != before);
        MPI_Win_unlock(0, win);

        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        MPI_Rget(&seen, 1, MPI_LONG, 0, cell(0, 1), 1, MPI_LONG, win, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        seen++;
        MPI_Rput(&seen, 1, MPI_LONG, 0, cell(0, 1), 1, MPI_LONG, win, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Win_unlock(0, win);
    }
    MPI_Barrier(WORLD);
    if (rank == 0) CHECK(cells[0] == 2 * ROUNDS * size && cells[1] == ROUNDS * size);
}

/* The target makes no call until the origin's update has arrived. */
static void passive_target(void) {
    volatile long *flag = &cells[2];
    long ones[2] = {1, 1};
    MPI_Datatype apart;
    MPI_Type_vector(2, 1, 2, MPI_LONG, &apart);
    MPI_Type_commit(&apart);
    *flag = 0;
    MPI_Barrier(WORLD);
    if (rank == size - 1) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        MPI_Accumulate(ones, 2, MPI_LONG, 0, cell(0, 0), 1, apart, MPI_SUM, win);
        MPI_Win_unlock(0, win);
    }
    while (rank == 0 && *flag == 0) continue;
    MPI_Barrier(WORLD);
    MPI_Type_free(&apart);
}

/* Every rank gets the same answer, so a created window shares nothing, not even with its owner. */
static void query(void) {
    MPI_Aint bytes;
    int unit;
    long *base;
    MPI_Win_shared_query(win, MPI_PROC_NULL, &bytes, &unit, &base);
    CHECK(bytes == 0 || (flavor != CREATE && bytes == CELLS * sizeof(long)));
}

static void mistakes(void) {
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    CHECK_CLASS(MPI_Win_unlock(next, win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_wait(win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_attach(win, NULL, 8), flavor == DYNAMIC ? MPI_ERR_RMA_ATTACH : MPI_ERR_RMA_FLAVOR);
    for (enum Sync sync = 0; sync < SYNCS; sync++) {
        cells[CELLS - 1] = -1;
        begin(sync);
        CHECK_CLASS(MPI_Put(out, 1, MPI_LONG, size, 0, 1, MPI_LONG, win), MPI_ERR_RANK);
        CHECK_CLASS(MPI_Put(out, 2, MPI_LONG, next, cell(next, 0), 1, MPI_LONG, win), MPI_ERR_TRUNCATE);
        CHECK_CLASS(MPI_Accumulate(out, 1, MPI_DOUBLE, next, cell(next, 0), 1, MPI_LONG, MPI_SUM, win), MPI_ERR_TYPE);
        /* Only its owner knows a dynamic window's bounds, so there the error may come at the end of the epoch. */
        int last = flavor == SHARED ? (size - next) * CELLS - 1 : CELLS - 1;
        int code = MPI_Put(out, 2, MPI_LONG, next, cell(next, last), 2, MPI_LONG, win), late = end(sync);
        CHECK_CLASS(flavor == DYNAMIC && code == MPI_SUCCESS ? late : code, MPI_ERR_RMA_RANGE);
        CHECK(cells[CELLS - 1] == -1);
    }
    MPI_Barrier(WORLD);
}

/* An operation that is locally complete takes effect before the next, whichever way each travels. */
static void local_completion_orders(void) {
    long twos[2] = {2, 2}, seen[3];
    MPI_Datatype apart;
    MPI_Request request;
    MPI_Type_vector(2, 1, 2, MPI_LONG, &apart);
    MPI_Type_commit(&apart);
    MPI_Aint first = cell(next, 0);
    begin(LOCK_ALL);
    for (long round = 0; round < 40; round++) {
        MPI_Put(&round, 1, MPI_LONG, next, first, 1, MPI_LONG, win);
        MPI_Win_flush_local(next, win);
        MPI_Raccumulate(twos, 2, MPI_LONG, next, first, 1, apart, MPI_SUM, win, &request);
        round % 2 ? MPI_Win_flush_local_all(win) : MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Get(seen, 3, MPI_LONG, next, first, 3, MPI_LONG, win);
        MPI_Win_flush_local(next, win);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(seen[0] == round + 2);

        MPI_Put(twos, 2, MPI_LONG, next, first, 1, apart, win);
        MPI_Win_flush_local(next, win);
        MPI_Put(&round, 1, MPI_LONG, next, first, 1, MPI_LONG, win);
        MPI_Win_flush(next, win);
        MPI_Get(seen, 3, MPI_LONG, next, first, 3, MPI_LONG, win);
        MPI_Win_flush(next, win);
        CHECK(seen[0] == round && seen[2] == 2);
    }
    end(LOCK_ALL);
    MPI_Type_free(&apart);
}

/* A host's ranks pass a count round by loads and stores, and then add to it under a lock. */
static void shared_memory(MPI_Comm host) {
    MPI_Aint bytes;
    int me, members, unit, *mine, *all;
    MPI_Comm_rank(host, &me), MPI_Comm_size(host, &members);
    MPI_Win_allocate_shared(sizeof(int), sizeof(int), MPI_INFO_NULL, host, &mine, &win);
    MPI_Win_shared_query(win, MPI_PROC_NULL, &bytes, &unit, &all);
    CHECK(bytes == sizeof(int) && unit == sizeof(int) && mine == all + me);
    *mine = me + 1;
    MPI_Win_fence(0, win);
    for (int r = 0; r < members; r++) CHECK(all[r] == r + 1);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);

    volatile int *count = all;
    MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
    for (int turn = 1 + me; turn <= 5 * members; turn += members) {
        while (*count != turn) MPI_Win_sync(win);
        ++*count;
        MPI_Win_sync(win);
    }
    MPI_Win_unlock_all(win);
    MPI_Barrier(host);
    for (int round = 0; round < 50; round++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        ++*count;
        MPI_Win_unlock(0, win);
    }
    MPI_Win_fence(0, win);
    CHECK(*count == 1 + 55 * members);
    MPI_Win_free(&win);
}

int main(void) {
    start();
    MPI_Comm host;
    int members;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &members);
    for (flavor = 0; flavor < (members == size ? FLAVORS : SHARED); flavor++) {
        open_window();
        for (enum Sync sync = 0; sync < SYNCS; sync++)
            for (int count = 1; count < CELLS / 2; count *= 35) transfers(sync, count, 1), transfers(sync, count, 2);
        if (flavor != DYNAMIC) query();
        relay();
        contention();
        local_completion_orders();
        passive_target();
        mistakes();
        if (flavor == DYNAMIC) MPI_Win_detach(win, cells);
        close_window();
    }
    shared_memory(host);
    MPI_Comm_free(&host);
    return MPI_Finalize();
}
