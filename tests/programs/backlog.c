/* Short messages pile up for a rank that is late. A network's library must not take a new pool of buffers for them. */
#include "check.h"
#include "holdings.h"

#include <unistd.h>

enum { MESSAGES = 100, MIB = 1 << 20 };

int main(void) {
    start();
    MPI_Barrier(WORLD);
    Holdings before = holdings();
    if (rank == 0) usleep(100000);
    for (int sent = 0; sent < MESSAGES; sent++) {
        if (rank != 0) MPI_Send(&sent, 1, MPI_INT, 0, 0, WORLD);
        for (int source = 1, received; rank == 0 && source < size; source++) {
            MPI_Recv(&received, 1, MPI_INT, source, 0, WORLD, MPI_STATUS_IGNORE);
            CHECK(received == sent);
        }
    }
    MPI_Barrier(WORLD);
    Holdings after = holdings();
    CHECK(after.heap - before.heap < 4 * MIB);
    CHECK(after.heap < 64 * MIB);
    return MPI_Finalize();
}
