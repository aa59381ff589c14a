/* One rank makes another collective call than the rest.
 *
 *   disagreements fatal|return RANK ITS_CALL THEIR_CALL     where a call is NAME,COUNT,ROOT,sum|max
 *
 * A rank whose call succeeds says "wrong" unless all whose data it needs made the same call, and its result is right. With
 * `return`, a rank prints its error, and all go on to correct collectives. */
#include "check.h"

#define EACH(i, n) for (long i = 0; i < (n); i++)
#define IS(call, text) (!strcmp((call).name, text))

struct call {
    char name[20], op[4];
    int count, root;
};

static struct call its, theirs;
static int dissenter, *out, *in;

static struct call parse(const char *text) {
    struct call call = {.op = "sum", .count = 1};
    CHECK(sscanf(text, "%19[a-z_],%d,%d,%3s", call.name, &call.count, &call.root, call.op) > 0);
    return call;
}

static struct call call_of(int who) { return who == dissenter ? its : theirs; }

static int value(int owner, long i) { return 1000 * (owner + 1) + i % 997; }

static int make(struct call call) {
    MPI_Op op = strcmp(call.op, "max") ? MPI_SUM : MPI_MAX;
    int n = call.count;
    EACH(i, (long)n * size) out[i] = value(rank, i), in[i] = IS(call, "bcast") && rank == call.root ? out[i] : -1;
    if (IS(call, "barrier")) return MPI_Barrier(WORLD);
    if (IS(call, "bcast")) return MPI_Bcast(in, n, MPI_INT, call.root, WORLD);
    if (IS(call, "gather")) return MPI_Gather(out, n, MPI_INT, in, n, MPI_INT, call.root, WORLD);
    if (IS(call, "scatter")) return MPI_Scatter(out, n, MPI_INT, in, n, MPI_INT, call.root, WORLD);
    if (IS(call, "allgather")) return MPI_Allgather(out, n, MPI_INT, in, n, MPI_INT, WORLD);
    if (IS(call, "alltoall")) return MPI_Alltoall(out, n, MPI_INT, in, n, MPI_INT, WORLD);
    if (IS(call, "reduce")) return MPI_Reduce(out, in, n, MPI_INT, op, call.root, WORLD);
    if (IS(call, "allreduce")) return MPI_Allreduce(out, in, n, MPI_INT, op, WORLD);
    if (IS(call, "reduce_scatter")) return MPI_Reduce_scatter_block(out, in, n, MPI_INT, op, WORLD);
    if (IS(call, "scan")) return MPI_Scan(out, in, n, MPI_INT, op, WORLD);
    CHECK(IS(call, "receive"));
    return MPI_Recv(in, 1, MPI_INT, call.root, 0, WORLD, MPI_STATUS_IGNORE);
}

static int needs(struct call call, int other) {
    if (IS(call, "bcast") || IS(call, "scatter")) return other == call.root;
    if (IS(call, "gather") || IS(call, "reduce")) return rank == call.root;
    return !IS(call, "scan") || other <= rank;
}

/* Data that is only moved may go into more room than it needs. */
static int is_right(struct call own) {
    int reduces = strstr(own.name, "reduce") || IS(own, "scan"), is_scattered = IS(own, "scatter") || IS(own, "alltoall");
    EACH(other, size) {
        struct call call = call_of(other);
        if (!needs(own, other)) continue;
        if (!IS(call, own.name) || call.root != own.root || strcmp(call.op, own.op)) return 0;
        if (reduces ? call.count != own.count : call.count > own.count) return 0;
        const int *block = in + (IS(own, "bcast") || IS(own, "scatter") ? 0 : other * own.count);
        EACH(i, reduces || IS(own, "barrier") ? 0 : call.count)
            if (block[i] != value(other, (is_scattered ? (long)rank * call.count : 0) + i)) return 0;
    }
    EACH(i, reduces && needs(own, rank) ? own.count : 0) {
        long index = (IS(own, "reduce_scatter") ? (long)rank * own.count : 0) + i, expected = 0;
        EACH(other, size) if (needs(own, other)) expected = (strcmp(own.op, "max") ? expected : 0) + value(other, index);
        if (in[i] != expected) return 0;
    }
    return 1;
}

int main(int argc, char **argv) {
    start();
    CHECK(argc == 5);
    const int goes_on = !strcmp(argv[1], "return"), counts[] = {1, 20000};
    dissenter = atoi(argv[2]), its = parse(argv[3]), theirs = parse(argv[4]);
    const long room = (long)(its.count + theirs.count + counts[1]) * size;
    out = malloc(room * sizeof *out), in = malloc(room * sizeof *in);
    if (goes_on) MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);

    int code = make(call_of(rank)), class = class_of(code);
    CHECK(class == MPI_SUCCESS || class == MPI_ERR_NOT_SAME || class == MPI_ERR_TRUNCATE);
    if (class != MPI_SUCCESS) printf("rank %d: error\n", rank);
    else if (!is_right(call_of(rank))) printf("rank %d: wrong\n", rank);

    /* Enough calls to come round to whatever the failed one has left behind. */
    const char *names[] = {"allreduce", "bcast", "alltoall", "gather", "scan", "barrier", "allgather"};
    EACH(step, goes_on ? 140 : 0) {
        its = parse(names[step % 7]);
        its.count = counts[step % 10 == 9], its.root = step % size, theirs = its;
        CHECK(make(its) == MPI_SUCCESS && is_right(its));
    }
    if (goes_on) printf("rank %d: went on\n", rank);
    MPI_Finalize();
}
