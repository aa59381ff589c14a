/* Times a ping-pong (one way) and an allreduce on two ranks, in nanoseconds: the best of several batches.
   Usage: latency [BYTES]. `languages` runs it beside its twins in Fortran, Rust and Python. */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { BATCHES = 15 };

static double least(double a, double b) { return a < b ? a : b; }

int main(int argc, char **argv) {
    int rank, count = argc > 1 ? atoi(argv[1]) / 8 : 1, rounds = 1 + 2000000 / (count + 200);
    double *sent = calloc(count, 8), *got = calloc(count, 8), pingpong = INFINITY, allreduce = INFINITY;
    for (int at = 0; at < count; at++) sent[at] = 1;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int batch = 0; batch < BATCHES; batch++) {
        double start = MPI_Wtime();
        for (int round = 0; round < rounds; round++) {
            if (rank == 0) MPI_Send(sent, count, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
            MPI_Recv(got, count, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            if (rank == 1) MPI_Send(got, count, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
        }
        pingpong = least(pingpong, (MPI_Wtime() - start) / rounds / 2);
        start = MPI_Wtime();
        for (int round = 0; round < rounds; round++) MPI_Allreduce(sent, got, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        allreduce = least(allreduce, (MPI_Wtime() - start) / rounds);
    }
    for (int at = 0; at < count; at++)
        if (got[at] != 2) MPI_Abort(MPI_COMM_WORLD, 1);
    if (rank == 0) printf("pingpong %.0f allreduce %.0f\n", pingpong * 1e9, allreduce * 1e9);
    return MPI_Finalize();
}
