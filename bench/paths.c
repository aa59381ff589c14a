/* Times what the fast paths that mpibench does not reach are for:  mpirun -n RANKS paths CASE...
 *
 *   shorts      1 rank   packs every other short of 64 KiB
 *   aliased     1 rank   packs 64 KiB to a place 16 bytes further into its page
 *   runs        1 rank   writes 4,096 runs of 64 bytes to a file
 *   self        2 ranks  two threads of rank 0 send to their own rank, each on its own communicator
 *   unchanged   2 ranks  bounces 64 KiB of MPI_Alloc_mem's memory, which nothing rewrites
 *
 * Prints for each "CASE <tab> nanoseconds", the least of several batches. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BYTES = 64 << 10, RUNS = 4096, RUN = 64, MESSAGES = 10000, BATCHES = 9, STEPS = 20 };
static char *out, *in;
static int rank;
static MPI_Datatype every_other_short;
static MPI_File file;
static MPI_Comm comms[2];

static void shorts(void) { MPI_Pack(out, 1, every_other_short, in, BYTES, &(int){0}, MPI_COMM_SELF); }
static void aliased(void) { MPI_Pack(out, BYTES, MPI_BYTE, in + 16, BYTES, &(int){0}, MPI_COMM_SELF); }
static void runs(void) { MPI_File_write_at(file, 0, out, RUNS * RUN, MPI_BYTE, MPI_STATUS_IGNORE); }

static void *converse(void *comm) {
    for (int i = 0, got; i < MESSAGES; i++)
        MPI_Sendrecv(&i, 1, MPI_INT, rank, 0, &got, 1, MPI_INT, rank, 0, *(MPI_Comm *)comm, MPI_STATUS_IGNORE);
    return NULL;
}

static void self(void) {
    pthread_t other;
    if (rank > 0) return;
    pthread_create(&other, NULL, converse, &comms[1]);
    converse(&comms[0]);
    pthread_join(other, NULL);
}

static void unchanged(void) {
    if (rank == 0) MPI_Send(out, BYTES, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    MPI_Recv(in, BYTES, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(out, BYTES, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
}

static const struct { const char *name; void (*step)(void); int operations; } CASES[] = {
    {"shorts", shorts, 1}, {"aliased", aliased, 1}, {"runs", runs, 1}, {"self", self, MESSAGES}, {"unchanged", unchanged, 2},
};

static double least_time(void (*step)(void)) {
    double least = 1e9;
    for (int batch = 0; batch < BATCHES; batch++) {
        double start = MPI_Wtime();
        for (int i = 0; i < STEPS; i++) step();
        double seconds = (MPI_Wtime() - start) / STEPS;
        if (seconds < least) least = seconds;
    }
    return least;
}

int main(int argc, char **argv) {
    MPI_Datatype gapped;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &(int){0});
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Alloc_mem(2 * RUNS * RUN, MPI_INFO_NULL, &out);
    memset(out, 1, 2 * RUNS * RUN), in = out + RUNS * RUN;
    MPI_Type_vector(BYTES / 4, 1, 2, MPI_SHORT, &every_other_short), MPI_Type_commit(&every_other_short);
    MPI_Type_vector(RUNS, RUN, 2 * RUN, MPI_BYTE, &gapped), MPI_Type_commit(&gapped);
    MPI_File_open(MPI_COMM_WORLD, "paths.data", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
    MPI_File_set_view(file, 0, MPI_BYTE, gapped, "native", MPI_INFO_NULL);
    MPI_Comm_dup(MPI_COMM_WORLD, &comms[0]), MPI_Comm_dup(MPI_COMM_WORLD, &comms[1]);
    for (int a = 1; a < argc; a++) {
        size_t found = 0, count = sizeof CASES / sizeof *CASES;
        while (found < count && strcmp(CASES[found].name, argv[a])) found++;
        if (found == count) fprintf(stderr, "there is no case %s\n", argv[a]), MPI_Abort(MPI_COMM_WORLD, 2);
        double seconds = least_time(CASES[found].step);
        if (rank == 0) printf("%s\t%.1f\n", argv[a], seconds * 1e9 / CASES[found].operations);
    }
    MPI_File_close(&file);
    return MPI_Finalize();
}
