/* Every collective, blocking and nonblocking, in place and not, against values worked out locally. */
#include "check.h"

#include <stdint.h>
#include <sys/mman.h>

enum { MOST_RANKS = 64 };
static int nonblocking, counts[MOST_RANKS], starts[MOST_RANKS];
static int64_t *out, *in;
static MPI_Request request;

#define CALL(Blocking, Nonblocking, ...) \
    (nonblocking ? (Nonblocking(__VA_ARGS__, WORLD, &request), MPI_Wait(&request, MPI_STATUS_IGNORE)) : Blocking(__VA_ARGS__, WORLD))
#define EACH(i, n) for (long i = 0; i < (n); i++)

static int64_t value(int owner, long i) { return owner * 1000003L + i; }
static int64_t sum(int ranks, long i) { return 1000003L * ranks * (ranks - 1) / 2 + ranks * i; }

/* Returns the send buffer. In place, the input is in `in` as well. */
static void *fresh(long len, int in_place) {
    EACH(i, len) out[i] = value(rank, i), in[i] = in_place ? out[i] : -1;
    return in_place ? MPI_IN_PLACE : out;
}

static void movement(int n, int root, int in_place) {
    const MPI_Datatype T = MPI_INT64_T;
    const int root_in_place = in_place && rank == root;
    fresh(n, 1);
    CALL(MPI_Bcast, MPI_Ibcast, in, n, T, root);
    EACH(i, n) CHECK(in[i] == value(root, i));

    fresh((long)n * size, 0);
    if (in_place) memcpy(in + (long)rank * n, out, n * sizeof *in);
    CALL(MPI_Gather, MPI_Igather, root_in_place ? MPI_IN_PLACE : out, n, T, in, n, T, root);
    if (rank == root) EACH(i, (long)n * size) CHECK(in[i] == value(i / n, i % n));
    CALL(MPI_Allgather, MPI_Iallgather, in_place ? MPI_IN_PLACE : out, n, T, in, n, T);
    EACH(i, (long)n * size) CHECK(in[i] == value(i / n, i % n));
    CALL(MPI_Scatter, MPI_Iscatter, out, n, T, root_in_place ? MPI_IN_PLACE : in, n, T, root);
    if (!root_in_place) EACH(i, n) CHECK(in[i] == value(root, (long)rank * n + i));

    void *input = fresh((long)n * size, in_place);
    CALL(MPI_Alltoall, MPI_Ialltoall, input, n, T, in, n, T);
    EACH(i, (long)n * size) CHECK(in[i] == value(i / n, (long)rank * n + i % n));

    EACH(r, size) counts[r] = n * (r % 3) / 2, starts[r] = (size - 1 - r) * n;
    fresh((long)n * size, 0);
    CALL(MPI_Allgatherv, MPI_Iallgatherv, out, counts[rank], T, in, counts, starts, T);
    EACH(r, size) EACH(i, n) CHECK(in[starts[r] + i] == (i < counts[r] ? value(r, i) : -1));
    CALL(MPI_Scatterv, MPI_Iscatterv, out, counts, starts, T, in, counts[rank], T, root);
    CALL(MPI_Gatherv, MPI_Igatherv, in, counts[rank], T, out, counts, starts, T, size - 1 - root);
    if (rank == size - 1 - root) EACH(r, size) EACH(i, counts[r]) CHECK(out[starts[r] + i] == value(root, starts[r] + i));

    EACH(r, size) counts[r] = n * ((r + rank) % 3) / 2;
    input = fresh((long)n * size, in_place);
    CALL(MPI_Alltoallv, MPI_Ialltoallv, input, counts, starts, T, in, counts, starts, T);
    EACH(r, size) EACH(i, counts[r]) CHECK(in[starts[r] + i] == value(r, starts[rank] + i));
}

static void reductions(int n, int root, int in_place) {
    const MPI_Datatype T = MPI_INT64_T;
    void *input = fresh(n, in_place && rank == root);
    CALL(MPI_Reduce, MPI_Ireduce, input, in, n, T, MPI_SUM, root);
    EACH(i, n) CHECK(in[i] == (rank == root ? sum(size, i) : -1));
    input = fresh(n, in_place);
    CALL(MPI_Allreduce, MPI_Iallreduce, input, in, n, T, MPI_SUM);
    EACH(i, n) CHECK(in[i] == sum(size, i));
    input = fresh(n, in_place);
    CALL(MPI_Scan, MPI_Iscan, input, in, n, T, MPI_SUM);
    EACH(i, n) CHECK(in[i] == sum(rank + 1, i));
    input = fresh(n, in_place);
    CALL(MPI_Exscan, MPI_Iexscan, input, in, n, T, MPI_SUM);
    if (rank) EACH(i, n) CHECK(in[i] == sum(rank, i));

    long total = 0;
    EACH(r, size) starts[r] = total, total += counts[r] = n * (r % 3) / 2;
    input = fresh(total, in_place);
    CALL(MPI_Reduce_scatter, MPI_Ireduce_scatter, input, in, counts, T, MPI_SUM);
    EACH(i, counts[rank]) CHECK(in[i] == sum(size, starts[rank] + i));
}

/* Neither commutative nor associative, so its result shows the exact tree. It skips every other word. */
static uint64_t mix(uint64_t left, uint64_t right) { return left * 0x9e3779b97f4a7c15 + (right ^ right >> 7); }
static void mix_op(void *left, void *right, int *count, MPI_Datatype *type) {
    EACH(i, *count) ((uint64_t *)right)[2 * i] = mix(((uint64_t *)left)[2 * i], ((uint64_t *)right)[2 * i]);
}
static uint64_t aligned_tree(int first, int width, long i) {
    if (width == 1) return value(first, i);
    uint64_t left = aligned_tree(first, width / 2, i);
    return first + width / 2 < size ? mix(left, aligned_tree(first + width / 2, width / 2, i)) : left;
}

static void order_of_operands(int n, int root) {
    MPI_Datatype spaced;
    MPI_Op op;
    MPI_Type_create_resized(MPI_UINT64_T, 0, 16, &spaced);
    MPI_Type_commit(&spaced);
    MPI_Op_create(mix_op, 0, &op);
    for (int everywhere = 0; everywhere < 2; everywhere++) {
        fresh(2 * n, 0);
        if (everywhere) CALL(MPI_Allreduce, MPI_Iallreduce, out, in, n, spaced, op);
        else CALL(MPI_Reduce, MPI_Ireduce, out, in, n, spaced, op, root);
        if (everywhere || rank == root) EACH(i, n) CHECK((uint64_t)in[2 * i] == aligned_tree(0, MOST_RANKS, 2 * i) && in[2 * i + 1] == -1);
    }
    MPI_Op_free(&op);
    MPI_Type_free(&spaced);
}

static void many_at_once(void) {
    enum { CALLS = 200 };
    MPI_Request requests[CALLS];
    fresh(CALLS, 0);
    EACH(i, CALLS) MPI_Iallreduce(out + i, in + i, 1, MPI_INT64_T, MPI_SUM, WORLD, &requests[CALLS - 1 - i]);
    MPI_Waitall(CALLS, requests, MPI_STATUSES_IGNORE);
    EACH(i, CALLS) CHECK(in[i] == sum(size, i));
#if MPI_VERSION >= 4
    MPI_Allreduce_init(out, in, 1, MPI_INT64_T, MPI_SUM, WORLD, MPI_INFO_NULL, &request);
    EACH(round, 3) {
        out[0] = value(rank, round);
        MPI_Start(&request);
        MPI_Barrier(WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(in[0] == sum(size, round));
    }
    MPI_Request_free(&request);
#endif
}

static void between_groups(void) {
    MPI_Comm half, inter;
    int side = rank % 2, others = (size + side) / 2, total, ranks[MOST_RANKS], word = rank;
    MPI_Comm_split(WORLD, side, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, !side, 0, &inter);
    MPI_Allgather(&rank, 1, MPI_INT, ranks, 1, MPI_INT, inter);
    MPI_Allreduce(&rank, &total, 1, MPI_INT, MPI_SUM, inter);
    EACH(r, others) CHECK(ranks[r] == 2 * r + !side), total -= ranks[r];
    CHECK(total == 0);
    MPI_Bcast(&word, 1, MPI_INT, side ? rank == 1 ? MPI_ROOT : MPI_PROC_NULL : 0, inter);
    CHECK(word == (side ? rank : 1));
    MPI_Reduce(&rank, &total, side && rank != 1 ? 0 : 1, side && rank != 1 ? MPI_BYTE : MPI_INT, MPI_MIN, side ? rank == 1 ? MPI_ROOT : MPI_PROC_NULL : 0, inter);
    CHECK(total == 0);
    MPI_Barrier(inter);
    MPI_Comm_free(&inter);
    MPI_Comm_free(&half);
}

/* With one or two ranks, both neighbours are the same. */
static void around_a_ring(void) {
    MPI_Comm ring;
    int sent[] = {2 * rank, 2 * rank + 1}, got[2];
    MPI_Cart_create(WORLD, 1, &size, (int[]){1}, 0, &ring);
    MPI_Neighbor_alltoall(sent, 1, MPI_INT, got, 1, MPI_INT, ring);
    CHECK(got[0] == 2 * ((rank + size - 1) % size) + 1 && got[1] == 2 * ((rank + 1) % size));
    MPI_Comm_free(&ring);
}

/* Longer than all that a root can have on its way at once. */
static void long_vectors(void) {
    enum { LONG = 700001 };
    int64_t *vector = malloc(LONG * sizeof *vector);
    EACH(round, 5) {
        int root = round % size;
        EACH(i, LONG) vector[i] = rank == root ? round + i : -1;
        MPI_Bcast(vector, LONG, MPI_INT64_T, root, WORLD);
        EACH(i, LONG) CHECK(vector[i] == round + i);
    }
    MPI_Allreduce(MPI_IN_PLACE, vector, LONG, MPI_INT64_T, MPI_SUM, WORLD);
    EACH(i, LONG) CHECK(vector[i] == size * (4 + i));
    free(vector);
}

/* The root only reads its buffer, even where it sends a packed copy. */
static void broadcast_of_constants(void) {
    enum { COUNT = 50001, BYTES = 2 * COUNT * sizeof(int64_t) };
    int64_t *table = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MPI_Datatype every_other;
    MPI_Type_vector(COUNT, 1, 2, MPI_INT64_T, &every_other);
    MPI_Type_commit(&every_other);
    EACH(i, 2 * COUNT) table[i] = rank == 0 ? i : -1;
    if (rank == 0) CHECK(mprotect(table, BYTES, PROT_READ) == 0);
    MPI_Bcast(table, 1, every_other, 0, WORLD);
    EACH(i, 2 * COUNT) CHECK(table[i] == (rank == 0 || i % 2 == 0 ? i : -1));
    MPI_Type_free(&every_other);
    munmap(table, BYTES);
}

static void bad_arguments(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK_CLASS(MPI_Bcast(in, 1, MPI_INT, size, WORLD), MPI_ERR_ROOT);
    CHECK_CLASS(MPI_Allreduce(out, in, 1, MPI_DOUBLE, MPI_BAND, WORLD), MPI_ERR_OP);
    CHECK_CLASS(MPI_Allreduce(out, in, -1, MPI_INT, MPI_SUM, WORLD), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Neighbor_allgather(out, 1, MPI_INT, in, 1, MPI_INT, WORLD), MPI_ERR_TOPOLOGY);
}

int main(void) {
    start();
    const int lens[] = {0, 1, 77, size > 8 ? 600 : 40003};
    out = malloc(lens[3] * (size + 2) * sizeof *out), in = malloc(lens[3] * (size + 2) * sizeof *in);
    EACH(step, 16) {
        int n = lens[step / 4], root = step * 5 % size, in_place = step % 2;
        nonblocking = step / 2 % 2;
        movement(n, root, in_place);
        reductions(n, root, in_place);
        if (!in_place) order_of_operands(n / 2, root);
    }
    many_at_once();
    if (size > 1) between_groups();
    around_a_ring();
    if (size < 8) long_vectors();
    broadcast_of_constants();
    bad_arguments();
    return MPI_Finalize();
}
