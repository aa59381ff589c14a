/* Leans on the engine in the way that argv[1] names. */
#define _GNU_SOURCE
#include "check.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { LARGE = 1 << 20 };
static int out[2 * LARGE], in[2 * LARGE];

static void fill(int salt) { for (int i = 0; i < 2 * LARGE; i++) out[i] = i + salt; }

/* What a container does. */
static void refuse_kernel_copies(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){5, rules}));
}

/* Rank 2 is refused from the start, rank 1 midway, and rank 0 never. */
static void refused(void) {
    for (int round = 0; round < 12; round++) {
        if (rank && round == 6 * (2 - rank)) refuse_kernel_copies();
        int step = round % 2 + 1;
        fill(round);
        MPI_Sendrecv(out, LARGE, MPI_INT, (rank + step) % 3, 0, in, LARGE, MPI_INT, (rank + 3 - step) % 3, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(!memcmp(in, out, LARGE * sizeof *in));
    }
}

/* One side stays out of MPI until the other says, through a file, that the transfer is over. */
static void away(const char *flag) {
    MPI_Datatype strided;
    MPI_Type_vector(LARGE / 4, 4, 8, MPI_INT, &strided);
    MPI_Type_commit(&strided);
    for (int round = 0; round < 4; round++) {
        int absent = round % 2, is_strided = round / 2;
        MPI_Request request;
        fill(round);
        if (rank == 0) MPI_Isend(out, is_strided ? 1 : LARGE, is_strided ? strided : MPI_INT, 1, 0, WORLD, &request);
        else MPI_Irecv(in, LARGE, MPI_INT, 0, 0, WORLD, &request);
        if (rank == absent) while (unlink(flag)) usleep(1000);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (rank != absent) close(creat(flag, 0600));
        for (int i = 0; rank == 1 && i < LARGE; i++) CHECK(in[i] == round + i + is_strided * (i / 4 * 4));
        MPI_Barrier(WORLD);
    }
}

/* Rank 0 sends 256 MiB while rank 1 waits for something else. Run it with a small cap. */
static void flood(void) {
    enum { MESSAGES = 1 << 16, INTS = 1 << 10 };
    struct rusage before, after;
    getrusage(RUSAGE_SELF, &before);
    if (rank == 2) usleep(300000), MPI_Send(NULL, 0, MPI_INT, 1, 1, WORLD);
    if (rank == 1) MPI_Recv(NULL, 0, MPI_INT, 2, 1, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; rank < 2 && i < MESSAGES; i++) {
        if (rank == 0) out[0] = i, MPI_Send(out, INTS, MPI_INT, 1, 0, WORLD);
        else MPI_Recv(in, INTS, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE), CHECK(in[0] == i);
    }
    getrusage(RUSAGE_SELF, &after);
    CHECK(after.ru_maxrss - before.ru_maxrss < 32 << 10);
}

/* Far past the cap, nonblocking sends must still let a barrier through. */
static void backlog(void) {
    enum { MESSAGES = 500, INTS = 50000 };
    MPI_Request requests[MESSAGES];
    fill(0);
    for (int i = 0; rank == 0 && i < MESSAGES; i++) MPI_Isend(out + i, i % 2 ? INTS : 1, MPI_INT, 1, 0, WORLD, &requests[i]);
    MPI_Barrier(WORLD);
    for (int i = 0; rank == 1 && i < MESSAGES; i++) MPI_Recv(in, INTS, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE), CHECK(in[0] == i);
    if (rank == 0) MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
}

/* Rank 1 is in MPI_Finalize by the time that rank 0 needs it. */
static void late(void) {
    MPI_Request request;
    if (rank == 1) MPI_Irecv(in, LARGE, MPI_INT, 0, 0, WORLD, &request), MPI_Request_free(&request);
    if (rank != 0) return;
    usleep(50000);
    MPI_Send(out, LARGE, MPI_INT, 1, 0, WORLD);
    MPI_Issend(out, 1, MPI_INT, 1, 1, WORLD, &request);
    CHECK(was_cancelled(&request));
    MPI_Isendrecv(out, 1, MPI_INT, 1, 2, in, 1, MPI_INT, 1, 2, WORLD, &request);
    CHECK(was_cancelled(&request));
}

/* A flush waits for its messages whatever other flushes do, and threads can be asked for while a receive is pending. */
static void pending(void) {
    MPI_Request flushes[2], receive;
    MPI_Session session;
    MPI_Info threads;
    int done;
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    MPI_Bsend(out, LARGE, MPI_INT, rank, 0, WORLD);
    MPI_Irecv(in + LARGE, LARGE, MPI_INT, rank, 1, WORLD, &receive);
    for (int i = 0; i < 2; i++) MPI_Buffer_iflush(&flushes[i]), MPI_Test(&flushes[i], &done, MPI_STATUS_IGNORE), CHECK(!done);
    usleep(50000);
    MPI_Info_create(&threads);
    MPI_Info_set(threads, "thread_level", "MPI_THREAD_MULTIPLE");
    MPI_Session_init(threads, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Recv(in, LARGE, MPI_INT, rank, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Waitall(2, flushes, MPI_STATUSES_IGNORE);
    CHECK(was_cancelled(&receive));
    MPI_Session_finalize(&session);
}

static void everyone(void) {
    MPI_Request *requests = malloc(2 * size * sizeof *requests);
    for (int round = 0; round < 2; round++) {
        for (int peer = 0; peer < size; peer++) {
            out[peer] = rank * size + peer + round;
            MPI_Irecv(&in[peer], 1, MPI_INT, peer, 0, WORLD, &requests[peer]);
            MPI_Isend(&out[peer], 1, MPI_INT, peer, 0, WORLD, &requests[size + peer]);
        }
        MPI_Waitall(2 * size, requests, MPI_STATUSES_IGNORE);
        for (int peer = 0; peer < size; peer++) CHECK(in[peer] == peer * size + rank + round);
    }
}

enum { THREADS = 5, SHARE = 100000 };
static MPI_Comm comms[THREADS];

/* Each thread has a communicator of its own, and shares the world with the others. */
static void *converse(void *number) {
    int t = (long)number, *mine = out + t * SHARE, *theirs = in + t * SHARE, total;
    for (int round = 0; round < 120; round++) {
        int len = round % 20 ? 1 + round : SHARE, previous = (rank + size - 1) % size;
        MPI_Request request;
        mine[0] = mine[len - 1] = rank + round;
        MPI_Iallreduce(&round, &total, 1, MPI_INT, MPI_SUM, comms[t], &request);
        MPI_Sendrecv(mine, len, MPI_INT, (rank + 1) % size, t, theirs, len, MPI_INT, previous, t, round % 2 ? WORLD : comms[t], MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(theirs[0] == previous + round && theirs[len - 1] == previous + round && total == size * round);
    }
    return NULL;
}

static void threads(void) {
    pthread_t ids[THREADS];
    for (long t = 0; t < THREADS; t++) MPI_Comm_dup(WORLD, &comms[t]);
    for (long t = 0; t < THREADS; t++) pthread_create(&ids[t], NULL, converse, (void *)t);
    for (long t = 0; t < THREADS; t++) pthread_join(ids[t], NULL);
}

int main(int argc, char **argv) {
    int wanted = strcmp(argv[1], "threads") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, provided;
    MPI_Init_thread(&argc, &argv, wanted, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    CHECK(provided == wanted);
    if (!strcmp(argv[1], "refused")) refused();
    else if (!strcmp(argv[1], "away")) away(argv[2]);
    else if (!strcmp(argv[1], "flood")) flood();
    else if (!strcmp(argv[1], "backlog")) backlog();
    else if (!strcmp(argv[1], "late")) late();
    else if (!strcmp(argv[1], "pending")) pending();
    else if (!strcmp(argv[1], "everyone")) everyone();
    else threads();
    return MPI_Finalize();
}
