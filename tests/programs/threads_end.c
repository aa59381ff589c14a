/* No thread of the library's outlives the last finalize, and a later session works as the first did. */
#include "check.h"
#include <dirent.h>
#include <pthread.h>
#include <unistd.h>

/* Those that an emulator has for itself. */
static int foreign_threads;

static int threads(void) {
    int count = -2 - foreign_threads;
    DIR *tasks = opendir("/proc/self/task");
    while (readdir(tasks)) count++;
    closedir(tasks);
    return count;
}

/* A thread that has been joined may still be listed for a moment. */
static void await_one_thread(void) {
    while (threads() > 1) usleep(1000);
}

/* Starts every kind of thread: by a burst, by a transfer that outlives its call, and by a wait that sleeps. */
static void work(MPI_Comm comm, int distance) {
    static char out[1 << 20], in[1 << 20];
    MPI_Request requests[51];
    int next = (rank + distance) % size, previous = (rank + size - distance % size) % size;
    for (int i = 0; i < 50; i++) MPI_Isend(out, 1, MPI_CHAR, next, 0, comm, requests + i);
    MPI_Irecv(in, sizeof in, MPI_CHAR, previous, 1, comm, requests + 50);
    if (rank == 0) usleep(30000);
    memset(out, 'a' + rank, sizeof out);
    MPI_Send(out, sizeof out, MPI_CHAR, next, 1, comm);
    for (int i = 0; i < 50; i++) MPI_Recv(out, 1, MPI_CHAR, previous, 0, comm, MPI_STATUS_IGNORE);
    MPI_Waitall(51, requests, MPI_STATUSES_IGNORE);
    CHECK(in[sizeof in - 1] == 'a' + previous && threads() > 1);
}

int main(void) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    if (getenv("QEMU_LD_PREFIX")) foreign_threads = threads() - 1;
    start();
    MPI_Open_port(MPI_INFO_NULL, port);
    work(WORLD, 1);
    MPI_Finalize();
    await_one_thread();

    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "again", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    work(comm, 3);
    MPI_Comm_free(&comm);
    MPI_Session_finalize(&session);
    await_one_thread();
    pthread_exit(NULL);
}
