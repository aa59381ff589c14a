/* Collectives whose ranks are far out of step, so that a board has no room for what its rank has to say. The arguments name
 * the cases. Needs three ranks or more. */
#include "check.h"

#include <pthread.h>
#include <unistd.h>

#define EACH(i, n) for (long i = 0; i < (n); i++)
#define IGNORE MPI_STATUS_IGNORE
enum { BCAST, SCATTER, GATHER, REDUCE, SCAN, ALLREDUCE, ALLGATHER, ALLTOALL, BARRIER, KINDS };
enum { BLOCKING, NONBLOCKING, PERSISTENT };

/* One collective with its buffers. No two have the same data. */
struct call {
    MPI_Comm comm;
    MPI_Request request;
    int kind, count, root, me;
    unsigned salt, *out, *in;
};

static unsigned value(const struct call *call, int owner, long i) { return (call->salt * 2654435761u + i) * (2 * owner + 1); }

static long blocks(const struct call *call) { return call->kind == BCAST || (call->kind >= REDUCE && call->kind <= ALLREDUCE) ? 1 : size; }

static void fill(struct call *call, unsigned salt) {
    call->salt = salt;
    EACH(i, call->count * blocks(call)) call->out[i] = value(call, call->me, i), call->in[i] = 0;
}

static struct call new_call(MPI_Comm comm, int kind, int count, int root, unsigned salt) {
    struct call call = {comm, MPI_REQUEST_NULL, kind, count, root};
    MPI_Comm_rank(comm, &call.me);
    call.out = malloc(2 * count * blocks(&call) * sizeof(unsigned)), call.in = call.out + count * blocks(&call);
    fill(&call, salt);
    return call;
}

static void make(struct call *call, int form) {
#define CALL(KIND, Blocking, Nonblocking, ...) \
    if (call->kind == KIND) \
        form == BLOCKING      ? Blocking(__VA_ARGS__) \
        : form == NONBLOCKING ? Nonblocking(__VA_ARGS__, &call->request) \
                              : Blocking##_init(__VA_ARGS__, MPI_INFO_NULL, &call->request)
    const MPI_Datatype T = MPI_UNSIGNED;
    unsigned *out = call->out, *in = call->in;
    int n = call->count, root = call->root;
    CALL(BCAST, MPI_Bcast, MPI_Ibcast, call->me == root ? out : in, n, T, root, call->comm);
    CALL(SCATTER, MPI_Scatter, MPI_Iscatter, out, n, T, in, n, T, root, call->comm);
    CALL(GATHER, MPI_Gather, MPI_Igather, out, n, T, in, n, T, root, call->comm);
    CALL(REDUCE, MPI_Reduce, MPI_Ireduce, out, in, n, T, MPI_SUM, root, call->comm);
    CALL(SCAN, MPI_Scan, MPI_Iscan, out, in, n, T, MPI_SUM, call->comm);
    CALL(ALLREDUCE, MPI_Allreduce, MPI_Iallreduce, out, in, n, T, MPI_SUM, call->comm);
    CALL(ALLGATHER, MPI_Allgather, MPI_Iallgather, out, n, T, in, n, T, call->comm);
    CALL(ALLTOALL, MPI_Alltoall, MPI_Ialltoall, out, n, T, in, n, T, call->comm);
    CALL(BARRIER, MPI_Barrier, MPI_Ibarrier, call->comm);
}

static void verify(const struct call *call) {
    const int kind = call->kind, me = call->me, is_root = me == call->root;
    const long n = call->count;
    if (kind == BCAST && !is_root) EACH(i, n) CHECK(call->in[i] == value(call, call->root, i));
    if (kind == SCATTER) EACH(i, n) CHECK(call->in[i] == value(call, call->root, me * n + i));
    if ((kind == GATHER && is_root) || kind == ALLGATHER || kind == ALLTOALL)
        EACH(r, size) EACH(i, n) CHECK(call->in[r * n + i] == value(call, r, (kind == ALLTOALL ? me * n : 0) + i));
    /* The first k odd numbers add up to k squared. */
    const unsigned operands = kind == SCAN ? me + 1 : size;
    if ((kind == REDUCE && is_root) || kind == SCAN || kind == ALLREDUCE)
        EACH(i, n) CHECK(call->in[i] == value(call, 0, i) * operands * operands);
}

static void finish(struct call *call) {
    MPI_Wait(&call->request, IGNORE);
    verify(call);
    if (call->request != MPI_REQUEST_NULL) MPI_Request_free(&call->request);
    free(call->out);
}

/* The same on all ranks. Most are short, and some take several chunks. */
static struct call nth_call(MPI_Comm comm, unsigned number) {
    unsigned dice = number * 2654435761u >> 8;
    int count = dice % 37 == 0 ? 70000 : dice % 5 == 0 ? 3000 : 1 + dice % 50;
    return new_call(comm, dice / 7 % KINDS, count, dice / 64 % size, number);
}

static void run(struct call call) {
    make(&call, BLOCKING);
    finish(&call);
}

/* The numbers below `count`, in an order of this rank's own. */
static int *shuffled(int count) {
    int *order = malloc(count * sizeof *order);
    EACH(i, count) {
        long other = lrand48() % (i + 1);
        order[i] = order[other], order[other] = i;
    }
    return order;
}

/* Every other one has its ranks in another order. */
static void new_comms(MPI_Comm *comms, int count) {
    EACH(i, count) i % 2 ? MPI_Comm_split(WORLD, 0, lrand48(), &comms[i]) : MPI_Comm_dup(WORLD, &comms[i]);
}

static void thousands_outstanding(void) {
    enum { COMMS = 30, CALLS = 3000 };
    static struct call calls[CALLS];
    MPI_Comm comms[COMMS];
    int started[COMMS] = {0}, *starts = shuffled(CALLS), *ends = shuffled(CALLS);
    new_comms(comms, COMMS);
    EACH(i, CALLS) {
        int comm = starts[i] % COMMS, number = comm + COMMS * started[comm]++;
        calls[number] = nth_call(comms[comm], number);
        make(&calls[number], NONBLOCKING);
    }
    EACH(i, 20) run(nth_call(WORLD, CALLS + i));
    EACH(i, CALLS) finish(&calls[ends[i]]);
}

static void persistent_in_any_order(void) {
    enum { CALLS = 150, ROUNDS = 6 };
    struct call calls[CALLS];
    MPI_Comm comms[2];
    new_comms(comms, 2);
    EACH(i, CALLS) calls[i] = nth_call(comms[i % 2], i), make(&calls[i], PERSISTENT);
    EACH(round, ROUNDS) {
        int *starts = shuffled(CALLS), *ends = shuffled(CALLS);
        EACH(i, CALLS) fill(&calls[starts[i]], round * CALLS + starts[i]), MPI_Start(&calls[starts[i]].request);
        EACH(i, CALLS) MPI_Wait(&calls[ends[i]].request, IGNORE), verify(&calls[ends[i]]);
    }
    EACH(i, CALLS) finish(&calls[i]);
}

/* The last rank comes only once all others have started every call. Then it is merely slow, and the calls block. */
static void late_reader(void) {
    enum { CALLS = 300 };
    static struct call calls[CALLS];
    const int counts[] = {1, 500, 9000}, last = size - 1;
    for (int kind = BCAST; kind <= SCAN; kind++) EACH(length, 3) {
        const int root = kind == GATHER || kind == REDUCE ? last : 0;
        if (rank == last) EACH(other, last) MPI_Recv(NULL, 0, MPI_INT, other, 0, WORLD, IGNORE);
        EACH(i, CALLS) calls[i] = new_call(WORLD, kind, counts[length], root, i), make(&calls[i], NONBLOCKING);
        if (rank != last) MPI_Send(NULL, 0, MPI_INT, last, 0, WORLD);
        EACH(i, CALLS) finish(&calls[i]);
        if (kind > SCATTER) continue;

        /* Longer than a writer waits for room. */
        if (rank == last) usleep(80000);
        EACH(i, CALLS) run(new_call(WORLD, kind, counts[length], root, CALLS + i));
        struct call again = new_call(WORLD, kind, counts[length], root, 0);
        make(&again, PERSISTENT);
        if (rank == last) usleep(80000);
        EACH(i, 20) fill(&again, i), MPI_Start(&again.request), MPI_Wait(&again.request, IGNORE), verify(&again);
        finish(&again);
    }
}

/* The last rank leaves a few broadcasts unread, one of them a whole board long, while it takes part in much else. */
static void unread_for_long(void) {
    const int counts[] = {1, 1000, 600000};
    MPI_Comm aside, comms[2];
    MPI_Comm_dup(WORLD, &aside);
    new_comms(comms, 2);
    struct call calls[3];
    EACH(length, 3) {
        calls[length] = new_call(aside, BCAST, counts[length], 0, length);
        if (rank != size - 1) make(&calls[length], NONBLOCKING);
        EACH(i, 150) run(nth_call(comms[i % 2], 1000 * length + i));
    }
    if (rank == size - 1) EACH(length, 3) make(&calls[length], NONBLOCKING);
    EACH(length, 3) finish(&calls[length]);
}

/* Each new communicator makes the same calls as the one before, whose notices may still be there, with other data. */
static void short_lived_communicators(void) {
    EACH(round, 200) {
        MPI_Comm comm;
        new_comms(&comm, 1);
        run(new_call(comm, round / 50 % 2 ? BCAST : GATHER, round < 100 ? 1 : 100, 0, round));
        MPI_Comm_free(&comm);
    }
}

enum { THREADS = 6 };
static MPI_Comm thread_comms[THREADS];

static void *run_many(void *comm) {
    const long first = 1000 * ((MPI_Comm *)comm - thread_comms);
    EACH(i, 100) {
        struct call beside = nth_call(*(MPI_Comm *)comm, first + 2 * i);
        make(&beside, NONBLOCKING);
        run(nth_call(beside.comm, first + 2 * i + 1));
        finish(&beside);
    }
    return NULL;
}

/* More threads than a process has boards. */
static void threads(void) {
    pthread_t ids[THREADS];
    new_comms(thread_comms, THREADS);
    EACH(i, THREADS) CHECK(!pthread_create(&ids[i], NULL, run_many, &thread_comms[i]));
    EACH(i, THREADS) pthread_join(ids[i], NULL);
}

/* Each rank in turn makes no MPI call until all others have finished a collective that needs it. */
static void progress_while_computing(void) {
    MPI_Win window;
    MPI_Aint bytes;
    _Atomic int *finished;
    MPI_Win_allocate_shared(rank ? 0 : sizeof *finished, 1, MPI_INFO_NULL, WORLD, &finished, &window);
    MPI_Win_shared_query(window, 0, &bytes, &(int){0}, &finished);
    if (rank == 0) *finished = 0;
    EACH(round, 2 * KINDS) {
        const int busy = round / 2 % size;
        struct call call = new_call(WORLD, round / 2, round % 2 ? 700000 / (round / 2 >= ALLGATHER ? size : 1) : 3, busy, round);
        MPI_Barrier(WORLD);
        make(&call, NONBLOCKING);
        while (rank == busy && *finished < (round + 1) * (size - 1)) usleep(200);
        finish(&call);
        *finished += rank != busy;
    }
    MPI_Win_free(&window);
}

int main(int argc, char **argv) {
    int level;
    MPI_Init_thread(NULL, NULL, argc > 1 && !strcmp(argv[1], "threads") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    srand48(rank);
    CHECK(argc > 1 && size >= 3);
    for (char **name = argv + 1; *name; name++) {
        if (!strcmp(*name, "outstanding")) thousands_outstanding();
        else if (!strcmp(*name, "persistent")) persistent_in_any_order();
        else if (!strcmp(*name, "late")) late_reader();
        else if (!strcmp(*name, "unread")) unread_for_long();
        else if (!strcmp(*name, "short-lived")) short_lived_communicators();
        else if (!strcmp(*name, "progress")) progress_while_computing();
        else CHECK(!strcmp(*name, "threads") && level == MPI_THREAD_MULTIPLE), threads();
    }
    return MPI_Finalize();
}
