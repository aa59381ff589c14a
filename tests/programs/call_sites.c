/* Makes very many short calls from two places. */
#include "check.h"

int main(void) {
    int out = 0, in;
    start();
    for (int i = 0; i < 1000000; i++) {
        for (int j = 0; j < 2; j++) MPI_Sendrecv(&out, 1, MPI_INT, rank, 0, &in, 1, MPI_INT, rank, 0, WORLD, MPI_STATUS_IGNORE); /* often */
        MPI_Sendrecv(&out, 1, MPI_INT, rank, 0, &in, 1, MPI_INT, rank, 0, WORLD, MPI_STATUS_IGNORE); /* seldom */
    }
    return MPI_Finalize();
}
