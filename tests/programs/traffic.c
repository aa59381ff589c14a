/* A known amount of traffic of every kind. With an argument, rank 1 then waits to be ended. */
#include "check.h"
#include <unistd.h>

int main(int argc, char **argv) {
    static int out[1000], in[4000];
    (void)argv;
#if MPI_VERSION >= 4
    if (argc > 1) {
        /* The profile goes on after a finalize. */
        MPI_Session session;
        MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session), MPI_Session_finalize(&session);
    }
#endif
    start();
    int next = (rank + 1) % size, before = (rank + size - 1) % size;
    MPI_Request requests[2];
    MPI_Win window;

    for (int count = 0; count <= 1000; count += 250)
        MPI_Sendrecv(out, count, MPI_INT, next, 0, in, count, MPI_INT, before, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Send_init(out, 3, MPI_INT, before, 1, WORLD, &requests[0]);
    MPI_Recv_init(in, 3, MPI_INT, next, 1, WORLD, &requests[1]);
    for (int round = 0; round < 2; round++) MPI_Startall(2, requests), MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);

    MPI_Bcast(out, 10, MPI_INT, 0, WORLD);
    MPI_Gather(out, 20, MPI_INT, in, 20, MPI_INT, 0, WORLD);
    MPI_Allreduce(out, in, 30, MPI_INT, MPI_SUM, WORLD);

    MPI_Win_create(in, sizeof in, sizeof *in, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(out, 5, MPI_INT, next, 0, 5, MPI_INT, window);
    MPI_Get(out + 5, 7, MPI_INT, next, 5, 7, MPI_INT, window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);

    if (argc > 1 && rank == 1) pause();
    MPI_Finalize();
}
