// Relaxes a ring of cells. argv[1] names a bug to plant on rank 1, and a comment marks the line that a report must name.
#include <mpi.h>

#include <chrono>
#include <string>
#include <thread>
#include <vector>

#include "stencil.h"

namespace solver {

void exchange(std::vector<double> &cells, int rank, int size, int tag) {
    int left = (rank + size - 1) % size, right = (rank + 1) % size;
    MPI_Sendrecv(&cells[1], 1, MPI_DOUBLE, left, 0, &cells.back(), 1, MPI_DOUBLE, right, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE); // deadlock
}

double residual(double own) {
    MPI_Allreduce(MPI_IN_PLACE, &own, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); // imbalance
    return own;
}

} // namespace solver

int main(int argc, char **argv) {
    int rank, size, level;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    std::string bug = rank == 1 ? argv[1] : "";
    std::vector<double> cells(1000, rank);
    for (int step = 0; step < 10; step++) {
        solver::exchange(cells, rank, size, bug == "deadlock" && step == 3);
        double sum = 0;
        long stride = bug == "crash" ? 1L << 40 : 1;
#pragma omp parallel for num_threads(3) reduction(+ : sum)
        for (long cell = 1; cell < 999; cell++) sum += stencil(cells.data(), cell, stride);
        for (volatile double error = bug == "spin"; error > 0;) error = error * 1; // spin
        std::this_thread::sleep_for(std::chrono::milliseconds(bug == "imbalance" ? 100 : 2));
        cells[1] = solver::residual(sum) * 1e-9;
    }
    return MPI_Finalize();
}
