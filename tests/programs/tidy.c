/* A sound program for memory checkers. It uses most of MPI from several threads, frees all, and looks at all that it gets. */
#include "check.h"
#include <pthread.h>
#include <unistd.h>

#define IGNORE MPI_STATUS_IGNORE
enum { THREADS = 2 };

static double *filled(int count, double value) {
    double *values = malloc(count * sizeof *values);
    for (int i = 0; i < count; i++) values[i] = value;
    return values;
}

/* Checks and frees them. */
static void expect(double *values, int count, double value) {
    for (int i = 0; i < count; i++) CHECK(values[i] == value);
    free(values);
}

static void *exchange(void *argument) {
    MPI_Comm comm = *(MPI_Comm *)argument;
    int next = (rank + 1) % size, before = (rank + size - 1) % size;
    for (int count = 1; count < 200000; count *= 7) {
        double *out = filled(count, rank), *in = malloc(count * sizeof *in), *all = malloc(count * size * sizeof *all);
        MPI_Request requests[2];
        MPI_Irecv(in, count, MPI_DOUBLE, before, 0, comm, requests);
        MPI_Isend(out, count, MPI_DOUBLE, next, 0, comm, requests + 1);
        /* Time for the progress thread to do the work. */
        usleep(5000);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        expect(in, count, before);
        MPI_Iallreduce(out, in = malloc(count * sizeof *in), count, MPI_DOUBLE, MPI_MAX, comm, requests);
        MPI_Allgather(out, count, MPI_DOUBLE, all, count, MPI_DOUBLE, comm);
        MPI_Wait(requests, IGNORE);
        expect(in, count, size - 1);
        for (int i = 0; i < count * size; i++) CHECK(all[i] == i / count);
        MPI_Bcast(in = rank == 1 ? filled(count, 5) : malloc(count * sizeof *in), count, MPI_DOUBLE, 1, comm);
        expect(in, count, 5), free(out), free(all);
    }
    return NULL;
}

/* Only a message orders the two threads' uses of the cell. */
static void *answer(void *cell) {
    MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_SELF, IGNORE);
    CHECK(*(int *)cell == 7);
    return NULL;
}

static void use_windows(void) {
    enum { COUNT = 20000 };
    double *cells = malloc(COUNT * sizeof *cells), *out = filled(COUNT, rank), *in = malloc(COUNT * sizeof *in), *shared;
    MPI_Win window;
    MPI_Win_create(cells, COUNT * sizeof *cells, sizeof *cells, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_lock_all(0, window);
    MPI_Put(out, COUNT, MPI_DOUBLE, (rank + 1) % size, 0, COUNT, MPI_DOUBLE, window);
    MPI_Win_flush_all(window);
    MPI_Get_accumulate(NULL, 0, MPI_DOUBLE, in, COUNT, MPI_DOUBLE, (rank + 1) % size, 0, COUNT, MPI_DOUBLE, MPI_NO_OP, window);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    expect(in, COUNT, rank), expect(cells, COUNT, (rank + size - 1) % size);
    MPI_Win_allocate(sizeof *shared, 1, MPI_INFO_NULL, WORLD, &shared, &window);
    MPI_Win_fence(0, window);
    MPI_Put(out, 1, MPI_DOUBLE, (rank + 1) % size, 0, 1, MPI_DOUBLE, window);
    MPI_Win_fence(0, window);
    CHECK(*shared == (rank + size - 1) % size);
    MPI_Win_free(&window);
    free(out);
}

static void use_a_file(void) {
    enum { COUNT = 3000 };
    double *out = filled(COUNT, rank), *in = malloc(COUNT * sizeof *in);
    MPI_Datatype strided;
    MPI_File file;
    MPI_Type_vector(COUNT, 1, size, MPI_DOUBLE, &strided);
    MPI_Type_commit(&strided);
    MPI_File_open(WORLD, "tidy.bin", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
    MPI_File_set_view(file, rank * sizeof *out, MPI_DOUBLE, strided, "native", MPI_INFO_NULL);
    MPI_File_write_at_all(file, 0, out, COUNT, MPI_DOUBLE, IGNORE);
    MPI_File_read_at_all(file, 0, in, COUNT, MPI_DOUBLE, IGNORE);
    MPI_File_close(&file);
    MPI_Type_free(&strided);
    expect(in, COUNT, rank), free(out);
}

int main(void) {
    pthread_t threads[THREADS];
    MPI_Comm comms[THREADS];
    int level, cell;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
    for (int i = 0; i < THREADS; i++) MPI_Comm_split(WORLD, 0, rank, comms + i);
    for (int i = 0; i < THREADS; i++) pthread_create(threads + i, NULL, exchange, comms + i);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL), MPI_Comm_free(comms + i);
    pthread_create(threads, NULL, answer, &cell);
    cell = 7;
    MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_SELF);
    pthread_join(threads[0], NULL);
    use_windows();
    use_a_file();
    printf("rank %d is done\n", rank);
    return MPI_Finalize();
}
