/* Gets stuck, seems to, or makes a mistake that only a check finds, in the way that argv[1] names. */
#include "check.h"
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#define WAY(name) if (!strcmp(argv[1], name))
#define IGNORE MPI_STATUS_IGNORE
static int ints[1 << 18];
static MPI_Request request;

static void receive(int from, int tag) {
    MPI_Recv(ints, 1, MPI_INT, from, tag, WORLD, IGNORE); /* the line in reports */
}

static void *idle(void *unused) {
    for (;;) pause();
    return unused;
}

int main(int argc, char **argv) {
    start();
    CHECK(argc == 2);
    int next = (rank + 1) % size, before = (rank + size - 1) % size;
    MPI_Barrier(WORLD);

    WAY("ring") receive(next, 42);
    WAY("ring-with-thread") {
        pthread_t thread;
        if (rank == 1) pthread_create(&thread, NULL, idle, NULL);
        receive(next, 42);
    }
    WAY("polling") {
        MPI_Irecv(ints, 1, MPI_INT, next, 42, WORLD, &request);
        for (int done = 0; !done;) MPI_Test(&request, &done, IGNORE);
    }
    WAY("wrong-tag") {
        if (rank == 0) MPI_Send(ints, 1, MPI_INT, 1, 7, WORLD);
        if (rank == 1) MPI_Probe(0, 8, WORLD, IGNORE);
    }
    WAY("head-on") MPI_Ssend(ints, 1 << 18, MPI_INT, next, 3, WORLD);
    WAY("roots") {
        MPI_Bcast(ints, 1, MPI_INT, rank, WORLD);
        MPI_Bcast(ints, 1, MPI_INT, 0, WORLD);
    }
    WAY("slow") {
        if (rank == 0) pause();
        receive(0, 42);
    }
    WAY("relay") {
        /* Each rank in turn waits long, while one works under a lock that the others want. */
        MPI_Win window;
        int *cell;
        MPI_Win_allocate(sizeof *cell, 1, MPI_INFO_NULL, WORLD, &cell, &window);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        usleep(1100000);
        MPI_Win_unlock(0, window);
        MPI_Win_free(&window);
    }

    WAY("types") {
        if (rank == 0) MPI_Send(ints, 2, MPI_INT, 1, 5, WORLD);
        if (rank == 1) MPI_Irecv(ints, 2, MPI_FLOAT, MPI_ANY_SOURCE, 5, WORLD, &request), MPI_Wait(&request, IGNORE);
    }
    WAY("overlap") {
        MPI_Irecv(ints, 8, MPI_INT, next, 5, WORLD, &request);
        MPI_Irecv(ints + 7, 8, MPI_INT, next, 6, WORLD, &request);
    }
    WAY("modified") {
        MPI_Issend(ints, 8, MPI_INT, next, 5, WORLD, &request);
        ints[3]++;
        MPI_Recv(ints + 8, 8, MPI_INT, before, 5, WORLD, IGNORE);
        MPI_Wait(&request, IGNORE);
    }
    WAY("leaks") {
        MPI_Comm copy;
        MPI_Comm_dup(WORLD, &copy);
        MPI_Irecv(ints, 1, MPI_INT, next, 5, WORLD, &request);
        MPI_Send(ints + 1, 1, MPI_INT, next, 6, WORLD);
        MPI_Sendrecv_replace(ints + 2, 1, MPI_INT, next, 7, before, 7, WORLD, IGNORE);
    }
    MPI_Finalize();
}
