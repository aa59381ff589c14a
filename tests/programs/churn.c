/* Frees communicators and cancels receives, which must not make the heap grow. */
#include "check.h"
#include <malloc.h>

static long heap_after(int rounds) {
    for (int i = 0, cell; i < rounds; i++) {
        MPI_Request request;
        MPI_Irecv(&cell, 1, MPI_INT, 0, 0, WORLD, &request);
        CHECK(was_cancelled(&request));
        if (i % 4) continue;
        MPI_Comm comm;
        MPI_Comm_dup(WORLD, &comm), MPI_Barrier(comm), MPI_Comm_free(&comm);
    }
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

int main(void) {
    start();
    long before = heap_after(1200);
    CHECK(heap_after(1200) < before + 30000);
    return MPI_Finalize();
}
