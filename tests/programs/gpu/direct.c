/* Long messages over a fabric. With the argument "direct", the adapter must move those in plain device memory. */
#include "numbers.h"

enum { COUNT = 300000 };

int main(int argc, char **argv) {
    start();
    for (GpuMemory from = 0; from < GPU_MEMORIES; from++) {
        for (GpuMemory to = 0; to < GPU_MEMORIES; to++) {
            int *out = numbered(from, COUNT, rank, 1), *in = numbered(to, COUNT, 0, 0);
            int is_direct = argc > 1 && (from == ON_DEVICE || from == PINNED) && (to == ON_DEVICE || to == PINNED);
            long copies = *stand_in("copies");
            pass_on(out, COUNT, MPI_INT, in, COUNT, MPI_INT);
            CHECK(is_numbered(in, COUNT, previous(), 1));
            CHECK((*stand_in("copies") == copies) == (is_direct || (from == PINNED && to == PINNED)));
            gpu_free(from, out), gpu_free(to, in);
        }
    }
    CHECK((*stand_in("exposures") > 0) == (argc > 1));
    return MPI_Finalize();
}
