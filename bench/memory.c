/* Has all pairs of ranks exchange messages, runs some collectives, and prints the memory that the ranks then hold.
 *
 * Prints the library's name once it has started, and at the end one line: the host's Shmem, and the sums over the ranks of
 * Pss_Shmem, Pss_Anon and page tables, all in KiB, and of mappings. The program's own buffers are freed by then. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
static const int BYTES[] = {8, 8, 16, 64, 64, 256, 512, 1024, 2048, 4000, 4000, 4000, 16384, 65536};
enum {
    MESSAGES = sizeof BYTES / sizeof *BYTES,
    WINDOW = 8,          /* peers at a time: with few cores, each wait costs a turn of every rank */
    VECTOR = 128 * 1024, /* longs in a long broadcast or reduction */
    BLOCK = 128,         /* longs for each rank in a long allgather or alltoall */
};

static int rank, ranks;

static void require(int holds, const char *fault) {
    if (holds) return;
    fprintf(stderr, "rank %d: %s\n", rank, fault);
    MPI_Abort(WORLD, 2);
}

/* Sends `out` to the ranks from `first` to `last` places ahead, and receives from those as far behind. */
static void exchange(int first, int last, const long *out, long *in) {
    MPI_Request requests[2 * WINDOW * MESSAGES], *next = requests;
    long *at = in;
    for (int shift = first; shift <= last; shift++)
        for (int m = 0; m < MESSAGES; at += BYTES[m++] / sizeof *at) {
            MPI_Irecv(at, BYTES[m], MPI_BYTE, (rank + ranks - shift) % ranks, m, WORLD, next++);
            MPI_Isend(out, BYTES[m], MPI_BYTE, (rank + shift) % ranks, m, WORLD, next++);
        }
    MPI_Waitall(next - requests, requests, MPI_STATUSES_IGNORE);
    for (int shift = first; shift <= last; shift++)
        for (int m = 0; m < MESSAGES; m++) {
            in += BYTES[m] / sizeof *in;
            require(in[-1] == (rank + ranks - shift) % ranks, "a message is wrong");
        }
}

static void collectives(int vector, int block, long *out, long *in) {
    long sum = ranks * (ranks - 1L) / 2;
    MPI_Reduce(out, in, vector, MPI_LONG, MPI_SUM, 0, WORLD);
    MPI_Bcast(in, vector, MPI_LONG, 0, WORLD);
    require(in[vector - 1] == sum, "reduce or broadcast is wrong");
    MPI_Allgather(out, block, MPI_LONG, in, block, MPI_LONG, WORLD);
    require(in[ranks * block - 1] == ranks - 1, "allgather is wrong");
    MPI_Allreduce(out, in, vector, MPI_LONG, MPI_SUM, WORLD);
    require(in[vector - 1] == sum, "allreduce is wrong");
    in[ranks * block - 1] = -1;
    MPI_Alltoall(out, block, MPI_LONG, in, block, MPI_LONG, WORLD);
    require(in[ranks * block - 1] == ranks - 1, "alltoall is wrong");
}

static void communicate(void) {
    long longs = VECTOR + (long)ranks * BLOCK; /* which holds a window of messages too */
    long *out = malloc(longs * sizeof *out), *in = malloc(longs * sizeof *in);
    require(out && in, "out of memory");
    for (long i = 0; i < longs; i++) out[i] = rank, in[i] = -1;
    for (int shift = 1; shift < ranks; shift += WINDOW)
        exchange(shift, (shift + WINDOW < ranks ? shift + WINDOW : ranks) - 1, out, in);
    /* Some libraries set up their shared areas only after a few calls. */
    for (int i = 0; i < 8; i++) collectives(1, 1, out, in);
    for (int i = 0; i < 2; i++) collectives(VECTOR, BLOCK, out, in);
    free(out), free(in);
}

static FILE *opened(const char *path) {
    FILE *file = fopen(path, "r");
    require(file != NULL, "cannot read /proc");
    return file;
}

static long field(const char *path, const char *name) {
    FILE *file = opened(path);
    char line[256];
    long value = -1;
    while (fgets(line, sizeof line, file))
        if (!strncmp(line, name, strlen(name))) value = atol(line + strlen(name));
    fclose(file);
    require(value >= 0, "this kernel does not report a figure");
    return value;
}

static long mappings(void) {
    FILE *file = opened("/proc/self/maps");
    long lines = 0;
    for (int c; (c = getc(file)) != EOF;) lines += c == '\n';
    fclose(file);
    return lines;
}

int main(int argc, char **argv) {
    static char library[MPI_MAX_LIBRARY_VERSION_STRING];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    MPI_Get_library_version(library, &(int){0});
    if (rank == 0) printf("# %.*s\n", (int)strcspn(library, "\n"), library), fflush(stdout);

    communicate();
    MPI_Barrier(WORLD);
    long own[] = {field("/proc/self/smaps_rollup", "Pss_Shmem:"), field("/proc/self/smaps_rollup", "Pss_Anon:"),
                  field("/proc/self/status", "VmPTE:"), mappings()}, all[4];
    MPI_Reduce(own, all, 4, MPI_LONG, MPI_SUM, 0, WORLD);
    if (rank == 0) printf("%ld %ld %ld %ld %ld\n", field("/proc/meminfo", "Shmem:"), all[0], all[1], all[2], all[3]);
    MPI_Barrier(WORLD); /* a rank that left would change the others' shares */
    return MPI_Finalize();
}
