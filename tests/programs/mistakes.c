/* Makes the mistake that argv[1] names, in a loop, and then goes on to its end. A comment marks the line of each finding. */
#include "check.h"
#include <unistd.h>

#define WAY(name) if (!strcmp(argv[1], name))
#define IGNORE MPI_STATUS_IGNORE

static void in_messages(char **argv, int next, int before) {
    int out = rank, in = -1, *block = calloc(10, sizeof *block), room[40] = {0};
    MPI_Request request;
    MPI_Datatype column;
    MPI_Type_vector(4, 1, 4, MPI_INT, &column);
    MPI_Type_commit(&column);
    WAY("head-on") {
        /* The last rank only waits behind the other two. */
        if (rank == 2) MPI_Send(&out, 1, MPI_INT, 0, 1, WORLD);
        if (rank < 2) MPI_Send(&out, 1, MPI_INT, 1 - rank, 0, WORLD); /* head-on */
        if (rank < 2) MPI_Recv(&in, 1, MPI_INT, 1 - rank, 0, WORLD, IGNORE), CHECK(in == 1 - rank);
        if (rank == 0) MPI_Recv(&in, 1, MPI_INT, 2, 1, WORLD, IGNORE);
    }
    WAY("waited") {
        MPI_Isend(&out, 1, MPI_INT, next, 0, WORLD, &request); /* waited */
        MPI_Wait(&request, IGNORE);
        MPI_Recv(&in, 1, MPI_INT, before, 0, WORLD, IGNORE), CHECK(in == before);
    }
    WAY("to-itself") {
        MPI_Send(&out, 1, MPI_INT, rank, 0, WORLD); /* to-itself */
        MPI_Recv(&in, 1, MPI_INT, rank, 0, WORLD, IGNORE), CHECK(in == rank);
    }
    WAY("early-root") {
        if (rank == 1) MPI_Recv(&in, 1, MPI_INT, 0, 0, WORLD, IGNORE);
        MPI_Bcast(&out, 1, MPI_INT, 0, WORLD), CHECK(out == 0); /* early-root */
        if (rank == 0) MPI_Ssend(&out, 1, MPI_INT, 1, 0, WORLD);
    }
    WAY("polled") {
        MPI_Isend(&out, 1, MPI_INT, next, 0, WORLD, &request);
        for (int done = 0; !done;) MPI_Test(&request, &done, IGNORE);
        MPI_Recv(&in, 1, MPI_INT, before, 0, WORLD, IGNORE);
    }
    WAY("only-late") {
        if (rank == 1) usleep(400000), MPI_Recv(&in, 1, MPI_INT, 0, 0, WORLD, IGNORE);
        if (rank == 0) MPI_Send(&out, 1, MPI_INT, 1, 0, WORLD);
    }
    WAY("count") MPI_Sendrecv(block + 2, 9, MPI_INT, next, 0, room, 9, MPI_INT, before, 0, WORLD, IGNORE); /* count */
    WAY("column") MPI_Sendrecv(block, 1, column, next, 0, room, 4, MPI_INT, before, 0, WORLD, IGNORE); /* column */
    WAY("blocks") MPI_Alltoall(block, 4, MPI_INT, room, 4, MPI_INT, WORLD); /* blocks */
    WAY("exact") MPI_Sendrecv(block + 2, 8, MPI_INT, next, 0, room, 8, MPI_INT, before, 0, WORLD, IGNORE);
    WAY("types") MPI_Sendrecv(&out, 1, MPI_INT, next, 0, &in, 1, MPI_FLOAT, before, 0, WORLD, IGNORE); /* types */
    WAY("alias") MPI_Allreduce(&out, &out, 1, MPI_INT, MPI_MAX, WORLD), CHECK(out == size - 1); /* alias */
    WAY("skipped") {
        if (rank > 0) MPI_Bcast(&out, 0, MPI_INT, 1, WORLD);
        MPI_Allreduce(&out, &in, 1, MPI_INT, MPI_MAX, WORLD), CHECK(in == size - 1);
    }
    WAY("forgotten") MPI_Irecv(malloc(sizeof(int)), 1, MPI_INT, next, 9, WORLD, &request); /* forgotten */
    MPI_Type_free(&column);
    free(block);
}

static void in_windows(char **argv, int next) {
    int out = rank, *cells = calloc(4, sizeof *cells), size = 4 * sizeof *cells;
    MPI_Win window;
    MPI_Request request;
    WAY("window") size *= 2;
    MPI_Win_create(cells, size, sizeof *cells, MPI_INFO_NULL, WORLD, &window); /* window */
    WAY("origin") {
        MPI_Win_fence(0, window);
        MPI_Put(&out, 1, MPI_INT, next, 0, 1, MPI_INT, window); /* origin */
        out++;
        MPI_Win_fence(0, window);
    }
    WAY("unflushed") {
        MPI_Win_lock_all(0, window);
        MPI_Accumulate(&out, 1, MPI_INT, next, 0, 1, MPI_INT, MPI_SUM, window); /* unflushed */
        MPI_Win_flush(rank, window);
        out++;
        MPI_Win_unlock_all(window);
    }
    WAY("requested") {
        MPI_Win_lock_all(0, window);
        MPI_Rput(&out, 1, MPI_INT, next, 0, 1, MPI_INT, window, &request); /* requested */
        out++;
        MPI_Wait(&request, IGNORE);
        MPI_Win_unlock_all(window);
    }
    WAY("exact") {
        MPI_Win_lock_all(0, window);
        MPI_Put(&out, 1, MPI_INT, next, 0, 1, MPI_INT, window);
        MPI_Win_flush_local(next, window);
        out++;
        MPI_Win_unlock_all(window);
    }
    WAY("unfenced") {
        MPI_Win_fence(0, window);
        MPI_Put(&out, 1, MPI_INT, next, 0, 1, MPI_INT, window); /* unfenced */
    }
    WAY("locked") MPI_Win_lock(MPI_LOCK_SHARED, next, 0, window);
    WAY("freed") free(cells), cells = calloc(4, sizeof *cells);
    MPI_Win_free(&window); /* locked */ /* freed */
    free(cells);
}

int main(int argc, char **argv) {
    start();
    CHECK(argc == 2);
    for (int round = 0; round < 3; round++) {
        in_messages(argv, (rank + 1) % size, (rank + size - 1) % size);
        in_windows(argv, (rank + 1) % size);
    }
    MPI_Finalize();
    puts("done");
}
