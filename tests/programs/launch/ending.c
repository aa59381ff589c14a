/* Rank 1 ends in the way that argv[1] names, while the others wait for it. */
#include "check.h"
#include <signal.h>
#include <unistd.h>

#define WAY(name) if (rank == 1 && strcmp(argv[1], name) == 0)

int main(int argc, char **argv) {
    start();
    printf("%d\n", getpid());
    MPI_Barrier(WORLD);
    WAY("crash") raise(SIGSEGV);
    WAY("vanish") exit(0);
    WAY("exit") exit(3);
    WAY("abort") MPI_Abort(WORLD, atoi(argv[2]));
    WAY("hang") pause();
    WAY("command") CHECK(system(argv[2]) == 0);
    MPI_Barrier(WORLD);
    MPI_Finalize();
    WAY("late") return 4;
    if (strcmp(argv[1], "late") == 0) usleep(300000), puts("finished");
    return 0;
}
