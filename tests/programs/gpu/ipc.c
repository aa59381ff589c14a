/* Long messages between the GPU buffers of one host, with gpu_ipc. */
#include "numbers.h"

#include <unistd.h>

enum { COUNT = 300000 };

static long imports(void) { return stand_in("imports") ? *stand_in("imports") : -1; }

static void exchange(const int *out, int first) {
    int *in = numbered(ON_DEVICE, COUNT, 0, 0);
    pass_on(out, COUNT, MPI_INT, in, COUNT, MPI_INT);
    CHECK(is_numbered(in, COUNT, first, 1));
    gpu_free(ON_DEVICE, in);
}

static void parts_of_an_allocation_share_a_mapping(void) {
    int *pool = numbered(ON_DEVICE, 3 * COUNT, rank, 1);
    for (int start = 0; start < 2 * COUNT; start += COUNT / 2 + 1) exchange(pool + start, previous() + start);
    CHECK(imports() == 1 || imports() == -1);
    gpu_free(ON_DEVICE, pool);
}

static void memory_without_a_handle_is_staged(GpuMemory memory) {
    int *out = numbered(memory, COUNT, rank, 1);
    long before = imports();
    exchange(out, previous());
    CHECK(imports() == before);
    gpu_free(memory, out);
}

static void an_address_is_allocated_again(void) {
    for (int round = 0; round < 5; round++) {
        int *out = numbered(ON_DEVICE, COUNT, round + rank, 1);
        long before = imports();
        exchange(out, round + previous());
        CHECK(imports() == before + 1 || before == -1);
        gpu_free(ON_DEVICE, out);
    }
}

static long open_imports(void) { return stand_in("imports") ? *stand_in("open_imports") : -1; }

/* More allocations than there is room for do not push each other out. */
static void few_mappings_are_kept(void) {
    int *all[70];
    for (int i = 0; i < 70; i++) exchange(all[i] = numbered(ON_DEVICE, COUNT, i, 1), i);
    CHECK(open_imports() == -1 || open_imports() == 64);
    long before = imports();
    exchange(all[60], 60);
    CHECK(imports() == before);
    usleep(1100000), exchange(all[69], 69), exchange(all[68], 68);
    CHECK(open_imports() == -1 || open_imports() == 64);
    for (int i = 0; i < 70; i++) gpu_free(ON_DEVICE, all[i]);
}

static void a_huge_allocation_is_mapped_only_for_a_huge_message(void) {
    enum { HUGE = 8 << 20 };
    /* Only its start is ever touched. */
    int *huge = (int *)gpu_allocate(ON_DEVICE, 1200 << 20), *start = numbered(ON_DEVICE, HUGE, 7, 1), *in = numbered(ON_DEVICE, HUGE, 0, 0);
    long before = imports();
    gpu_copy(huge, start, HUGE * sizeof(int)), exchange(huge, 7);
    CHECK(imports() == before);
    long open = open_imports();
    pass_on(huge, HUGE, MPI_INT, in, HUGE, MPI_INT);
    CHECK(is_numbered(in, HUGE, 7, 1) && open_imports() == open && (before == -1 || imports() == before + 1));
}

int main(void) {
    start();
    /* A driver that is loaded but not yet in use. */
    int ranks = 1;
    CHECK(dlopen(getenv("GPU_DRIVER"), RTLD_NOW)), MPI_Allreduce(MPI_IN_PLACE, &ranks, 1, MPI_INT, MPI_SUM, WORLD), CHECK(ranks == size);
    parts_of_an_allocation_share_a_mapping();
    memory_without_a_handle_is_staged(IN_POOL), memory_without_a_handle_is_staged(MANAGED);
    an_address_is_allocated_again(), few_mappings_are_kept(), a_huge_allocation_is_mapped_only_for_a_huge_message();
    return MPI_Finalize();
}
