/* One collective on 4 MB, so that a test can count how much of that crosses between hosts. */
#include "check.h"

enum { WORDS = 1000000 };
static int words[WORDS];

int main(int argc, char **argv) {
    start();
    CHECK(argc == 2 && WORDS % size == 0);
    int each = WORDS / size, root = size - 1;
    for (int i = 0; i < WORDS; i++) words[i] = i + rank;
    if (!strcmp(argv[1], "bcast")) {
        MPI_Bcast(words, WORDS, MPI_INT, root, WORLD);
        for (int i = 0; i < WORDS; i++) CHECK(words[i] == i + root);
    } else if (!strcmp(argv[1], "allgather")) {
        MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, words, each, MPI_INT, WORLD);
        for (int i = 0; i < WORDS; i++) CHECK(words[i] == i + i / each);
    } else {
        MPI_Allreduce(MPI_IN_PLACE, words, WORDS, MPI_INT, MPI_SUM, WORLD);
        for (int i = 0; i < WORDS; i++) CHECK(words[i] == size * i + size * root / 2);
    }
    return MPI_Finalize();
}
