/* Gives MPI a buffer that valgrind or a sanitizer must object to, in the way that argv[1] names. */
#include "check.h"
#include <pthread.h>
#include <unistd.h>

#define WAY(name) if (!strcmp(argv[1], name))
#define IGNORE MPI_STATUS_IGNORE
enum { LONG = 100000 };

static void *scribble(void *cell) {
    *(int *)cell = 1;
    return NULL;
}

int main(int argc, char **argv) {
    int level, count = 2, *out = calloc(count, sizeof *out), *in = malloc(count * sizeof *in);
    static int room[LONG];
    pthread_t thread;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &level);
    MPI_Comm_rank(WORLD, &rank);
    CHECK(argc == 2);
    WAY("sent") MPI_Sendrecv(out, 3, MPI_INT, 1 - rank, 0, room, 3, MPI_INT, 1 - rank, 0, WORLD, IGNORE); /* sent */
    WAY("received") MPI_Allreduce(room, in, 3, MPI_INT, MPI_SUM, WORLD); /* received */
    WAY("unset") MPI_Allreduce(in, room, 2, MPI_INT, MPI_SUM, WORLD); /* unset */
    WAY("allocated") {
        int *block;
        MPI_Alloc_mem(LONG, MPI_INFO_NULL, &block);
        MPI_Bcast(block, LONG + 1, MPI_BYTE, 0, WORLD); /* allocated */
        MPI_Free_mem(block);
    }
    WAY("raced") {
        pthread_create(&thread, NULL, scribble, in);
        usleep(100000);
        MPI_Allreduce(room, in, 1, MPI_INT, MPI_SUM, WORLD); /* raced */
        pthread_join(thread, NULL);
    }
    WAY("padded") {
        /* This is sound: the padding is sent unset, and whatever comes later is set. */
        for (int round = 0; round < 200; round++) {
            struct { char tag; double value; } mine[40], theirs[40];
            for (int i = 0; i < 40; i++) mine[i].tag = mine[i].value = round;
            MPI_Sendrecv(mine, sizeof mine, MPI_BYTE, 1 - rank, 0, theirs, sizeof mine, MPI_BYTE, 1 - rank, 0, WORLD, IGNORE);
            MPI_Sendrecv(room, 160, MPI_INT, 1 - rank, 0, room + 160, 160, MPI_INT, 1 - rank, 0, WORLD, IGNORE);
            for (int i = 0; i < 160; i++) CHECK(room[160 + i] == 0 && theirs[i / 4].value == round);
        }
    }
    free(in), free(out);
    return MPI_Finalize();
}
