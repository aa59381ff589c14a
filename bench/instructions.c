/* One short operation, over and over, for callgrind to count on rank 0: see bench/overhead.
 *
 * Rank 0 dawdles before each, so that what it receives has come already and no instruction goes into waiting. */
#include <mpi.h>
#include <string.h>
#include <unistd.h>

enum { REPETITIONS = 20 };
static int peer;
static double out, in[2];
static MPI_Win win;

static void exchange(void) {
    MPI_Send(&out, 1, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD);
    MPI_Recv(in, 1, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}
static void barrier(void) { MPI_Barrier(MPI_COMM_WORLD); }
static void allreduce(void) { MPI_Allreduce(&out, in, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); }
static void put(void) {
    MPI_Put(&out, 1, MPI_DOUBLE, peer, 0, 1, MPI_DOUBLE, win);
    MPI_Win_flush(peer, win);
}

__attribute__((noipa)) void counted(void (*operation)(void)) {
    operation();
    __asm__ volatile("");
}

int main(int argc, char **argv) {
    const struct { const char *name; void (*run)(void); } operations[] = {
        {"exchange", exchange}, {"barrier", barrier}, {"allreduce", allreduce}, {"put", put}};
    double *cell;
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    peer = !rank;
    MPI_Win_allocate(sizeof *cell, sizeof *cell, MPI_INFO_NULL, MPI_COMM_WORLD, &cell, &win);
    MPI_Win_lock_all(0, win);
    for (size_t i = 0; i < sizeof operations / sizeof *operations; i++)
        for (int n = 0; argc > 1 && !strcmp(argv[1], operations[i].name) && n < REPETITIONS; n++) {
            if (rank == 0) usleep(20000);
            counted(operations[i].run);
        }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    return MPI_Finalize();
}
