/* Messages, collectives and windows under `ulimit -f`. The argument is how many windows to make and free. With "kill", a
 * rank dies while its windows exist. Needs an IPC namespace of its own, since it counts System V segments. */
#include "check.h"

#include <signal.h>
#include <sys/resource.h>

#define EACH(i, n) for (long i = 0; i < (n); i++)
enum { COUNT = 100000, LARGE = 24 << 20 };

static int segments(void) {
    int lines = 0;
    FILE *file = fopen("/proc/sysvipc/shm", "r");
    for (int c; (c = getc(file)) != EOF;) lines += c == '\n';
    fclose(file);
    return lines - 1;
}

/* Each rank writes both ends of the next one's part. */
static MPI_Win used_window(long bytes, int is_shared, char mark) {
    MPI_Win window;
    char *own;
    (is_shared ? MPI_Win_allocate_shared : MPI_Win_allocate)(bytes, 1, MPI_INFO_NULL, WORLD, &own, &window);
    own[0] = own[bytes - 1] = ~mark;
    MPI_Win_fence(0, window);
    EACH(end, 2) MPI_Put(&mark, 1, MPI_CHAR, (rank + 1) % size, end * (bytes - 1), 1, MPI_CHAR, window);
    MPI_Win_fence(0, window);
    CHECK(own[0] == mark && own[bytes - 1] == mark);
    return window;
}

int main(int argc, char **argv) {
    static int out[COUNT], in[COUNT];
    struct rlimit limit;
    start();
    CHECK(argc == 2 && !getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < (rlim_t)LARGE * size);
    EACH(i, COUNT) out[i] = rank + i;
    MPI_Sendrecv(out, COUNT, MPI_INT, (rank + 1) % size, 0, in, COUNT, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(in[COUNT - 1] == (rank + size - 1) % size + COUNT - 1);
    MPI_Allreduce(out, in, COUNT, MPI_INT, MPI_MAX, WORLD);
    EACH(i, COUNT) CHECK(in[i] == size - 1 + i);

    const int before = segments();
    MPI_Barrier(WORLD);
    MPI_Win windows[] = {used_window(LARGE, 0, 1), used_window(LARGE, 1, 2)};
    CHECK(segments() > before);
    if (!strcmp(argv[1], "kill") && rank == 1) raise(SIGKILL);
    EACH(round, atoi(argv[1])) {
        MPI_Win_free(&windows[round % 2]);
        windows[round % 2] = used_window(1 + round * 7919 % 300000, round % 3 == 0, round);
    }
    EACH(i, 2) MPI_Win_free(&windows[i]);
    MPI_Barrier(WORLD);
    CHECK(segments() == before);
    return MPI_Finalize();
}
