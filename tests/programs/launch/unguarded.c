/* Prints the size of its job, with whatever MPI it has loaded, and then stays for argv[1] seconds. */
#include "check.h"
#include <unistd.h>

int main(int argc, char **argv) {
    start();
    printf("one of %d\n", size);
    sleep(argc > 1 ? atoi(argv[1]) : 0);
    return MPI_Finalize();
}
