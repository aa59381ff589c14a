/* Every collective at the lengths where algorithms change and where chunks end, against values worked out locally. Dice
 * pick each call's form, datatype, root and communicator, and whether it is in place.
 *
 *   thresholds SEED N    makes one in N of the calls */
#include "check.h"

#include <stdint.h>

enum { K = 1024, MOST_RANKS = 72, MOST_BYTES = 8 * K * K, HUGE = 2100001, SALTS = 4096, GAP = 0xa5 };
enum { BLOCKING, NONBLOCKING, PERSISTENT };
#define EACH(i, n) for (long i = 0; i < (n); i++)
#define LENGTH(array) (long)(sizeof array / sizeof *array)

/* The first `bytes` of every `extent`. Only those of four dense bytes have a predefined datatype and operation. */
static struct element {
    long bytes, extent;
    MPI_Datatype type;
} elements[] = {{4, 4}, {4, 4}, {16, 24}, {32, 32}, {3, 3}, {13, 16}, {1001, 1001}, {1919, 1919}, {4095, 4095}, {8191, 8191}, {100003, 100003}, {HUGE, HUGE + 7}}, element;
enum { POWERS_OF_TWO = 4, SMALL = 7 };

static MPI_Comm comm;
static MPI_Op op;
static MPI_Request request;
static MPI_Datatype types[MOST_RANKS];
static int me, ranks, form, root, in_place, n, salt, counts[MOST_RANKS], starts[MOST_RANKS], offsets[MOST_RANKS];
static uint8_t *noise, *out, *in, *result;
static char what[200];

#define CALL(Blocking, Nonblocking, ...) \
    do { \
        if (form == BLOCKING) Blocking(__VA_ARGS__, comm); \
        if (form == NONBLOCKING) Nonblocking(__VA_ARGS__, comm, &request); \
        if (form == PERSISTENT && request == MPI_REQUEST_NULL) Blocking##_init(__VA_ARGS__, comm, MPI_INFO_NULL, &request); \
        if (form == PERSISTENT) MPI_Start(&request); \
        MPI_Wait(&request, MPI_STATUS_IGNORE); \
    } while (0)
#define T element.type
#define INPUT(is_in_place) ((is_in_place) ? MPI_IN_PLACE : out)

/* A rank's packed data, from an element on. */
static const uint8_t *data(int owner, long first) { return noise + salt + 61 * owner + first * element.bytes; }

static void put(uint8_t *buffer, long first, const uint8_t *packed, long count) {
    if (element.bytes == element.extent) memcpy(buffer + first * element.bytes, packed, count * element.bytes);
    else EACH(i, count) memcpy(buffer + (first + i) * element.extent, packed + i * element.bytes, element.bytes);
}

static void clear(uint8_t *buffer, long count) { memset(buffer, GAP, count * element.extent + 1); }

static int is_clear(long first, long count) {
    EACH(i, count * element.extent) if (in[first * element.extent + i] != GAP) return 0;
    return 1;
}

/* Checks a part of the receive buffer, and the gaps in it. */
static int holds(long first, const uint8_t *packed, long count) {
    if (element.bytes == element.extent) return !memcmp(in + first * element.bytes, packed, count * element.bytes);
    EACH(i, count) {
        const uint8_t *at = in + (first + i) * element.extent;
        if (memcmp(at, packed + i * element.bytes, element.bytes) || at[element.bytes] != GAP) return 0;
    }
    return 1;
}

/* Gives this rank an input of `count` elements, and checks after the call that nothing was written past `room`. */
static long guarded;
static void prepare(long count, long room, int is_in_place) {
    clear(in, guarded = is_in_place && count > room ? count : room);
    put(is_in_place ? in : out, 0, data(me, 0), count);
}

/* An element is a map x -> a x + b, with a in its first byte. Composing those is associative and not commutative. */
static void compose(const uint8_t *restrict left, uint8_t *restrict right) {
    const uint8_t a = left[0] | 1;
    const long bytes = element.bytes;
    for (long i = 1; i < bytes; i++) right[i] = a * right[i] + left[i];
    right[0] = a * (right[0] | 1);
}

static void compose_op(void *left, void *right, int *count, MPI_Datatype *type) {
    EACH(i, *count) compose((uint8_t *)left + i * element.extent, (uint8_t *)right + i * element.extent);
}

static void xor_op(void *left, void *right, int *count, MPI_Datatype *type) {
    const long bytes = element.bytes, extent = element.extent;
    EACH(i, *count) EACH(j, bytes) ((uint8_t *)right)[i * extent + j] ^= ((uint8_t *)left)[i * extent + j];
}

static MPI_Op composition;

/* The reduction of a part of the data of the first so many ranks. */
static const uint8_t *reduced(int operands, long first, long count) {
    const long bytes = count * element.bytes;
    uint8_t *restrict sum = memcpy(result, data(operands - 1, first), bytes);
    for (int owner = operands - 2; owner >= 0; owner--) {
        const uint8_t *restrict left = data(owner, first);
        if (op == composition) EACH(i, count) compose(left + i * element.bytes, sum + i * element.bytes);
        else EACH(i, bytes) sum[i] ^= left[i];
    }
    return result;
}

/* Blocks in the order of the ranks, or else uneven ones in reverse. */
static void lay_out(int is_uneven, int shift) {
    EACH(r, ranks) {
        counts[r] = is_uneven ? n * ((r + shift) % 3) / 2 : n;
        starts[r] = n * (is_uneven ? ranks - 1 - r : r);
        offsets[r] = starts[r] * element.extent, types[r] = T;
    }
}

static void bcast(int unused) {
    prepare(n, n, me == root);
    CALL(MPI_Bcast, MPI_Ibcast, in, n, T, root);
    CHECK(holds(0, data(root, 0), n));
}

/* The variants are the plain call, the `v` form, and both again for all ranks. */
static void gather(int variant) {
    int receives = variant >= 2 || me == root;
    lay_out(variant % 2, root);
    prepare(counts[me], receives ? (long)n * ranks : 0, 0);
    if (in_place && receives) put(in, starts[me], data(me, 0), counts[me]);
    void *input = INPUT(in_place && receives);
    if (variant == 0) CALL(MPI_Gather, MPI_Igather, input, n, T, in, n, T, root);
    if (variant == 1) CALL(MPI_Gatherv, MPI_Igatherv, input, counts[me], T, in, counts, starts, T, root);
    if (variant == 2) CALL(MPI_Allgather, MPI_Iallgather, input, n, T, in, n, T);
    if (variant == 3) CALL(MPI_Allgatherv, MPI_Iallgatherv, input, counts[me], T, in, counts, starts, T);
    if (receives) EACH(r, ranks) CHECK(holds(starts[r], data(r, 0), counts[r]) && is_clear(starts[r] + counts[r], n - counts[r]));
}

static void scatter(int is_uneven) {
    lay_out(is_uneven, root);
    prepare(me == root ? (long)n * ranks : 0, counts[me], 0);
    void *output = in_place && me == root ? MPI_IN_PLACE : in;
    if (is_uneven) CALL(MPI_Scatterv, MPI_Iscatterv, out, counts, starts, T, output, counts[me], T, root);
    else CALL(MPI_Scatter, MPI_Iscatter, out, n, T, output, n, T, root);
    CHECK(output != in || holds(0, data(root, starts[me]), counts[me]));
}

static void alltoall(int variant) {
    lay_out(variant > 0, me);
    prepare((long)n * ranks, (long)n * ranks, in_place);
    if (variant == 0) CALL(MPI_Alltoall, MPI_Ialltoall, INPUT(in_place), n, T, in, n, T);
    if (variant == 1) CALL(MPI_Alltoallv, MPI_Ialltoallv, INPUT(in_place), counts, starts, T, in, counts, starts, T);
    if (variant == 2) CALL(MPI_Alltoallw, MPI_Ialltoallw, INPUT(in_place), counts, offsets, types, in, counts, offsets, types);
    EACH(r, ranks) CHECK(holds(starts[r], data(r, starts[me]), counts[r]));
}

static void reduce(int is_for_all) {
    int receives = is_for_all || me == root;
    prepare(n, receives ? n : 0, in_place && receives);
    if (is_for_all) CALL(MPI_Allreduce, MPI_Iallreduce, INPUT(in_place), in, n, T, op);
    else CALL(MPI_Reduce, MPI_Ireduce, INPUT(in_place && receives), in, n, T, op, root);
    CHECK(!receives || holds(0, reduced(ranks, 0, n), n));
}

static void reduce_scatter(int is_uneven) {
    long total = 0;
    lay_out(is_uneven, root);
    EACH(r, ranks) starts[r] = total, total += counts[r];
    prepare(total, counts[me], in_place);
    if (is_uneven) CALL(MPI_Reduce_scatter, MPI_Ireduce_scatter, INPUT(in_place), in, counts, T, op);
    else CALL(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, INPUT(in_place), in, n, T, op);
    CHECK(holds(0, reduced(ranks, starts[me], counts[me]), counts[me]));
}

static void scan(int is_inclusive) {
    prepare(n, n, in_place);
    if (is_inclusive) CALL(MPI_Scan, MPI_Iscan, INPUT(in_place), in, n, T, op);
    else CALL(MPI_Exscan, MPI_Iexscan, INPUT(in_place), in, n, T, op);
    CHECK(me + is_inclusive == 0 || holds(0, reduced(me + is_inclusive, 0, n), n));
}

static const struct call {
    const char *name;
    void (*make)(int variant);
    int variant, has_blocks;
} calls[] = {
    {"bcast", bcast, 0, 0},         {"reduce", reduce, 0, 0},       {"allreduce", reduce, 1, 0},
    {"exscan", scan, 0, 0},         {"scan", scan, 1, 0},           {"gather", gather, 0, 1},
    {"gatherv", gather, 1, 1},      {"allgather", gather, 2, 1},    {"allgatherv", gather, 3, 1},
    {"scatter", scatter, 0, 1},     {"scatterv", scatter, 1, 1},    {"alltoall", alltoall, 0, 1},
    {"alltoallv", alltoall, 1, 1},  {"alltoallw", alltoall, 2, 1},  {"reduce_scatter_block", reduce_scatter, 0, 1},
    {"reduce_scatter", reduce_scatter, 1, 1},
};

static void name_the_call(void) {
    if (*what) fprintf(stderr, "in %s\n", what);
}

static void make(const struct call *call, MPI_Op commutative) {
    op = T == MPI_UINT32_T ? MPI_BXOR : lrand48() % 2 ? composition : commutative;
    form = lrand48() % 3, in_place = lrand48() % 2, root = lrand48() % ranks;
    snprintf(what, sizeof what, "%s of %d x %ld bytes, form %d, in place %d, commutative %d, root %d, at rank %d of %d",
             call->name, n, element.bytes, form, in_place, op != composition, root, me, ranks);
    EACH(round, form == PERSISTENT ? 2 : 1) {
        salt = lrand48() % SALTS;
        call->make(call->variant);
        CHECK(in[guarded * element.extent] == GAP);
    }
    if (form == PERSISTENT) MPI_Request_free(&request);
    *what = 0;
}

/* The lengths in bytes at which something changes. A board's capacity depends on the number of ranks on its host. */
enum { EDGES = 25 };
static long edge(int index) {
    const long board = size > 32 ? 480 * K : size > 8 ? K * K : 2 * K * K, few = ranks < 16 ? ranks : 16;
    const long edges[EDGES] = {
        32, 64, 96, 256, K, 2 * K, 8 * K, 32 * K, 64 * K, 112 * K, 128 * K, 224 * K, 256 * K, 264 * K, 528 * K,
        12 * K / few, 12 * K / few / ranks, 16 * K / ranks, 32 * K / ranks, K * ranks, 4 * K * ranks,
        board / 2 / ranks, board / 2 / ranks & ~63, board / 8, board / 4,
    };
    return edges[index];
}

int main(int argc, char **argv) {
    start();
    CHECK(argc == 3 && size <= MOST_RANKS);
    const int seed = atoi(argv[1]), one_in = atoi(argv[2]);
    atexit(name_the_call);
    request = MPI_REQUEST_NULL;
    const long room = MOST_BYTES + 64 * K * MOST_RANKS;
    noise = malloc(room), result = malloc(room), out = malloc(2 * room), in = malloc(2 * room);
    EACH(i, room / 8) {
        uint64_t x = (i + 1) * 0x9e3779b97f4a7c15;
        ((uint64_t *)noise)[i] = (x ^ x >> 29) * 0xbf58476d1ce4e5b9;
    }
    EACH(i, LENGTH(elements)) {
        MPI_Datatype dense;
        elements[i].type = MPI_UINT32_T;
        if (elements[i].bytes == 4) continue;
        MPI_Type_contiguous(elements[i].bytes, MPI_BYTE, &dense);
        MPI_Type_create_resized(dense, 0, elements[i].extent, &elements[i].type);
        MPI_Type_commit(&elements[i].type);
    }
    MPI_Op commutative;
    MPI_Op_create(compose_op, 0, &composition);
    MPI_Op_create(xor_op, 1, &commutative);

    /* The world, the world shuffled, and all ranks but two shuffled. Those two wait meanwhile. */
    MPI_Comm comms[] = {WORLD, WORLD, MPI_COMM_NULL, MPI_COMM_NULL};
    srand48(seed * MOST_RANKS + rank);
    MPI_Comm_split(WORLD, 0, lrand48(), &comms[2]);
    MPI_Comm_split(WORLD, size > 4 && (rank == 0 || rank == size / 2) ? MPI_UNDEFINED : 0, lrand48(), &comms[3]);

    /* After the edges come the largest elements that boards of each capacity take, and then larger ones. */
    long number = 0;
    EACH(index, EDGES + LENGTH(elements) - SMALL) for (int offset = -1; offset <= 1; offset++) EACH(which, LENGTH(calls)) {
        srand48(seed * 1000003L + number++);
        if (lrand48() % one_in || (comm = comms[lrand48() % LENGTH(comms)]) == MPI_COMM_NULL) continue;
        MPI_Comm_rank(comm, &me);
        MPI_Comm_size(comm, &ranks);
        element = elements[index >= EDGES ? SMALL + index - EDGES : lrand48() % (offset ? SMALL : POWERS_OF_TWO)];
        n = index >= EDGES ? 1 + (1 + offset) * (1 + 300 * K / element.bytes) : edge(index) / element.bytes + offset;
        if (n >= 0 && n * element.bytes * (calls[which].has_blocks ? ranks : 1) <= MOST_BYTES) make(&calls[which], commutative);
    }
    return MPI_Finalize();
}
