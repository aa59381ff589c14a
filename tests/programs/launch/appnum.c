/* Prints this rank, and which of the job's programs it belongs to. */
#include "check.h"

int main(void) {
    start();
    int *number, is_set;
    MPI_Comm_get_attr(WORLD, MPI_APPNUM, &number, &is_set);
    CHECK(is_set);
    printf("%d %d\n", rank, *number);
    MPI_Finalize();
}
