/* Every rank exchanges with every other. Rank 0 then prints each rank's host, and how many share its memory. */
#include "check.h"

int main(int argc, char **argv) {
    start();
    int words = argc > 1 ? atoi(argv[1]) : 1, length, neighbours;
    int *out = malloc(words * sizeof *out), *in = malloc(words * sizeof *in);
    for (int step = 0; step < size; step++) {
        int to = (rank + step) % size, from = (rank - step + size) % size;
        for (int i = 0; i < words; i++) out[i] = rank * 1000 + to + i;
        MPI_Sendrecv(out, words, MPI_INT, to, 0, in, words, MPI_INT, from, 0, WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < words; i++) CHECK(in[i] == from * 1000 + rank + i);
    }

    MPI_Comm host;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &neighbours);
    char entry[MPI_MAX_PROCESSOR_NAME + 16] = "", (*entries)[sizeof entry] = malloc(size * sizeof entry);
    MPI_Get_processor_name(entry, &length);
    sprintf(entry + length, "/%d", neighbours);
    MPI_Gather(entry, sizeof entry, MPI_CHAR, entries, sizeof entry, MPI_CHAR, 0, WORLD);
    for (int i = 0; rank == 0 && i < size; i++) printf("%s%c", entries[i], i + 1 < size ? ' ' : '\n');
    free(out), free(in), free(entries);
    return MPI_Finalize();
}
