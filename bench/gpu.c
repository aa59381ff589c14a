/* Messages between two ranks' GPU buffers, against the driver's bare copies. GPU_DRIVER names the driver's library.
 *
 * A staged message is compared with a copy from the device to pinned memory, and one by IPC with a copy on the device. */
#include <mpi.h>

#include "../tests/programs/gpu/gpu.h"

enum { LONGEST = 128 << 20, TRIES = 5 };

static int rank;

static void copy(char *to, char *from, int len) { gpu_copy(to, from, len); }

static void there_and_back(char *to, char *from, int len) {
    if (rank == 0) MPI_Send(from, len, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    MPI_Recv(to, len, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(from, len, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
}

/* The best try's microseconds for one step. */
static double timed(void (*step)(char *, char *, int), char *to, char *from, int len) {
    int steps = 2 + (16 << 20) / (len + (64 << 10));
    double best = 1e30;
    for (int try = 0; try < TRIES; try++) {
        double start = MPI_Wtime();
        for (int i = 0; i < steps; i++) step(to, from, len);
        double time = (MPI_Wtime() - start) / steps * 1e6;
        if (time < best) best = time;
    }
    return best;
}

int main(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    char *out = gpu_allocate(ON_DEVICE, LONGEST), *in = gpu_allocate(ON_DEVICE, LONGEST), *pinned = gpu_allocate(PINNED, LONGEST);
    if (rank == 0) printf("%10s %12s %12s %12s %14s %14s\n", "bytes", "message us", "to host us", "on device us", "of to host", "of on device");
    for (int len = 8; rank < 2 && len <= LONGEST; len *= len < 1 << 15 ? 16 : 2) {
        double to_host = rank ? 0 : timed(copy, pinned, out, len), on_device = rank ? 0 : timed(copy, in, out, len);
        double message = timed(there_and_back, in, out, len) / 2;
        if (rank == 0) printf("%10d %12.1f %12.1f %12.1f %13.0f%% %13.0f%%\n", len, message, to_host, on_device, 100 * to_host / message, 100 * on_device / message);
    }
    return MPI_Finalize();
}
