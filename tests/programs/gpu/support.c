/* What a program may ask before it has touched a GPU. */
#include "../check.h"

#include <dlfcn.h>
#include <mpi-ext.h>

int MPIX_GPU_query_support(int gpu_type, int *is_supported);

int main(void) {
    start();
    CHECK(MPIX_CUDA_AWARE_SUPPORT && MPIX_ROCM_AWARE_SUPPORT);
    CHECK(MPIX_Query_cuda_support() && MPIX_Query_rocm_support() && MPIX_Query_hip_support() && !MPIX_Query_ze_support());
    for (int type = 0, is_supported; type < 3; type++) MPIX_GPU_query_support(type, &is_supported), CHECK(is_supported == (type != 1));
    CHECK(!dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD));
    return MPI_Finalize();
}
