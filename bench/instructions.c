/* Short operations, over and over, for callgrind to count on rank 0: see bench/instructions.
 *
 * Rank 0 dawdles before each, so that what it receives has come already and no instruction goes into waiting. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
enum { REPETITIONS = 15, BURST = 8 };
static int peer, flag;
static double out[512], in[512];
static MPI_Win win;
static MPI_Datatype column;
static MPI_Request persistent[2], unmatched, requests[2 * BURST];

static void exchange_of(int count) {
    MPI_Send(out, count, MPI_DOUBLE, peer, 0, WORLD);
    MPI_Recv(in, count, MPI_DOUBLE, peer, 0, WORLD, MPI_STATUS_IGNORE);
}
static void exchange(void) { exchange_of(1); }
static void exchange_256(void) { exchange_of(32); }
static void ssend(void) {
    if (peer == 1) MPI_Recv(in, 1, MPI_DOUBLE, peer, 0, WORLD, MPI_STATUS_IGNORE);
    else MPI_Ssend(out, 1, MPI_DOUBLE, peer, 0, WORLD);
}
static void sendrecv(void) { MPI_Sendrecv(out, 1, MPI_DOUBLE, peer, 0, in, 1, MPI_DOUBLE, peer, 0, WORLD, MPI_STATUS_IGNORE); }
static void nonblocking(void) {
    MPI_Status status;
    MPI_Irecv(in, 1, MPI_DOUBLE, peer, 0, WORLD, requests);
    MPI_Isend(out, 1, MPI_DOUBLE, peer, 0, WORLD, requests + 1);
    MPI_Wait(requests, &status), MPI_Wait(requests + 1, &status);
}
static void burst(void) {
    for (int i = 0; i < BURST; i++) MPI_Irecv(in + i, 1, MPI_DOUBLE, peer, 0, WORLD, requests + i);
    for (int i = 0; i < BURST; i++) MPI_Isend(out, 1, MPI_DOUBLE, peer, 0, WORLD, requests + BURST + i);
    MPI_Waitall(2 * BURST, requests, MPI_STATUSES_IGNORE);
}
static void restart(void) { MPI_Startall(2, persistent), MPI_Waitall(2, persistent, MPI_STATUSES_IGNORE); }
static void mprobe(void) {
    MPI_Message message;
    MPI_Send(out, 1, MPI_DOUBLE, peer, 0, WORLD);
    MPI_Mprobe(peer, 0, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(in, 1, MPI_DOUBLE, &message, MPI_STATUS_IGNORE);
}
static void iprobe(void) { MPI_Iprobe(peer, 7, WORLD, &flag, MPI_STATUS_IGNORE); }
static void test(void) { MPI_Test(&unmatched, &flag, MPI_STATUS_IGNORE); }
static void testany(void) { MPI_Testany(1, &unmatched, &(int){0}, &flag, MPI_STATUS_IGNORE); }
static void strided(void) { MPI_Sendrecv(out, 1, column, peer, 0, in, 1, column, peer, 0, WORLD, MPI_STATUS_IGNORE); }
static void barrier(void) { MPI_Barrier(WORLD); }
static void bcast(void) { MPI_Bcast(in, 1, MPI_DOUBLE, 1, WORLD); }
static void reduce(void) { MPI_Reduce(out, in, 1, MPI_DOUBLE, MPI_SUM, 0, WORLD); }
static void allreduce(void) { MPI_Allreduce(out, in, 1, MPI_DOUBLE, MPI_SUM, WORLD); }
static void allreduce_4096(void) { MPI_Allreduce(out, in, 512, MPI_DOUBLE, MPI_SUM, WORLD); }
static void iallreduce(void) {
    MPI_Iallreduce(out, in, 1, MPI_DOUBLE, MPI_SUM, WORLD, requests);
    MPI_Wait(requests, MPI_STATUS_IGNORE);
}
static void gather(void) { MPI_Gather(out, 1, MPI_DOUBLE, in, 1, MPI_DOUBLE, 0, WORLD); }
static void allgather(void) { MPI_Allgather(out, 1, MPI_DOUBLE, in, 1, MPI_DOUBLE, WORLD); }
static void alltoall(void) { MPI_Alltoall(out, 1, MPI_DOUBLE, in, 1, MPI_DOUBLE, WORLD); }
static void put(void) { MPI_Put(out, 1, MPI_DOUBLE, peer, 0, 1, MPI_DOUBLE, win), MPI_Win_flush(peer, win); }
static void get(void) { MPI_Get(in, 1, MPI_DOUBLE, peer, 0, 1, MPI_DOUBLE, win), MPI_Win_flush(peer, win); }
static void fetch_add(void) { MPI_Fetch_and_op(out, in, MPI_DOUBLE, peer, 0, MPI_SUM, win), MPI_Win_flush(peer, win); }

__attribute__((noipa)) void counted(void (*operation)(void)) {
    operation();
    __asm__ volatile("");
}

#define NAMED(operation) {#operation, operation}

/* With an argument, it runs under MPI_THREAD_MULTIPLE. */
int main(int argc, char **argv) {
    const struct { const char *name; void (*run)(void); } operations[] = {
        NAMED(exchange), NAMED(exchange_256), NAMED(ssend), NAMED(sendrecv), NAMED(strided), NAMED(nonblocking),
        NAMED(burst), NAMED(restart), NAMED(mprobe), NAMED(iprobe), NAMED(barrier), NAMED(bcast), NAMED(reduce),
        NAMED(allreduce), NAMED(allreduce_4096), NAMED(iallreduce), NAMED(gather), NAMED(allgather), NAMED(alltoall),
        NAMED(put), NAMED(get), NAMED(fetch_add), NAMED(test), NAMED(testany)};
    double *cell;
    int rank;
    MPI_Init_thread(&argc, &argv, argc > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &flag);
    MPI_Comm_rank(WORLD, &rank);
    peer = !rank;
    MPI_Win_allocate(sizeof *cell, sizeof *cell, MPI_INFO_NULL, WORLD, &cell, &win);
    MPI_Win_lock_all(0, win);
    MPI_Type_vector(128, 1, 3, MPI_DOUBLE, &column);
    MPI_Type_commit(&column);
    MPI_Recv_init(in, 1, MPI_DOUBLE, peer, 0, WORLD, persistent);
    MPI_Send_init(out, 1, MPI_DOUBLE, peer, 0, WORLD, persistent + 1);
    for (size_t i = 0; i < sizeof operations / sizeof *operations; i++) {
        if (operations[i].run == test) MPI_Irecv(in, 1, MPI_DOUBLE, peer, 7, WORLD, &unmatched);
        for (int n = 0; n < REPETITIONS; n++) {
            if (rank == 0) usleep(20000), puts(operations[i].name);
            if (rank == 1) usleep(5000);
            counted(operations[i].run);
        }
        MPI_Barrier(WORLD);
    }
    MPI_Cancel(&unmatched);
    MPI_Wait(&unmatched, MPI_STATUS_IGNORE);
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    return MPI_Finalize();
}
