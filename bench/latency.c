/* The C twin of latency.F90. */
#include <math.h>
#include <mpi.h>
#include <stdio.h>

enum { BATCHES = 15, ROUNDS = 20000 };

static double least(double a, double b) { return a < b ? a : b; }

int main(void) {
    int rank;
    double sent = 1, got, pingpong = INFINITY, allreduce = INFINITY;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int batch = 0; batch < BATCHES; batch++) {
        double start = MPI_Wtime();
        for (int round = 0; round < ROUNDS; round++) {
            if (rank == 0) MPI_Send(&sent, 1, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
            MPI_Recv(&got, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            if (rank == 1) MPI_Send(&sent, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
        }
        pingpong = least(pingpong, (MPI_Wtime() - start) / ROUNDS / 2);
        start = MPI_Wtime();
        for (int round = 0; round < ROUNDS; round++) MPI_Allreduce(&sent, &got, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        allreduce = least(allreduce, (MPI_Wtime() - start) / ROUNDS);
    }
    if (rank == 0) printf("pingpong %.0f allreduce %.0f\n", pingpong * 1e9, allreduce * 1e9);
    MPI_Finalize();
    return got != 2;
}
