/* All ranks flood rank 0 with messages, and some are killed at moments that argv[1] seeds: halfway through a message, or
 * while they wait for room. Rank 0 must get the rest whole and in order. With argv[2], it is rank 0 that dies, and no sender
 * may be left waiting. Needs --with-ft ulfm. */
#include "check.h"

#include <mpi-ext.h>
#include <signal.h>
#include <time.h>

enum { LONGEST = 12000, AFTERWARDS = 100, DATA = 0, LAST = 1, STOP = 2 };
static int words[LONGEST];

static int is_victim(int who) { return who % 3 == 2; }

static int length(int number) { return number % 3 ? LONGEST - number % 1000 : 1 + number % 20; }

static void die_soon(void) {
    struct sigevent death = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    struct itimerspec moment = {.it_value = {0, 1 + lrand48() % 30000000}};
    timer_t timer;
    timer_create(CLOCK_MONOTONIC, &death, &timer);
    timer_settime(timer, 0, &moment, NULL);
}

static int send_nth(int number, int tag) {
    for (int i = 0; i < length(number); i++) words[i] = rank + number + i;
    return class_of(MPI_Send(words, length(number), MPI_INT, 0, tag, WORLD));
}

/* Goes on for a while after rank 0 has heard of every death. */
static void flood(void) {
    int number = 0, is_told = 0;
    while (!is_told) {
        CHECK(send_nth(number++, DATA) == MPI_SUCCESS);
        MPI_Iprobe(0, STOP, WORLD, &is_told, MPI_STATUS_IGNORE);
    }
    MPI_Recv(NULL, 0, MPI_INT, 0, STOP, WORLD, MPI_STATUS_IGNORE);
    for (int i = 1; i <= AFTERWARDS; i++) CHECK(send_nth(number++, i < AFTERWARDS ? DATA : LAST) == MPI_SUCCESS);
}

static void drain(int victims) {
    int *numbers = calloc(size, sizeof *numbers), dead = 0, count;
    for (int senders = size - 1 - victims; senders > 0;) {
        MPI_Status status;
        int class = class_of(MPI_Recv(words, LONGEST, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status)), known = dead;
        CHECK(class == MPI_SUCCESS || class == MPIX_ERR_PROC_FAILED);
        MPIX_Comm_ack_failed(WORLD, size, &dead);
        for (int to = 1; known < victims && dead == victims && to < size; to++)
            if (!is_victim(to)) CHECK(MPI_Send(NULL, 0, MPI_INT, to, STOP, WORLD) == MPI_SUCCESS);
        if (class != MPI_SUCCESS) continue;
        /* Some of a dead rank's messages may be lost, and the others must still be whole and in order. */
        int from = status.MPI_SOURCE, number = words[0] - from;
        CHECK(is_victim(from) ? number >= numbers[from] : number == numbers[from]);
        MPI_Get_count(&status, MPI_INT, &count);
        CHECK(count == length(number));
        for (int i = 0; i < count; i++) CHECK(words[i] == from + number + i);
        numbers[from] = number + 1, senders -= status.MPI_TAG == LAST;
    }
}

int main(int argc, char **argv) {
    start();
    CHECK(argc > 1);
    const int receiver_dies = argc > 2, victims = receiver_dies ? 1 : size / 3;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    srand48(atoi(argv[1]) * size + rank);
    MPI_Barrier(WORLD);
    if (receiver_dies ? rank == 0 : is_victim(rank)) die_soon();
    if (receiver_dies && rank == 0) {
        for (;;) MPI_Recv(words, LONGEST, MPI_INT, MPI_ANY_SOURCE, DATA, WORLD, MPI_STATUS_IGNORE);
    } else if (receiver_dies) {
        int class = MPI_SUCCESS;
        for (int number = 0; class == MPI_SUCCESS; number++) class = send_nth(number, DATA);
        CHECK(class == MPIX_ERR_PROC_FAILED);
    } else {
        rank == 0 ? drain(victims) : flood();
    }

    MPI_Comm survivors;
    int one = 1, count;
    MPIX_Comm_shrink(WORLD, &survivors);
    CHECK(MPI_Allreduce(&one, &count, 1, MPI_INT, MPI_SUM, survivors) == MPI_SUCCESS && count == size - victims);
    MPI_Finalize();
    if (rank == 1) puts("survived");
}
