/* What a host's shared memory grows to.
 *
 *   footprint communicators N    keeps N communicators alive, a multiple of 25, each of which has run a collective
 *   footprint pairs              has all pairs talk, and all ranks run long collectives
 *
 * Prints the KiB of shared memory for each rank, and the most shared mappings that any rank has. */
#include "check.h"

#define EACH(i, n) for (long i = 0; i < (n); i++)

/* A page counts for each process that has touched it in equal shares, so the sum over the ranks is what the host pays. */
static long shared_kib(void) {
    char line[256];
    long kib = -1;
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    while (fgets(line, sizeof line, file)) sscanf(line, "Pss_Shmem: %ld", &kib);
    fclose(file);
    CHECK(kib >= 0);
    return kib;
}

static long shared_mappings(void) {
    char line[4096], access[8];
    long count = 0;
    FILE *file = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, file)) count += sscanf(line, "%*s %7s", access) == 1 && !strcmp(access, "rw-s");
    fclose(file);
    return count;
}

/* A batch at a time, since on a loaded machine each meeting of the ranks takes long. */
static void communicators(int count) {
    enum { BATCH = 25, WORDS = 100 };
    MPI_Comm *comms = malloc(count * sizeof *comms), reversed;
    MPI_Request requests[BATCH];
    int words[BATCH][WORDS], sum;
    MPI_Comm_split(WORLD, 0, -rank, &reversed);
    for (int first = 0; first < count; first += BATCH) {
        EACH(i, BATCH) MPI_Comm_idup(i % 2 ? WORLD : reversed, &comms[first + i], &requests[i]);
        MPI_Waitall(BATCH, requests, MPI_STATUSES_IGNORE);
        EACH(i, BATCH) {
            EACH(j, WORDS) words[i][j] = first + i + j;
            MPI_Iallreduce(MPI_IN_PLACE, words[i], WORDS, MPI_INT, MPI_SUM, comms[first + i], &requests[i]);
        }
        MPI_Waitall(BATCH, requests, MPI_STATUSES_IGNORE);
        EACH(i, BATCH) EACH(j, WORDS) CHECK(words[i][j] == size * (first + i + j));
    }
    for (int i = 0; i < count; i += 97) {
        MPI_Allreduce(&i, &sum, 1, MPI_INT, MPI_SUM, comms[i]);
        CHECK(sum == size * i);
    }
}

static void pairs(void) {
    enum { MESSAGES = 12, COUNT = 1000, LONG = 300000 };
    static int out[LONG], in[LONG];
    MPI_Request requests[2 * MESSAGES];
    EACH(i, LONG) out[i] = rank;
    for (int distance = 1; distance < size; distance++) {
        int to = (rank + distance) % size, from = (rank + size - distance) % size;
        EACH(i, MESSAGES) MPI_Irecv(in + i * COUNT, COUNT, MPI_INT, from, 0, WORLD, &requests[i]);
        EACH(i, MESSAGES) MPI_Isend(out, COUNT, MPI_INT, to, 0, WORLD, &requests[MESSAGES + i]);
        MPI_Waitall(2 * MESSAGES, requests, MPI_STATUSES_IGNORE);
        EACH(i, MESSAGES) CHECK(in[i * COUNT] == from && in[i * COUNT + COUNT - 1] == from);
    }
    MPI_Alltoall(out, LONG / size, MPI_INT, in, LONG / size, MPI_INT, WORLD);
    EACH(from, size) CHECK(in[from * (LONG / size)] == from);
    MPI_Allreduce(out, in, LONG, MPI_INT, MPI_MAX, WORLD);
    CHECK(in[LONG - 1] == size - 1);
}

int main(int argc, char **argv) {
    start();
    CHECK(argc > 1);
    strcmp(argv[1], "pairs") ? communicators(atoi(argv[2])) : pairs();
    MPI_Barrier(WORLD);
    long kib = shared_kib(), mappings = shared_mappings();
    MPI_Allreduce(MPI_IN_PLACE, &kib, 1, MPI_LONG, MPI_SUM, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &mappings, 1, MPI_LONG, MPI_MAX, WORLD);
    if (rank == 0) printf("%ld %ld\n", kib / size, mappings);
    return MPI_Finalize();
}
