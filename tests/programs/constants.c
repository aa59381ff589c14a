/* Puts and sends from memory that is read-only, which some adapters cannot map. */
#include "check.h"

enum { COUNT = 50000 };

static const int table[COUNT] = {1, 2, [COUNT - 1] = 3};

int main(void) {
    start();
    int *room, next = (rank + 1) % size, previous = (rank + size - 1) % size;
    MPI_Win window;
    MPI_Win_allocate(sizeof table, sizeof *room, MPI_INFO_NULL, WORLD, &room, &window);
    for (int count = 5; count <= COUNT; count *= 100) {
        memset(room, -1, sizeof table);
        MPI_Barrier(WORLD);
        MPI_Win_lock(MPI_LOCK_SHARED, next, 0, window);
        MPI_Put(table, count, MPI_INT, next, 0, count, MPI_INT, window);
        MPI_Win_unlock(next, window);
        MPI_Barrier(WORLD);
        CHECK(!memcmp(room, table, count * sizeof *room));

        memset(room, -1, sizeof table);
        MPI_Sendrecv(table, count, MPI_INT, next, 0, room, count, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(!memcmp(room, table, count * sizeof *room));
    }
    MPI_Win_free(&window);
    MPI_Finalize();
}
