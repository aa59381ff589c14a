/* Ranks that have work left as their job ends, in the way that argv[1] names. */
#include "check.h"
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#define WAY(name) if (strcmp(argv[1], name) == 0)

static volatile sig_atomic_t asked;

static void note(int signal) { asked = signal; }

static void *idle(void *nothing) {
    for (;;) pause();
    return nothing;
}

/* Saving takes longer than a failed job's ranks are given. */
static void save_when_asked(void) {
    signal(SIGTERM, note);
    puts("up");
    while (!asked) usleep(1000);
    for (int step = 0; step < 13; step++) usleep(100000);
    MPI_Barrier(WORLD);
    puts("saved");
}

/* Rank 1 is long gone when ranks 0 and 2 have their last word. */
static void leave_one_by_one(void) {
    int word = 7;
    if (rank == 1) exit(0);
    if (rank == 2) usleep(1500000), MPI_Send(&word, 1, MPI_INT, 0, 0, WORLD);
    if (rank == 0) MPI_Recv(&word, 1, MPI_INT, 2, 0, WORLD, MPI_STATUS_IGNORE), puts("results");
    exit(0);
}

int main(int argc, char **argv) {
    WAY("print") puts("before"), fflush(stdout), fputs("unflushed\n", stdout);
    start();
    MPI_Barrier(WORLD);
    WAY("save") save_when_asked();
    WAY("leave") leave_one_by_one();
    WAY("finalize") {
        if (rank == 1) exit(0);
        MPI_Finalize();
        return puts("finalized") < 0;
    }
    WAY("print") putchar('!'), putchar('\n'), raise(SIGKILL);
    WAY("abort") {
        signal(SIGTERM, note);
        puts("up");
        while (!asked || rank > 0) usleep(1000);
        MPI_Abort(WORLD, 5);
    }
    /* Neither of these waits is a certain deadlock. */
    WAY("threads") {
        pthread_t thread;
        if (rank == 1) exit(0);
        pthread_create(&thread, NULL, idle, NULL);
        MPI_Barrier(WORLD);
    }
    WAY("poll") {
        if (rank == 1) exit(0);
        for (int found = 0; !found;) MPI_Iprobe(1, 0, WORLD, &found, MPI_STATUS_IGNORE);
    }
    WAY("pthread-exit") MPI_Finalize(), pthread_exit(NULL);
    WAY("give-up") {
        if (rank == 1) exit(0);
        double end = MPI_Wtime() + 5;
        for (int found; MPI_Wtime() < end;) MPI_Iprobe(1, 0, WORLD, &found, MPI_STATUS_IGNORE), usleep(100);
        puts("gave up");
    }
    return MPI_Finalize();
}
