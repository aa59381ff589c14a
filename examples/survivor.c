/* A solver that outlives its ranks: Jacobi's method for a ring of unknowns, of which each rank updates a slice.
 *
 *     mpicc survivor.c -o survivor
 *     mpirun --with-ft ulfm -n 5 ./survivor 7 2
 *
 * With a seed and a count, that many ranks are killed, each at a random moment. Every rank holds the whole of the last
 * step that all agreed on, so the survivors share out the work anew, and reach the very same answer. */
#include <mpi.h>

#include <mpi-ext.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifndef STEPS
#define STEPS 20
#endif

enum { UNKNOWNS = 200000 };

static double now[UNKNOWNS], next[UNKNOWNS];

static double update(const double *x, int i) {
    return (i % 7 + x[(i + UNKNOWNS - 1) % UNKNOWNS] + x[(i + 1) % UNKNOWNS]) / 4;
}

/* Fills `next`, and says whether that went well on this rank. */
static int step(MPI_Comm comm) {
    int rank, size;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    int starts[size], counts[size];
    for (int r = 0; r < size; r++) {
        starts[r] = (long)UNKNOWNS * r / size;
        counts[r] = (long)UNKNOWNS * (r + 1) / size - starts[r];
    }
    for (int i = starts[rank]; i < starts[rank] + counts[rank]; i++) next[i] = update(now, i);
    return MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_DOUBLE, next, counts, starts, MPI_DOUBLE, comm) == MPI_SUCCESS;
}

/* All survivors give the same answer. If it is no, they have a new communicator to try again on. */
static int commit(MPI_Comm *comm, int went_well) {
    if (!went_well) MPIX_Comm_revoke(*comm);
    if (MPIX_Comm_agree(*comm, &went_well) == MPI_SUCCESS && went_well) return 1;
    MPI_Comm survivors;
    MPIX_Comm_shrink(*comm, &survivors);
    MPI_Comm_free(comm);
    *comm = survivors;
    return 0;
}

/* Has the kernel kill this process within the given time, wherever it then is. */
static void die_within(double seconds) {
    long nanoseconds = 1 + (long)(drand48() * seconds * 1e9);
    struct sigevent death = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    struct itimerspec moment = {.it_value = {nanoseconds / 1000000000, nanoseconds % 1000000000}};
    timer_t timer;
    timer_create(CLOCK_MONOTONIC, &death, &timer);
    timer_settime(timer, 0, &moment, NULL);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    int rank, size, last_step = -1;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);

    srand48(argc > 2 ? atol(argv[1]) : 0);
    int first_victim = lrand48() % size, victims = argc > 2 ? atoi(argv[2]) : 0;
    for (int v = 0; v < victims; v++) {
        int when = lrand48() % (STEPS / 2);
        if ((first_victim + v) % size == rank) last_step = when;
    }

    double started = MPI_Wtime();
    for (int done = 0; done < STEPS;) {
        if (done == last_step) die_within((MPI_Wtime() - started + 1e-3) / (done + 1));
        if (done == STEPS - 1 && last_step >= 0) raise(SIGKILL);
        if (commit(&comm, step(comm))) {
            memcpy(now, next, sizeof now);
            done++;
        }
    }

    double sum = 0;
    for (int i = 0; i < UNKNOWNS; i++) sum += now[i] * (i % 11);
    MPI_Comm_size(comm, &size);
    printf("%.17g on %d ranks\n", sum, size);
    MPI_Comm_free(&comm);
    MPI_Finalize();
}
