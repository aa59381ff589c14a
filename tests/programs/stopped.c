/* Rank 1 is stopped for some seconds, at the moment that argv[1] names. In "handshake" the others then stop too. */
#include <signal.h>
#include <unistd.h>

#include "check.h"

#define WHEN(name) if (!strcmp(argv[1], name))
enum { MESSAGES = 4000, LENGTH = 1000 };
static int data[MESSAGES][LENGTH];
static MPI_Request requests[MESSAGES];

/* Returns at once. Like a debugger, another process does the stopping. */
static void stop_in(int milliseconds, int seconds) {
    pid_t me = getpid();
    if (fork() != 0) return;
    usleep(1000 * milliseconds);
    kill(me, SIGSTOP);
    sleep(seconds);
    kill(me, SIGCONT);
    _exit(0);
}

/* Rank 0 sends more than a stopped rank's kernel takes, and finalizes, which in a session waits for no other rank. */
static int leave_early(void) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "all", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_rank(comm, &rank);
    MPI_Barrier(comm);
    if (rank == 0) sleep(1);
    if (rank == 1) stop_in(300, 4);
    for (int i = 0; i < 240; i++) {
        if (rank == 0) MPI_Send(data[i], LENGTH, MPI_INT, 1, 0, comm);
        if (rank == 1) MPI_Recv(data[i], LENGTH, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
    }
    MPI_Group_free(&group);
    MPI_Comm_free(&comm);
    return MPI_Session_finalize(&session);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    WHEN("session") return leave_early();
    start();
    int messages = 1;
    WHEN("full") messages = MESSAGES, MPI_Barrier(WORLD);
    WHEN("finalize") messages = 0, MPI_Barrier(WORLD);

    if (rank == 1) {
        stop_in(300, 3);
        for (int from = 0; from < size; from++) {
            for (int i = 0; i < messages && from != rank; i++) {
                MPI_Recv(data[i], LENGTH, MPI_INT, from, 0, WORLD, MPI_STATUS_IGNORE);
                CHECK(data[i][LENGTH - 1] == from + i);
            }
        }
    } else {
        sleep(1);
        WHEN("handshake") stop_in(500, 5);
        for (int i = 0; i < messages; i++) {
            data[i][LENGTH - 1] = rank + i;
            MPI_Isend(data[i], LENGTH, MPI_INT, 1, 0, WORLD, &requests[i]);
        }
        MPI_Waitall(messages, requests, MPI_STATUSES_IGNORE);
    }
    return MPI_Finalize();
}
