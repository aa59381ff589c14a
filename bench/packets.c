/* Counts the packets and registrations that an operation costs two ranks on soft RoCE. Run it through bench/packets.
 *
 * Prints a line for each operation: its name, and the packets and registrations of one, with a buffer that has been
 * used before. The kernel counts both, so every MPI is measured alike. */
#include <glob.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define WORLD MPI_COMM_WORLD
enum { LONG = 256 << 10, WARM_UP = 3 };

static int rank;
static char *data;
static MPI_Win window, hinted;

static void ping_pong(int bytes) {
    if (rank == 0) MPI_Send(data, bytes, MPI_BYTE, 1, 0, WORLD);
    MPI_Recv(data, bytes, MPI_BYTE, !rank, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(data, bytes, MPI_BYTE, 0, 0, WORLD);
}

static void add_in(MPI_Win win) {
    long one = 1, before;
    if (rank == 0) MPI_Fetch_and_op(&one, &before, MPI_LONG, 1, 0, MPI_SUM, win), MPI_Win_flush(1, win);
}

static void nothing(void) {}
static void short_send(void) { ping_pong(8); }
static void long_send(void) { ping_pong(LONG); }
static void put(void) { if (rank == 0) MPI_Put(data, 1, MPI_LONG, 1, 1, 1, MPI_LONG, window), MPI_Win_flush(1, window); }
static void fetch_add(void) { add_in(window); }
static void hinted_fetch_add(void) { add_in(hinted); }

static const struct Case {
    const char *name;
    void (*step)(void);
    int steps, operations_per_step;
} CASES[] = {
    {"nothing", nothing, 1, 1}, {"short-send", short_send, 64, 2}, {"long-send", long_send, 8, 2},
    {"put", put, 64, 1},        {"fetch-add", fetch_add, 64, 1},   {"hinted-fetch-add", hinted_fetch_add, 64, 1},
};

static long sum_of(const char *pattern, const char *format) {
    glob_t files;
    long sum = 0, value;
    if (glob(pattern, 0, NULL, &files)) fprintf(stderr, "there is no %s\n", pattern), MPI_Abort(WORLD, 1);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        FILE *file = fopen(files.gl_pathv[i], "r");
        if (fscanf(file, format, &value) == 1) sum += value;
        fclose(file);
    }
    globfree(&files);
    return sum;
}

static void read_counters(long counters[2]) {
    MPI_Barrier(WORLD);
    /* The adapter's counters lag, and acknowledgements are still on their way. */
    if (rank == 0) nanosleep(&(struct timespec){0, 50000000}, NULL);
    counters[0] = sum_of("/sys/class/infiniband/*/ports/1/hw_counters/sent_pkts", "%ld");
    counters[1] = sum_of("/sys/kernel/tracing/kprobe_profile", "%*s %ld");
    MPI_Barrier(WORLD);
}

static MPI_Win open_window(int is_hinted) {
    MPI_Info info;
    MPI_Win win;
    long *words;
    MPI_Info_create(&info);
    if (is_hinted) MPI_Info_set(info, "acc_single_intrinsic", "true"), MPI_Info_set(info, "mpi_accumulate_granularity", "8");
    MPI_Win_allocate(64, sizeof *words, info, WORLD, &words, &win);
    MPI_Info_free(&info);
    MPI_Win_lock_all(0, win);
    return win;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    data = memset(malloc(LONG), 1, LONG);
    window = open_window(0), hinted = open_window(1);
    long overhead = 0;
    for (const struct Case *c = CASES; c < CASES + sizeof CASES / sizeof *CASES; c++) {
        long before[2], after[2];
        for (int i = 0; i < WARM_UP; i++) c->step();
        read_counters(before);
        for (int i = 0; i < c->steps; i++) c->step();
        read_counters(after);
        double count = c->steps * c->operations_per_step;
        if (c == CASES) overhead = after[0] - before[0];
        else if (rank == 0) printf("%s %.1f %.1f\n", c->name, (after[0] - before[0] - overhead) / count, (after[1] - before[1]) / count);
    }
    MPI_Win_unlock_all(window), MPI_Win_unlock_all(hinted);
    MPI_Win_free(&window), MPI_Win_free(&hinted);
    return MPI_Finalize();
}
