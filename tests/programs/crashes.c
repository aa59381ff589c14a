/* Rank 1 crashes, or seems to, in the way that argv[1] names. A comment marks the line that a report must name. */
#include "check.h"
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define WAY(name) if (!strcmp(argv[1], name))

static sigjmp_buf recovery;
static int *volatile nowhere = (int *)8;

static int recurse(volatile int depth) { return depth < 0 ? 0 : recurse(depth + 1) + 1; } /* overflow */

static void *scribble(void *unused) {
    *nowhere = 1; /* in-thread */
    return unused;
}

static void recover(int signal) {
    siglongjmp(recovery, signal);
}

int main(int argc, char **argv) {
    void (*volatile nothing)(void) = NULL;
    void *volatile block = malloc(64);
    pthread_t thread;
    int status;
    WAY("handled") signal(SIGSEGV, recover);
    start();
    CHECK(argc == 2);
    WAY("asleep") pause(); /* asleep */
    WAY("napping") CHECK(usleep(1500000) == 0);
    if (rank == 1) {
        WAY("overflow") recurse(0);
        WAY("null-call") nothing(); /* null-call */
        WAY("in-thread") pthread_create(&thread, NULL, scribble, NULL), pthread_join(thread, NULL);
        WAY("in-mpi") MPI_Send(nowhere, 100, MPI_INT, 0, 0, WORLD); /* in-mpi */
        WAY("bad-rank") MPI_Send(NULL, 0, MPI_INT, size, 0, WORLD); /* bad-rank */
        WAY("double-free") free(block), free(block); /* double-free */
        WAY("handled") {
            if (!sigsetjmp(recovery, 1)) scribble(NULL);
            if (fork() == 0) abort();
            CHECK(wait(&status) > 0 && WTERMSIG(status) == SIGABRT);
        }
    }
    return MPI_Finalize();
}
