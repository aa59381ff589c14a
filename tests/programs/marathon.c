/* Exchanges checked messages, round after round, until a file "finish" appears. It is there to be checkpointed.
   Each round is noted on standard output, in each rank's own log, and in a file that all ranks share. */
#include <unistd.h>

#include "check.h"

enum { LONGEST = 400000, EARLY = 1, LATE, RING };

static int left, right;

static int *filled(int *data, int count, int seed) {
    for (int i = 0; i < count; i++) data[i] = seed * 31 + i;
    return data;
}

static void expect(const int *data, int count, int seed) {
    for (int i = 0; i < count; i++) CHECK(data[i] == seed * 31 + i);
}

static void pass_round(MPI_Comm comm, int round) {
    static int plain[2 * LONGEST], *from_mpi;
    if (!from_mpi) MPI_Alloc_mem(sizeof plain, MPI_INFO_NULL, &from_mpi);
    int *out = round % 2 ? plain : from_mpi, *in = (round % 3 ? plain : from_mpi) + LONGEST;
    const int counts[] = {1, 3000, LONGEST, 50000, 200}, count = counts[round % 5];
    MPI_Request requests[2];
    MPI_Isend(filled(out, count, round + rank), count, MPI_INT, right, RING, comm, &requests[0]);
    MPI_Irecv(in, count, MPI_INT, left, RING, comm, &requests[1]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    expect(in, count, round + left);
}

int main(void) {
    start();
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    left = (rank + size - 1) % size, right = (rank + 1) % size;

    /* These stay pending for the whole run: two sends that nobody receives, and a receive that nobody sends to. */
    static int early[LONGEST], arrived[LONGEST];
    int late = -1;
    MPI_Request pending[3];
    MPI_Isend(filled(early, LONGEST, rank), 5, MPI_INT, right, EARLY, comm, &pending[0]);
    MPI_Isend(early, LONGEST, MPI_INT, right, EARLY, comm, &pending[1]);
    MPI_Irecv(&late, 1, MPI_INT, left, LATE, comm, &pending[2]);

    long *total;
    MPI_Win window;
    MPI_Win_allocate(sizeof *total, sizeof *total, MPI_INFO_NULL, comm, &total, &window);
    *total = 0;
    MPI_File shared;
    CHECK(!MPI_File_open(comm, "shared", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &shared));
    char name[32];
    sprintf(name, "log.%d", rank);
    FILE *log = fopen(name, rank % 2 ? "a" : "w");

    long round = 0;
    double then = MPI_Wtime();
    for (int finish = 0; !finish; round++) {
        pass_round(comm, round);
        MPI_Win_fence(0, window);
        MPI_Accumulate(&round, 1, MPI_LONG, right, 0, 1, MPI_LONG, MPI_SUM, window);
        MPI_Win_fence(0, window);
        CHECK(*total == round * (round + 1) / 2);
        CHECK(!MPI_File_write_at(shared, (round * size + rank) * sizeof round, &round, 1, MPI_LONG, MPI_STATUS_IGNORE));
        fprintf(log, "%ld\n", round);
        fflush(log);
        if (rank == 0) printf("%ld\n", round);
        double now = MPI_Wtime();
        CHECK(now >= then);
        then = now;
        if (rank == 0) finish = access("finish", F_OK) == 0;
        MPI_Bcast(&finish, 1, MPI_INT, 0, comm);
    }

    MPI_Send(&rank, 1, MPI_INT, right, LATE, comm);
    MPI_Recv(arrived, 5, MPI_INT, left, EARLY, comm, MPI_STATUS_IGNORE);
    expect(arrived, 5, left);
    MPI_Recv(arrived, LONGEST, MPI_INT, left, EARLY, comm, MPI_STATUS_IGNORE);
    expect(arrived, LONGEST, left);
    for (int i = 0; i < 3; i++) MPI_Wait(&pending[i], MPI_STATUS_IGNORE);
    CHECK(late == left);
    MPI_File_close(&shared);
    MPI_Win_free(&window);
    MPI_Comm_free(&comm);
    return MPI_Finalize();
}
