/* Collectives as programs get away with calling them on other MPIs. With the argument "strict", each must be refused. */
#include "check.h"

/* Lengths on both sides of where the algorithms change. */
static const int LENGTHS[] = {1, 3, 100, 600, 9000, 70000, 300000};
enum { KINDS = sizeof LENGTHS / sizeof *LENGTHS, UNTOUCHED = -1 };

static int *filled(long count, int with) {
    int *values = malloc((count + 1) * sizeof *values);
    for (long i = 0; i < count; i++) values[i] = with;
    return values;
}

static int value(int from, int to, long index) { return 1000003 * from + 1009 * to + index % 977; }

static void fill(int *block, int count, int from, int to) {
    for (int i = 0; i < count; i++) block[i] = value(from, to, i);
}

static int holds(const int *block, int count, int from, int to) {
    for (int i = 0; i < count; i++)
        if (block[i] != value(from, to, i)) return 0;
    return 1;
}

static void in_step(void) {
    int sum;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(sum == size * (size - 1) / 2);
}

/* Each rank gives another amount of room, and every third receives into every other element. */
static void broadcast_into_more_room(MPI_Comm comm, int root, int is_root, int count, int kind) {
    int room = is_root ? count : LENGTHS[kind + rank % (KINDS - kind)] + 1, stride = !is_root && rank % 3 == 0 ? 2 : 1;
    int *buffer = filled(2L * room, UNTOUCHED);
    MPI_Datatype type;
    MPI_Type_create_resized(MPI_INT, 0, stride * sizeof(int), &type);
    MPI_Type_commit(&type);
    if (is_root) fill(buffer, count, 0, 0);
    MPI_Bcast(buffer, room, type, root, comm);
    for (int i = 0; root != MPI_PROC_NULL && i < room; i++)
        CHECK(buffer[i * stride] == (i < count ? value(0, 0, i) : UNTOUCHED));
    MPI_Type_free(&type);
    free(buffer);
}

static void more_room_than_data(void) {
    for (int kind = 0; kind < KINDS; kind++) broadcast_into_more_room(WORLD, kind % size, rank == kind % size, LENGTHS[kind], kind);
    for (int kind = 0; kind < 4; kind++) {
        int root = (kind + size - 1) % size, room = LENGTHS[kind + 1], count = LENGTHS[kind];
        int *one = filled(room, UNTOUCHED), *all = filled((long)room * size, UNTOUCHED), *out = filled((long)room * size, 0);
#define SENT_BY(sender) ((sender) % 2 ? count : room - 1)
        fill(one, SENT_BY(rank), rank, 0);
        MPI_Gather(one, SENT_BY(rank), MPI_INT, all, room, MPI_INT, root, WORLD);
        for (int from = 0; rank == root && from < size; from++)
            CHECK(holds(all + from * room, SENT_BY(from), from, 0) && all[from * room + SENT_BY(from)] == UNTOUCHED);
        MPI_Allgather(one, SENT_BY(rank), MPI_INT, all, room, MPI_INT, WORLD);
        for (int from = 0; from < size; from++) CHECK(holds(all + from * room, SENT_BY(from), from, 0));

        for (int to = 0; to < size; to++) fill(out + to * count, count, rank, to);
        one[count] = UNTOUCHED;
        MPI_Scatter(out, count, MPI_INT, one, rank % 2 ? count : room, MPI_INT, root, WORLD);
        CHECK(holds(one, count, root, rank) && one[count] == UNTOUCHED);
        MPI_Alltoall(out, count, MPI_INT, all, room, MPI_INT, WORLD);
        for (int from = 0; from < size; from++) CHECK(holds(all + from * room, count, from, rank));
        free(one), free(all), free(out);
    }
}

static void more_room_between_groups(void) {
    MPI_Comm side, inter;
    if (size < 2) return;
    MPI_Comm_split(WORLD, rank < 2 && rank < size - 1, rank, &side);
    int is_low = rank < 2 && rank < size - 1;
    MPI_Intercomm_create(side, 0, WORLD, is_low ? (size > 2 ? 2 : 1) : 0, 0, &inter);
    for (int kind = 0; kind < KINDS; kind++)
        /* The ranks beside the root have nothing to move, and leave the call out every other time. */
        if (rank == 0 || !is_low || kind % 2)
            broadcast_into_more_room(inter, rank == 0 ? MPI_ROOT : is_low ? MPI_PROC_NULL : 0, rank == 0, LENGTHS[kind], kind);
    MPI_Barrier(inter);
    MPI_Comm_free(&inter);
    MPI_Comm_free(&side);
}

static void too_little_room_is_still_an_error(void) {
    MPI_Comm comm;
    if (size < 2) return;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    for (int kind = 1; kind < KINDS; kind++) {
        int count = LENGTHS[kind], short_rank = size / 2, *buffer = filled(count, UNTOUCHED);
        if (rank == 0) fill(buffer, count, 0, 0);
        int class = class_of(MPI_Bcast(buffer, rank == short_rank ? 2 : count, MPI_INT, 0, comm));
        if (rank == short_rank) CHECK(class == MPI_ERR_TRUNCATE && buffer[2] == UNTOUCHED);
        else CHECK(class == MPI_SUCCESS ? holds(buffer, count, 0, 0) : class == MPI_ERR_TRUNCATE && rank > 0);
        free(buffer);
    }
    MPI_Comm_free(&comm);
}

static void ranks_with_nothing_to_move_skip_the_call(void) {
    int *counts = filled(size, 0), *places = filled(size, 0), *all = filled(size, 0), *out = filled(size, 0), own;
    MPI_Request request;
    for (int round = 0; round < 12; round++) {
        int root = round % size, takes_part = rank == root || (rank + round) % 3 == 0;
        for (int i = 0; i < size; i++) counts[i] = i == root || (i + round) % 3 == 0, places[i] = i, all[i] = UNTOUCHED;
        own = value(rank, 0, round);
        if (takes_part) MPI_Gatherv(&own, 1, MPI_INT, all, counts, places, MPI_INT, root, WORLD);
        else if (round % 2) MPI_Gatherv(MPI_IN_PLACE, 0, MPI_INT, all, counts, places, MPI_INT, root, WORLD);
        for (int i = 0; rank == root && i < size; i++) CHECK(all[i] == (counts[i] ? value(i, 0, round) : UNTOUCHED));
        if (!takes_part) continue;
        own = UNTOUCHED;
        MPI_Scatterv(all, counts, places, MPI_INT, &own, 1, MPI_INT, root, WORLD);
        CHECK(own == value(rank, 0, round));
        for (int i = 0; i < size; i++) out[i] = value(rank, i, round);
        MPI_Alltoallv(out, counts, places, MPI_INT, all, counts, places, MPI_INT, WORLD);
        for (int i = 0; i < size; i++) CHECK(!counts[i] || all[i] == value(i, rank, round));
    }
    in_step();
    memset(counts, 0, size * sizeof *counts);
    if (rank % 2 == 0) {
        MPI_Bcast(&own, 0, MPI_INT, 0, WORLD);
        MPI_Gather(&own, 0, MPI_INT, all, 0, MPI_INT, 0, WORLD);
        MPI_Scatter(all, 0, MPI_INT, &own, 0, MPI_INT, size - 1, WORLD);
        MPI_Allgather(&own, 0, MPI_INT, all, 0, MPI_INT, WORLD);
        MPI_Allgatherv(&own, 0, MPI_INT, all, counts, places, MPI_INT, WORLD);
        MPI_Alltoall(out, 0, MPI_INT, all, 0, MPI_INT, WORLD);
        MPI_Reduce(&own, all, 0, MPI_INT, MPI_SUM, 0, WORLD);
        MPI_Allreduce(&own, all, 0, MPI_INT, MPI_SUM, WORLD);
        MPI_Reduce_scatter(out, &own, counts, MPI_INT, MPI_SUM, WORLD);
        MPI_Scan(&own, all, 0, MPI_INT, MPI_SUM, WORLD);
        MPI_Iallreduce(&own, all, 0, MPI_INT, MPI_SUM, WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_Ibarrier(WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    in_step();
    free(counts), free(places), free(all), free(out);
}

static void one_array_for_both(int count) {
    int *all = filled((long)count * size, 0), last = size - 1, other = rank ^ 1;
    fill(all, count, rank, 0);
    MPI_Allgather(all, count, MPI_INT, all, count, MPI_INT, WORLD);
    for (int from = 0; from < size; from++) CHECK(holds(all + from * count, count, from, 0));
    fill(all, count, rank, 1);
    MPI_Gather(all, count, MPI_INT, all, count, MPI_INT, last, WORLD);
    for (int from = 0; rank == last && from < size; from++) CHECK(holds(all + from * count, count, from, 1));
    for (int to = 0; to < size; to++) fill(all + to * count, count, rank, to);
    MPI_Alltoall(all, count, MPI_INT, all, count, MPI_INT, WORLD);
    for (int from = 0; from < size; from++) CHECK(holds(all + from * count, count, from, rank));
    MPI_Scatter(all, count, MPI_INT, all, count, MPI_INT, last, WORLD);
    CHECK(holds(all, count, rank, last));
    if (other < size) {
        MPI_Sendrecv(all, count, MPI_INT, other, 0, all, count, MPI_INT, other, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(all, count, other, last));
    }
#define REDUCES(call, expected) \
    for (long i = 0; i < (long)count * size; i++) all[i] = rank + 1; \
    call; \
    CHECK(all[0] == (expected) && all[count - 1] == (expected))
    REDUCES(MPI_Allreduce(all, all, count, MPI_INT, MPI_SUM, WORLD), size * (size + 1) / 2);
    REDUCES(MPI_Reduce(all, all, count, MPI_INT, MPI_SUM, last, WORLD), rank == last ? size * (size + 1) / 2 : rank + 1);
    REDUCES(MPI_Reduce_scatter_block(all, all, count, MPI_INT, MPI_SUM, WORLD), size * (size + 1) / 2);
    REDUCES(MPI_Scan(all, all, count, MPI_INT, MPI_SUM, WORLD), (rank + 1) * (rank + 2) / 2);
    REDUCES(MPI_Exscan(all, all, count, MPI_INT, MPI_SUM, WORLD), rank ? rank * (rank + 1) / 2 : 1);
    free(all);
}

static void odd_arguments(int strict) {
    MPI_Comm comm = MPI_COMM_NULL;
    int count;
    CHECK_CLASS(MPI_Bcast(NULL, 1, MPI_INT, 0, MPI_COMM_SELF), strict ? MPI_ERR_BUFFER : MPI_SUCCESS);
    CHECK_CLASS(MPI_Comm_remote_size(WORLD, &count), strict ? MPI_ERR_COMM : MPI_SUCCESS);
    CHECK_CLASS(MPI_Comm_split(WORLD, -2 - rank % 2, 0, &comm), strict ? MPI_ERR_ARG : MPI_SUCCESS);
    /* A call that only the root refuses leaves no trace, so the root can make it again. */
    int one = 1, sum = 0;
    if (strict && rank == 0) CHECK_CLASS(MPI_Reduce(&one, &one, 1, MPI_INT, MPI_SUM, 0, WORLD), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Reduce(&one, &sum, 1, MPI_INT, MPI_SUM, 0, WORLD), MPI_SUCCESS);
    CHECK(sum == (rank == 0 ? size : 0));
    if (strict) return;
    MPI_Comm_size(comm, &count);
    CHECK(count == (size + 1 - rank % 2) / 2);
    MPI_Comm_free(&comm);
}

static void all_is_refused(void) {
    int *all = filled(4 * size, 0), own[4] = {0};
    CHECK_CLASS(MPI_Bcast(all, rank ? 4 : 1, MPI_INT, 0, WORLD), rank ? MPI_ERR_NOT_SAME : MPI_SUCCESS);
    CHECK_CLASS(MPI_Bcast(all, rank ? 4 : 0, MPI_INT, 0, WORLD), rank ? MPI_ERR_NOT_SAME : MPI_SUCCESS);
    CHECK_CLASS(MPI_Gather(own, 1, MPI_INT, all, 4, MPI_INT, 0, WORLD), rank ? MPI_SUCCESS : MPI_ERR_NOT_SAME);
    CHECK_CLASS(MPI_Allreduce(all, all, 1, MPI_INT, MPI_SUM, WORLD), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Alltoall(all, 1, MPI_INT, all, 1, MPI_INT, WORLD), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Sendrecv(all, 1, MPI_INT, rank, 0, all, 1, MPI_INT, rank, 0, WORLD, MPI_STATUS_IGNORE), MPI_ERR_BUFFER);
    free(all);
}

/* The standard allows this of a reduce-scatter, and of no other collective. */
static void only_some_ranks_work_in_place(void) {
    int operands[size], counts[size], own = 0;
    for (int r = 0; r < size; r++) operands[r] = rank + r, counts[r] = 1;
    MPI_Reduce_scatter(rank % 2 ? MPI_IN_PLACE : operands, rank % 2 ? operands : &own, counts, MPI_INT, MPI_SUM, WORLD);
    CHECK((rank % 2 ? operands[0] : own) == size * (size - 1) / 2 + size * rank);
}

int main(int argc, char **argv) {
    int strict = argc > 1 && !strcmp(argv[1], "strict");
    start();
    if (strict) {
        MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
        MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
        all_is_refused();
    } else {
        more_room_than_data();
        more_room_between_groups();
        too_little_room_is_still_an_error();
        ranks_with_nothing_to_move_skip_the_call();
        only_some_ranks_work_in_place();
        for (int kind = 0; kind < KINDS && LENGTHS[kind] * size < 1000000; kind++) one_array_for_both(LENGTHS[kind]);
    }
    odd_arguments(strict);
    return MPI_Finalize();
}
