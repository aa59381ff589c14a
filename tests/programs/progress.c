/* Whatever a rank keeps calling, all that it has pending advances. Each case hangs if something starves. */
#include "check.h"

enum { LANES = 4, STOP = 1 };

static MPI_Comm comms[LANES];

/* One turn of a loop that always gets what it wants at once. Rank 1 is its partner, and says when to stop. */
static int keep_busy(int how, MPI_Comm comm, int stop) {
    int flag;
    switch (how) {
    case 0:
        MPI_Allreduce(MPI_IN_PLACE, &stop, 1, MPI_INT, MPI_MAX, comm);
        return stop;
    case 1:
        if (rank == 1) MPI_Send(&stop, 1, MPI_INT, 0, 0, comm);
        else MPI_Recv(&stop, 1, MPI_INT, 1, 0, comm, MPI_STATUS_IGNORE);
        return stop;
    default:
        /* Rank 0 finds the same message again and again. */
        if (rank == 1 && stop) MPI_Send(&stop, 1, MPI_INT, 0, STOP, comm);
        if (rank == 1) return stop;
        MPI_Iprobe(1, STOP + 1, comm, &flag, MPI_STATUS_IGNORE);
        MPI_Iprobe(1, MPI_ANY_TAG, comm, &flag, MPI_STATUS_IGNORE);
        MPI_Iprobe(1, STOP, comm, &flag, MPI_STATUS_IGNORE);
        if (flag) MPI_Recv(&stop, 1, MPI_INT, 1, STOP, comm, MPI_STATUS_IGNORE);
        return flag;
    }
}

/* Ranks 0 and 1 keep each other busy until rank 2 has got through to rank 0, on each lane in turn. */
static void beside_a_busy_pair(void) {
    MPI_Comm pair;
    MPI_Comm_split(WORLD, rank < 2, rank, &pair);
    for (int how = 0; how < 3; how++)
        for (int lane = 0; lane < LANES; lane++) {
            MPI_Request request = MPI_REQUEST_NULL;
            int word = 0, stop = 0, flood = 20000;
            if (rank == 0 && lane % 2) MPI_Irecv(&word, 1, MPI_INT, 2, 1, comms[lane], &request);
            if (rank == 1) MPI_Irecv(&word, 1, MPI_INT, 2, 0, WORLD, &request);
            if (rank == 1 && how == 2) MPI_Send(&word, 1, MPI_INT, 0, STOP + 1, pair);
            MPI_Barrier(WORLD);
            if (rank == 2) {
                for (int i = 0; i < flood; i++) MPI_Send(&i, 1, MPI_INT, 0, 0, comms[lane]);
                if (lane % 2) MPI_Ssend(&word, 1, MPI_INT, 0, 1, comms[lane]);
                MPI_Send(&word, 1, MPI_INT, 1, 0, WORLD);
            }
            do
                if (rank == 1) MPI_Test(&request, &stop, MPI_STATUS_IGNORE);
            while (rank < 2 && !keep_busy(how, pair, stop));
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            if (rank == 0 && how == 2) MPI_Recv(&word, 1, MPI_INT, 1, STOP + 1, pair, MPI_STATUS_IGNORE);
            for (int i = 0; rank == 0 && i < flood; i++) {
                MPI_Recv(&word, 1, MPI_INT, 2, 0, comms[lane], MPI_STATUS_IGNORE);
                CHECK(word == i);
            }
        }
    MPI_Comm_free(&pair);
}

/* The receiver has never touched the communicator, and waits in another. */
static void on_an_unused_lane(void) {
    for (int lane = 0; lane < LANES; lane++) {
        MPI_Request request;
        MPI_Comm_dup(WORLD, comms + lane);
        if (rank == 0) {
            MPI_Issend(&rank, 1, MPI_INT, 1, 0, comms[lane], &request);
            CHECK(was_cancelled(&request));
        }
        MPI_Barrier(WORLD);
    }
}

/* Rank 1 floods rank 0 past its cap, and goes on with blocking sends that rank 0 receives in reverse. */
static void after_a_flood(void) {
    enum { MESSAGES = 600, LEN = 8000 };
    static char data[LEN];
    static MPI_Request requests[MESSAGES];
    int word = 0;
    for (int i = 0; rank == 1 && i < MESSAGES; i++) MPI_Isend(data, LEN, MPI_CHAR, 0, 0, WORLD, requests + i);
    MPI_Barrier(WORLD);
    for (int tag = 1; rank == 1 && tag <= 3; tag++) MPI_Send(&tag, 1, MPI_INT, 0, tag, WORLD);
    if (rank == 0) MPI_Probe(1, 1, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; rank == 0 && i < MESSAGES; i++) MPI_Recv(data, LEN, MPI_CHAR, 1, 0, WORLD, MPI_STATUS_IGNORE);
    for (int tag = 3; rank == 0 && tag >= 1; tag--) {
        MPI_Recv(&word, 1, MPI_INT, 1, tag, WORLD, MPI_STATUS_IGNORE);
        CHECK(word == tag);
    }
    if (rank == 1) MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
}

int main(void) {
    int level;
    MPI_Init_thread(NULL, NULL, getenv("THREADS") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
    MPI_Comm_rank(WORLD, &rank);
    on_an_unused_lane();
    after_a_flood();
    beside_a_busy_pair();
    return MPI_Finalize();
}
