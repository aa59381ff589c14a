/* Repeats work, and checks that the process holds no more at the end than early on:  growth operations|sessions COUNT */
#include "check.h"
#include "holdings.h"

#include <unistd.h>

enum { BATCH = 100, LONG = 100000 };

/* A round of messages and collectives, with an object of most kinds made and freed. Returns the number of operations. */
static long work(MPI_Comm parent, long round) {
    static int out[LONG], in[LONG];
    MPI_Request requests[2 * BATCH];
    MPI_Datatype type;
    MPI_Group group;
    MPI_Info info;
    MPI_Comm comm;
    int next = (rank + 1) % size, previous = (rank + size - 1) % size, is_rare = round % 64 == 0, sum, *memory;
    /* Freed handles rest for a while, so their tables first grow to a fixed length. */
    for (int i = 0; round == 0 && i < 100000; i++) {
        MPI_Irecv(in, 1, MPI_INT, rank, 0, parent, &requests[0]), CHECK(was_cancelled(&requests[0]));
        MPI_Info_create(&info), MPI_Info_free(&info);
    }
    MPI_Comm_group(parent, &group);
    if (round % 3 == 0) MPI_Comm_dup(parent, &comm);
    else if (round % 3 == 1) MPI_Comm_split(parent, 0, rank, &comm);
    else MPI_Comm_create_group(parent, group, round, &comm);
    MPI_Group_free(&group);
    MPI_Comm_set_errhandler(comm, round % 2 ? MPI_ERRORS_ARE_FATAL : MPI_ERRORS_RETURN);
    MPI_Type_vector(2, 1, 2, MPI_INT, &type), MPI_Type_commit(&type);
    MPI_Comm_group(comm, &group), MPI_Info_create(&info), MPI_Info_set(info, "key", "value");
    out[0] = round;
    for (int i = 0; i < BATCH; i++) (i % 16 ? MPI_Isend : MPI_Issend)(out, 1, i % 4 ? MPI_INT : type, next, round + i, comm, &requests[i]);
    for (int i = BATCH; i--;) MPI_Irecv(in + 2 * i, 2, MPI_INT, i % 8 ? previous : MPI_ANY_SOURCE, round + i, comm, &requests[BATCH + i]);
    MPI_Waitall(2 * BATCH, requests, MPI_STATUSES_IGNORE);
    MPI_Allreduce_init(in, &sum, 1, MPI_INT, MPI_SUM, comm, info, &requests[0]), MPI_Start(&requests[0]);
    MPI_Ibarrier(comm, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE), MPI_Request_free(&requests[0]);
    CHECK(sum == size * round);
    if (is_rare) {
        MPI_Win win;
        MPI_Alloc_mem(sizeof out, info, &memory);
        MPI_Sendrecv(out, LONG, MPI_INT, next, 0, memory, LONG, MPI_INT, previous, 0, comm, MPI_STATUS_IGNORE);
        MPI_Free_mem(memory);
        if (round % 128) MPI_Win_allocate(sizeof in, sizeof *in, info, comm, &memory, &win);
        else MPI_Win_create(memory = in, sizeof in, sizeof *in, info, comm, &win);
        MPI_Win_fence(0, win), MPI_Put(&rank, 1, MPI_INT, next, 1, 1, MPI_INT, win), MPI_Win_fence(0, win);
        CHECK(memory[1] == previous);
        MPI_Win_free(&win);
    }
    MPI_Info_free(&info), MPI_Group_free(&group), MPI_Type_free(&type), MPI_Comm_free(&comm);
    return (2 * BATCH + 2) * size;
}

/* A rank's first long wait starts the thread that watches its network, which has descriptors of its own. */
static void keep_each_rank_waiting(void) {
    for (int late = 0; late < size; late++) {
        MPI_Barrier(WORLD);
        if (rank == late) usleep(200000);
    }
    MPI_Barrier(WORLD);
}

static long in_the_world(long round) { return work(WORLD, round); }

static long in_a_session(long round) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    int total, one = 1;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    char tag[32];
    sprintf(tag, "growth %ld", round / 2);
    MPI_Comm_create_from_group(group, tag, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_rank(comm, &rank), MPI_Comm_size(comm, &size);
    MPI_Allreduce(&one, &total, 1, MPI_INT, MPI_SUM, comm);
    CHECK(total == size);
    if (round % 32 == 0) work(comm, round);
    MPI_Comm_free(&comm), MPI_Group_free(&group), MPI_Session_finalize(&session);
    return 1;
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    long (*repeat)(long) = strcmp(argv[1], "sessions") ? in_the_world : in_a_session;
    long count = atol(argv[2]), done = 0, round = 0;
    if (repeat == in_the_world) start(), keep_each_rank_waiting();
    while (done < count / 4) done += repeat(round++);
    Holdings early = holdings();
    while (done < count) done += repeat(round++);
    Holdings late = holdings();
    printf("rank %d grew by %ld bytes of heap, %ld KiB in all, %ld mappings, %ld descriptors and %ld threads\n", rank, late.heap - early.heap,
           late.private_kib - early.private_kib, late.mappings - early.mappings, late.descriptors - early.descriptors, late.threads - early.threads);
    /* A queue may reach its full length late, and the helper thread start late. The least leak in each round exceeds this. */
    CHECK(late.heap - early.heap < 128 << 10 && late.private_kib - early.private_kib < 8 << 10);
    CHECK(late.mappings - early.mappings < 8 && late.descriptors <= early.descriptors && late.threads - early.threads <= 1);
    return repeat == in_the_world ? MPI_Finalize() : 0;
}
