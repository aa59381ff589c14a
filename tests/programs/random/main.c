/* Runs a random program and checks it against a model:  random SEED STEPS|SECONDSs [THREADS [FIRST_STEP]]
 * With GPU_DRIVER set, most of its buffers are a GPU's. A run of some seconds also checks that memory stays flat. */
#include "holdings.h"
#include "windows.h"

#include <pthread.h>

enum { MOST_THREADS = 8, STEPS_A_TEAM = 16, BUFFERED = 1 << 30, LONG_BLOCK = 1 << 19, STEPS_A_PHASE = 1 << 24 };

static MPI_Comm worlds[MOST_THREADS];
static long threads, first_step, steps;
static double deadline;

/* The ranks for the next few steps: all of them, or two teams, in some order. */
static void regroup(void) {
    int way = below(&agreed, 6), turn = below(&agreed, size), cut = below(&agreed, size);
    is_shared = way == 0;
    if (way < 4) MPI_Comm_dup(worlds[thread], &aside);
    else MPI_Comm_split(worlds[thread], way == 4 && rank < cut, (size - rank + turn) % size, &aside);
    if (is_shared) comm = WORLD;
    else MPI_Comm_dup(aside, &comm);
    MPI_Comm_rank(comm, &me), MPI_Comm_size(comm, &ranks);
}

static void throw_dice(int purpose) {
    agreed = mix(mix(mix(seed, thread), step), purpose);
    own = mix(agreed, rank + 1);
}

static void *run(void *number) {
    int is_over = 0;
    thread = (long)number;
    for (step = first_step - first_step % STEPS_A_TEAM; !is_over;) {
        throw_dice(0), regroup();
        do {
            throw_dice(1);
            width = (int[]){1, 4, 8, 8}[below(&agreed, 4)];
            int kind = is_shared ? 0 : below(&agreed, 8);
            if (step >= first_step) kind < 4 ? some_messages() : kind < 7 ? some_collectives() : some_epochs();
        } while (++step % STEPS_A_TEAM && step != first_step + steps);
        if (!is_shared) MPI_Comm_free(&comm);
        MPI_Comm_free(&aside);
        is_over = steps ? step == first_step + steps : MPI_Wtime() > deadline;
        MPI_Allreduce(MPI_IN_PLACE, &is_over, 1, MPI_INT, MPI_LOR, worlds[thread]);
    }
    return NULL;
}

/* Returns the number of steps that the first thread has made. */
static long run_all_threads(void) {
    pthread_t others[MOST_THREADS];
    for (long t = 1; t < threads; t++) pthread_create(&others[t], NULL, run, (void *)t);
    run(0);
    for (long t = 1; t < threads; t++) pthread_join(others[t], NULL);
    return step - first_step;
}

/* A network's library keeps a buffer for each peer that it has heard from at one time. */
static void exchange_with_all_at_once(void) {
    char *out = calloc(1, LONG_BLOCK), *in = calloc(size, LONG_BLOCK);
    MPI_Request requests[2 * MOST_RANKS];
    for (int peer = 0; peer < size; peer++) {
        MPI_Irecv(in + peer * LONG_BLOCK, LONG_BLOCK, MPI_BYTE, peer, 0, WORLD, &requests[peer]);
        MPI_Isend(out, LONG_BLOCK, MPI_BYTE, peer, 0, WORLD, &requests[size + peer]);
    }
    MPI_Waitall(2 * size, requests, MPI_STATUSES_IGNORE);
    free(out), free(in);
}

/* The first half lets the queues and caches fill. */
static long run_for(double seconds) {
    Holdings held[2];
    long done = 0;
    exchange_with_all_at_once();
    for (int half = 0; half < 2; half++, first_step += STEPS_A_PHASE) {
        deadline = MPI_Wtime() + seconds / 2;
        done += run_all_threads();
        held[half] = holdings();
    }
    long growth[] = {(held[1].heap - held[0].heap) >> 10, held[1].mappings - held[0].mappings, held[1].descriptors - held[0].descriptors};
    MPI_Allreduce(MPI_IN_PLACE, growth, 3, MPI_LONG, MPI_MAX, WORLD);
    if (rank == 0) printf("in the second half no rank grew by more than %ld KiB, %ld mappings and %ld descriptors\n", growth[0], growth[1], growth[2]);
    /* A peer may yet cost a mapping or a socket, and a queue reach a new length. */
    CHECK(growth[0] < 4096 && growth[1] < 16 + 2 * size && growth[2] < 8 + size * threads);
    return done;
}

int main(int argc, char **argv) {
    char *unit, *buffer = malloc(BUFFERED);
    int provided;
    Count bytes;
    CHECK(argc > 2);
    seed = strtoul(argv[1], NULL, 10), steps = strtol(argv[2], &unit, 10);
    threads = argc > 3 ? atol(argv[3]) : 1, first_step = argc > 4 ? atol(argv[4]) : 0;
    MPI_Init_thread(&argc, &argv, threads > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
    CHECK(steps > 0 && size <= MOST_RANKS && threads >= 1 && threads <= MOST_THREADS);
    long seconds = *unit == 's' ? steps : 0;
    if (seconds) steps = 0;
    if (getenv("GPU_DRIVER")) gpu_use();
    MPI_Buffer_attach(buffer, BUFFERED);
    MPI_Op_create(compose_all, 0, &composition);

    for (long t = 0; t < threads; t++) MPI_Comm_dup(WORLD, &worlds[t]);
    long done = seconds ? run_for(seconds) : run_all_threads();

    MPI_Buffer_detach(&buffer, &bytes);
    if (rank == 0) printf("%ld steps agree with the model\n", done);
    return MPI_Finalize();
}
