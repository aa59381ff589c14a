/* Memory from MPI_Alloc_mem, which the ranks of a host map, must behave like any other.
 *
 *   alloc_mem CASE...
 */
#include <malloc.h>
#include <stdint.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

#define EACH(i, n) for (long i = 0; i < (n); i++)
#define IGNORE MPI_STATUS_IGNORE
enum { K = 1 << 10, M = 1 << 20 };
static const int LENGTHS[] = {1, 4096, 4097, 30001, 131071, 131072, 262145, 3 * M + 5};
static int next, previous;

static char value(int salt, long i) { return salt * 31 + i + i / 251; }
static char *filled(char *bytes, long len, int salt) {
    EACH(i, len) bytes[i] = value(salt, i);
    return bytes;
}
static int holds(const char *bytes, long len, int salt) {
    EACH(i, len) if (bytes[i] != value(salt, i)) return 0;
    return 1;
}
static char *from_mpi(long len) {
    char *bytes;
    MPI_Alloc_mem(len, MPI_INFO_NULL, &bytes);
    return bytes;
}
/* MPI_Free_mem takes either kind. */
static char *take(int is_from_mpi, long len) { return is_from_mpi ? from_mpi(len) : malloc(len); }

static long shared_kib(void) {
    long kib = -1;
    char line[200];
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status)) sscanf(line, "RssShmem: %ld", &kib);
    fclose(status);
    return kib;
}

/* Each pairing of the two kinds of memory, one way and in an exchange, expected and not. */
static void messages(void) {
    EACH(step, 8 * 4 * 4) {
        int len = LENGTHS[step % 8], kinds = step / 8 % 4, way = step / 32;
        char *out = filled(take(kinds & 1, len + 3), len + 3, rank + step), *in = filled(take(kinds & 2, len + 9), len + 9, 0);
        MPI_Request request;
        if (way == 0) MPI_Sendrecv(out, len, MPI_CHAR, next, 0, in, len + 8, MPI_CHAR, previous, 0, WORLD, IGNORE);
        else if (way == 1) {
            MPI_Issend(out, len, MPI_CHAR, next, 0, WORLD, &request);
            MPI_Probe(previous, 0, WORLD, IGNORE), MPI_Recv(in, len, MPI_CHAR, previous, 0, WORLD, IGNORE), MPI_Wait(&request, IGNORE);
        } else {
            if (rank > 0) MPI_Recv(in, len, MPI_CHAR, previous, 0, WORLD, IGNORE);
            MPI_Isend(out, len, MPI_CHAR, next, 0, WORLD, &request);
            if (way == 3) usleep(2000);
            MPI_Wait(&request, IGNORE), filled(out, len, 0);
            if (rank == 0) MPI_Recv(in, len, MPI_CHAR, previous, 0, WORLD, IGNORE);
        }
        CHECK(holds(in, len, previous + step) && in[len] == value(0, len));
        MPI_Free_mem(out), MPI_Free_mem(in);
    }
}

/* What is short enough to be eager from other memory needs no receive to complete from this. */
static void eager(void) {
    enum { LEN = 200 * K };
    char *out = from_mpi(LEN), *in = from_mpi(LEN);
    EACH(tag, 5) MPI_Send(filled(out, LEN, rank + tag), LEN, MPI_CHAR, next, tag, WORLD);
    for (int tag = 5; tag--;) MPI_Recv(in, LEN, MPI_CHAR, previous, tag, WORLD, IGNORE), CHECK(holds(in, LEN, previous + tag));
}

static void truncated(void) {
    char *out = filled(from_mpi(M), M, rank), *in = from_mpi(M);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int len = 0; len < M / 2; len = 3 * len + 1000) {
        memset(in, 1, M);
        CHECK_CLASS(MPI_Sendrecv(out, 2 * len + 9000, MPI_CHAR, next, 0, in, len, MPI_CHAR, previous, 0, WORLD, IGNORE), MPI_ERR_TRUNCATE);
        CHECK(holds(in, len, previous) && in[len] == 1);
    }
}

/* The target waits in a barrier, and so shares the copy, or sleeps outside MPI. Rank 2 exposes nothing. */
static void windows(void) {
    EACH(step, 8 * 4) {
        unsigned len = LENGTHS[step % 8], is_allocated = step / 8 % 2, is_asleep = step / 16, own = rank == 2 ? 0 : len;
        char *block = from_mpi(len + 7), *exposed = block + 7, *local = from_mpi(len);
        MPI_Win win;
        if (is_allocated) MPI_Win_allocate(own, 1, MPI_INFO_NULL, WORLD, &exposed, &win);
        else MPI_Win_create(exposed, own, 1, MPI_INFO_NULL, WORLD, &win);
        MPI_Win_lock_all(0, win);
        EACH(round, rank == 0 ? 4 : 0) {
            MPI_Put(filled(local, len, step + round), len, MPI_CHAR, 1, 0, len, MPI_CHAR, win), MPI_Win_flush(1, win);
            MPI_Get(memset(local, 0, len), len, MPI_CHAR, 1, 0, len, MPI_CHAR, win), MPI_Win_flush(1, win);
            CHECK(holds(local, len, step + round));
        }
        if (is_asleep && rank == 1) usleep(5000);
        MPI_Barrier(WORLD), MPI_Win_sync(win);
        CHECK(rank != 1 || holds(exposed, len, step + 3));
        MPI_Win_unlock_all(win), MPI_Win_free(&win), MPI_Free_mem(block), MPI_Free_mem(local);
    }
}

static void fork_at_exit(void) {
    if (fork() == 0) _exit(0);
    wait(NULL);
}

static void forks(void) {
    char *sparse = from_mpi(512L * M), *bytes = filled(from_mpi(M), M, 1), byte;
    int pipe_ends[2], status;
    long before = (sparse[300L * M] = 7, shared_kib());
    CHECK(pipe(pipe_ends) == 0 && atexit(fork_at_exit) == 0);
    pid_t child = fork();
    if (child == 0) {
        int is_a_copy = read(pipe_ends[0], &byte, 1) == 1 && holds(bytes, M, 1) && sparse[300L * M] == 7;
        filled(bytes, M, 3), sparse[400L * M] = 8;
        if (fork() == 0) _exit(!holds(bytes, M, 3) || sparse[400L * M] != 8);
        MPI_Free_mem(sparse);
        _exit(!is_a_copy || wait(&status) < 0 || status != 0);
    }
    filled(bytes, M, 2);
    CHECK(write(pipe_ends[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
    CHECK(holds(bytes, M, 2) && sparse[300L * M] == 7 && shared_kib() < before + 4 * K);
}

/* Open MPI and MPICH let this pass. */
static void given_to_libc(void) {
    EACH(step, 8) {
        int len = LENGTHS[step];
        free(filled(from_mpi(len), len, 1));
        char *longer = realloc(filled(from_mpi(len), len, 2), 2 * len + 9000);
        CHECK(holds(longer, len, 2));
        free(filled(longer, 2 * len + 9000, 3));
    }
    long before = shared_kib();
    EACH(step, 100) free(memset(from_mpi(4 * M), 1, 4 * M));
    CHECK(shared_kib() < before + 140 * K);
}

static void footprint(void) {
    enum { MANY = 100000 };
    static char *blocks[MANY];
    long before = shared_kib();
    EACH(i, MANY) *(blocks[i] = from_mpi(i < MANY - 5000 ? 24 : 20 * K)) = 1;
    CHECK(shared_kib() < before + 20 * K);
    EACH(i, MANY) MPI_Free_mem(blocks[i]);
    EACH(i, 10) memset(blocks[i] = from_mpi(10 * M), 1, 10 * M);
    EACH(i, 10) MPI_Free_mem(blocks[i]);
    CHECK(shared_kib() < before + 40 * K);
}

static void aligned(void) {
    for (long alignment = 1; alignment <= M; alignment *= 4) {
        char text[20], *bytes;
        MPI_Info info;
        snprintf(text, sizeof text, "%ld", alignment);
        MPI_Info_create(&info), MPI_Info_set(info, "mpi_minimum_memory_alignment", text);
        MPI_Alloc_mem(100 * K, info, &bytes);
        CHECK((uintptr_t)filled(bytes, 100 * K, 1) % alignment == 0);
        MPI_Free_mem(bytes), MPI_Info_free(&info);
    }
}

static void shared(void) {
    long before = shared_kib();
    memset(from_mpi(8 * M), 1, 8 * M);
    if (rank == 0) puts(shared_kib() > before + 7 * K ? "shared" : "private");
}

#define NAMED(name) {#name, name}

int main(int argc, char **argv) {
    const struct { const char *name; void (*run)(void); } cases[] = {
        NAMED(messages), NAMED(eager), NAMED(truncated), NAMED(windows), NAMED(forks), NAMED(given_to_libc),
        NAMED(footprint), NAMED(aligned), NAMED(shared)};
    int ran = 0;
    start();
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    char *lasting = filled(from_mpi(M), M, 9);
    EACH(a, argc) EACH(i, (long)(sizeof cases / sizeof *cases)) if (!strcmp(argv[a], cases[i].name)) cases[i].run(), ran++;
    MPI_Finalize();
    CHECK(ran == argc - 1 && holds(lasting, M, 9));
}
