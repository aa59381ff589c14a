/* Operations on GPU buffers, against the driver's bare copies. GPU_DRIVER names the driver's library.
 *
 * Each figure is the best try's microseconds. A staged message is to be compared with the copy to pinned memory, and one by IPC
 * with the copy on the device. Ranks pair up as rank^1. */
#include <mpi.h>

#include "../tests/programs/gpu/gpu.h"

enum { LONGEST = 64 << 20, TRIES = 3, WINDOW = 8, ROW = 512 };
static const double TRY_SECONDS = 0.004;

static int rank;
static char *out, *in, *pinned;
static MPI_Datatype rows;

static void to_host(int len) { if (rank == 0) gpu_copy(pinned, out, len); }
static void on_device(int len) { if (rank == 0) gpu_copy(in, out, len); }

static void there_and_back(int count, MPI_Datatype type) {
    if (rank % 2 == 0) MPI_Send(out, count, type, rank ^ 1, 0, MPI_COMM_WORLD);
    MPI_Recv(in, count, type, rank ^ 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank % 2 == 1) MPI_Send(out, count, type, rank ^ 1, 0, MPI_COMM_WORLD);
}
static void message(int len) { there_and_back(len, MPI_BYTE); }
static void strided(int len) { there_and_back(1, rows); }

static void stream(int len) {
    MPI_Request requests[WINDOW];
    for (long i = 0; i < WINDOW; i++)
        if (rank % 2 == 0) MPI_Isend(out + i * len, len, MPI_BYTE, rank ^ 1, 0, MPI_COMM_WORLD, &requests[i]);
        else MPI_Irecv(in + i * len, len, MPI_BYTE, rank ^ 1, 0, MPI_COMM_WORLD, &requests[i]);
    MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void exchange(int len) {
    MPI_Sendrecv(out, len, MPI_BYTE, rank ^ 1, 0, in, len, MPI_BYTE, rank ^ 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}
static void bcast(int len) { for (int root = 0; root < 2; root++) MPI_Bcast(in, len, MPI_BYTE, root, MPI_COMM_WORLD); }
static void allreduce(int len) { MPI_Allreduce(out, in, len / sizeof(int), MPI_INT, MPI_MAX, MPI_COMM_WORLD); }

static const struct { const char *name; void (*step)(int); int operations; } CASES[] = {
    {"to host", to_host, 1},    {"on device", on_device, 1}, {"message", message, 2}, {"stream", stream, WINDOW},
    {"exchange", exchange, 1}, {"strided", strided, 2},     {"bcast", bcast, 2},     {"allreduce", allreduce, 1},
};

static double seconds(void (*step)(int), int len, int steps) {
    MPI_Barrier(MPI_COMM_WORLD);
    double time = -MPI_Wtime();
    for (int i = 0; i < steps; i++) step(len);
    time += MPI_Wtime();
    MPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return time / steps;
}

static double best_seconds(void (*step)(int), int len) {
    seconds(step, len, 1);
    double best = seconds(step, len, 1);
    for (int try = 0; try < TRIES && best < 10 * TRY_SECONDS; try++) {
        double time = seconds(step, len, 1 + TRY_SECONDS / best);
        if (time < best || try == 0) best = time;
    }
    return best;
}

int main(void) {
    gpu_use(); /* Open MPI wants a context before MPI_Init. */
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    out = gpu_allocate(ON_DEVICE, WINDOW * LONGEST), in = gpu_allocate(ON_DEVICE, WINDOW * LONGEST), pinned = gpu_allocate(PINNED, LONGEST);
    if (rank == 0) printf("%9s", "bytes");
    for (size_t i = 0; rank == 0 && i < sizeof CASES / sizeof *CASES; i++) printf("%10s", CASES[i].name);
    for (int len = 8; len <= LONGEST; len *= len < 1 << 12 ? 512 : 4) {
        int width = len < ROW ? len : ROW;
        MPI_Type_vector(len / width, width, 2 * width, MPI_BYTE, &rows), MPI_Type_commit(&rows);
        if (rank == 0) printf("\n%9d", len);
        for (size_t i = 0; i < sizeof CASES / sizeof *CASES; i++) {
            /* An MPI that takes a copy for each row would need minutes for more. */
            if (CASES[i].step == strided && len > 1 << 20) { if (rank == 0) printf("%10s", "-"); continue; }
            double time = best_seconds(CASES[i].step, len) / CASES[i].operations;
            if (rank == 0) printf("%10.1f", time * 1e6), fflush(stdout);
        }
        MPI_Type_free(&rows);
    }
    if (rank == 0) puts("");
    return MPI_Finalize();
}
