/* A rank dies at a seeded moment amid traffic of all sizes. Whatever reports success must have the right data. */
#include "check.h"

#include <sys/time.h>

enum { MOST = 100000 };
static long in[MOST], out[MOST];

static int round_succeeds(MPI_Comm comm, long round) {
    int count = (int[]){1, 700, 9000, MOST}[round / 5 % 4], code;
    long ranks = 0, weight = 1;
    MPI_Request request;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    for (int i = 0; i < count; i++) in[i] = out[i] = round + i + rank;
    switch (round % 5) {
    case 0:
        code = MPI_Allreduce(in, out, count, MPI_LONG, MPI_SUM, comm);
        weight = size, ranks = size * (size - 1) / 2;
        break;
    case 1:
        code = MPI_Bcast(out, count, MPI_LONG, ranks = round % size, comm);
        break;
    case 2:
        code = MPI_Scan(in, out, count, MPI_LONG, MPI_SUM, comm);
        weight = rank + 1, ranks = rank * (rank + 1) / 2;
        break;
    case 3:
        ranks = (rank + size - 1) % size;
        code = MPI_Sendrecv(in, count, MPI_LONG, (rank + 1) % size, 0, out, count, MPI_LONG, MPI_ANY_SOURCE, 0, comm,
                            MPI_STATUS_IGNORE);
        break;
    default:
        MPI_Iallreduce(in, out, count, MPI_LONG, MPI_MAX, comm, &request);
        code = MPI_Wait(&request, MPI_STATUS_IGNORE);
        ranks = size - 1;
    }
    if (code != MPI_SUCCESS) CHECK(class_of(code) == MPIX_ERR_PROC_FAILED || class_of(code) == MPIX_ERR_REVOKED);
    for (int i = 0; i < count && code == MPI_SUCCESS; i++) CHECK(out[i] == weight * (round + i) + ranks);
    return code == MPI_SUCCESS;
}

int main(int argc, char **argv) {
    MPI_Comm comm, survivors;
    srand(atoi(argv[argc - 1]));
    MPI_Init_thread(NULL, NULL, rand() % 2 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &(int){0});
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    int at_first = size;
    if (rand() % size == rank) setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 1 + rand() % 60000}, NULL);

    for (long round = 0; round_succeeds(comm, round); round++) {}
    MPIX_Comm_revoke(comm);
    CHECK(MPIX_Comm_shrink(comm, &survivors) == MPI_SUCCESS);
    for (long round = 0; round < 20; round++) CHECK(round_succeeds(survivors, round));
    CHECK(size == at_first - 1);
    MPI_Finalize();
}
