/* The transform of a constant is zero but for its first element. */
#include "verdict.h"
#include <fftw3-mpi.h>
#include <math.h>

enum { N = 12 };

int main(void) {
    ptrdiff_t rows, first;
    MPI_Init(NULL, NULL);
    fftw_mpi_init();
    fftw_complex *data = fftw_alloc_complex(fftw_mpi_local_size_2d(N, N, MPI_COMM_WORLD, &rows, &first));
    fftw_plan plan = fftw_mpi_plan_dft_2d(N, N, data, data, MPI_COMM_WORLD, FFTW_FORWARD, FFTW_ESTIMATE);
    for (int i = 0; i < rows * N; i++) data[i][0] = 1, data[i][1] = 0;
    fftw_execute(plan);
    int is_right = 1;
    for (int i = 0; i < rows * N; i++) is_right &= fabs(data[i][0] - (first + i == 0 ? N * N : 0)) < 1e-9;
    give_verdict(is_right);
    return MPI_Finalize();
}
