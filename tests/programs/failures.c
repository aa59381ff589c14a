/* What the survivors see when the last rank dies. Needs three ranks or more, and --with-ft ulfm unless it
 * only revokes. */
#include "check.h"

#include <mpi-ext.h>
#include <signal.h>

enum { LARGE = 1 << 20 };
static char large[LARGE];

static void waits_on_the_dead_return(int victim) {
    int value = 0, flag;
    MPI_Request any, send;
    MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, &any);
    MPI_Isend(large, LARGE, MPI_CHAR, victim, 2, WORLD, &send);
    MPI_Send(NULL, 0, MPI_INT, victim, 0, WORLD);
    CHECK_CLASS(MPI_Wait(&send, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED);
    CHECK_CLASS(MPI_Recv(&flag, 1, MPI_INT, victim, 0, WORLD, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED);
    CHECK_CLASS(MPI_Send(&flag, 1, MPI_INT, victim, 0, WORLD), MPIX_ERR_PROC_FAILED);
    CHECK_CLASS(MPI_Probe(victim, 0, WORLD, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED);

    CHECK_CLASS(MPI_Wait(&any, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED_PENDING);
    CHECK_CLASS(MPI_Test(&any, &flag, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED_PENDING);
    CHECK(!flag && any != MPI_REQUEST_NULL);
    CHECK_CLASS(MPI_Waitany(1, &any, &flag, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED_PENDING);
    CHECK_CLASS(MPI_Recv(&flag, 1, MPI_INT, MPI_ANY_SOURCE, 3, WORLD, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED);
    CHECK_CLASS(MPI_Probe(MPI_ANY_SOURCE, 3, WORLD, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED);
    CHECK_CLASS(MPI_Allreduce(&rank, &flag, 1, MPI_INT, MPI_SUM, WORLD), MPIX_ERR_PROC_FAILED);

    flag = rank == 0 ? 6 : 3;
    CHECK_CLASS(MPIX_Comm_agree(WORLD, &flag), MPIX_ERR_PROC_FAILED);
    CHECK(flag == 2);
    MPIX_Comm_ack_failed(WORLD, size, &flag);
    CHECK(flag == 1);
    CHECK(MPIX_Comm_agree(WORLD, &flag) == MPI_SUCCESS);
    MPI_Send(&rank, 1, MPI_INT, (rank + 1) % victim, 1, WORLD);
    CHECK(MPI_Wait(&any, MPI_STATUS_IGNORE) == MPI_SUCCESS && (value + 1) % victim == rank);

    MPI_Group dead, all;
    MPIX_Comm_failure_get_acked(WORLD, &dead);
    MPI_Comm_group(WORLD, &all);
    MPI_Group_size(dead, &flag);
    MPI_Group_translate_ranks(dead, 1, &(int){0}, all, &value);
    CHECK(flag == 1 && value == victim);
}

static void revoking_ends_waits_on_the_living(MPI_Comm comm) {
    MPI_Comm half;
    MPI_Request requests[3];
    int flag = 1;
    MPI_Comm_split(comm, rank == 0, 0, &half);
    MPI_Isend(large, LARGE, MPI_CHAR, !rank, 4, comm, &requests[0]);
    MPI_Irecv(NULL, 0, MPI_INT, !rank, 5, comm, &requests[1]);
    MPI_Precv_init(&(int){0}, 1, 1, MPI_INT, !rank, 6, comm, MPI_INFO_NULL, &requests[2]);
    MPI_Start(&requests[2]);
    MPIX_Comm_agree(comm, &flag);
    if (rank == 0) {
        MPIX_Comm_revoke(half);
        MPIX_Comm_revoke(comm);
    }
    CHECK_CLASS(MPI_Barrier(comm), MPIX_ERR_REVOKED);
    for (int i = 0; i < 3; i++) CHECK_CLASS(MPI_Wait(&requests[i], MPI_STATUS_IGNORE), MPIX_ERR_REVOKED);
    CHECK_CLASS(MPI_Send(NULL, 0, MPI_INT, !rank, 0, comm), MPIX_ERR_REVOKED);
    CHECK_CLASS(MPI_Barrier(half), rank == 0 ? MPIX_ERR_REVOKED : MPI_SUCCESS);
}

/* The replacement dies too. */
static void replace(MPI_Comm comm, char *program) {
    MPI_Comm between = comm, all, rest;
    int count, sum;
    if (program) MPI_Comm_spawn(program, MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, comm, &between, MPI_ERRCODES_IGNORE);
    MPI_Intercomm_merge(between, !program, &all);
    MPI_Comm_set_errhandler(all, MPI_ERRORS_RETURN);
    MPI_Comm_size(all, &count);
    CHECK(MPI_Allreduce(&(int){1}, &sum, 1, MPI_INT, MPI_SUM, all) == MPI_SUCCESS && sum == count);
    MPIX_Comm_agree(all, &sum);
    if (!program) raise(SIGKILL);
    CHECK(count == size);
    CHECK_CLASS(MPI_Barrier(all), MPIX_ERR_PROC_FAILED);
    CHECK(MPIX_Comm_shrink(all, &rest) == MPI_SUCCESS && MPI_Barrier(rest) == MPI_SUCCESS);
}

int main(int argc, char **argv) {
    MPI_Comm parent, survivors;
    start();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) replace(parent, NULL);
    if (argc > 1 && !strcmp(argv[1], "all")) raise(SIGKILL);
    if (argc > 1 && !strcmp(argv[1], "revoke")) {
        revoking_ends_waits_on_the_living(WORLD);
        return MPI_Finalize();
    }

    int victim = size - 1, count;
    if (rank == victim) {
        for (int r = 0; r < victim; r++) MPI_Recv(NULL, 0, MPI_INT, r, 0, WORLD, MPI_STATUS_IGNORE);
        raise(SIGKILL);
    }
    waits_on_the_dead_return(victim);
    CHECK(MPIX_Comm_shrink(WORLD, &survivors) == MPI_SUCCESS);
    MPI_Comm_size(survivors, &count);
    CHECK(count == victim);
    replace(survivors, argv[0]);
    revoking_ends_waits_on_the_living(survivors);
    MPI_Finalize();
    if (rank == 0) puts("survived");
}
