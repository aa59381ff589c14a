/* Times MPI operations on any implementation, and checks the data that they move.
 *
 *   mpirun -n 2 mpibench [--multiple] CASE:SIZE...
 *
 * Prints the library's name, then for each case "CASE:SIZE <tab> nanoseconds <tab> loopback bytes",
 * both per operation; the time is the median of SAMPLES batches.
 * SIZE is in bytes (rounded up to doubles), or a count where the case says so.
 * Ranks pair up as rank^1, so the number of ranks must be even. */
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define F64 MPI_DOUBLE
enum { SAMPLES = 5, WINDOW = 64, STREAM = 8, THREADS = 2, THREAD_ROUNDS = 200 };
static const double BATCH_SECONDS = 0.015;

static int rank, ranks, peer, leads, n, size; /* n: SIZE in doubles */
static int salt;                              /* changes the data for the checked step */
static long capacity;
static double *out, *in;
static volatile double sink;
static MPI_Request *requests;
static MPI_Datatype type;
static MPI_Win win;
static MPI_File file;
static MPI_Comm comms[THREADS];

static double value(int owner, long i) { return owner + 1 + salt + i % 1021; }
static double total(long i) { return ranks * (ranks + 1) / 2 + (double)ranks * (salt + i % 1021); }
static void refill(int new_salt) {
    salt = new_salt;
    for (long i = 0; i < capacity; i++) out[i] = value(rank, i), in[i] = 0;
}
static void buffers(long count) {
    capacity = count;
    out = malloc(count * sizeof *out);
    in = malloc(count * sizeof *in);
    refill(0);
}
static int holds(const double *at, int owner, long first, long count) {
    for (long i = 0; i < count; i++) if (at[i] != value(owner, first + i)) return 0;
    return 1;
}
static int holds_total(long first, long count) {
    for (long i = 0; i < count; i++) if (in[i] != total(first + i)) return 0;
    return 1;
}

/* Point to point */
static void plain(void) { buffers(n); }
static int from_peer(void) { return holds(in, peer, 0, n); }
static int from_leader(void) { return leads || from_peer(); }

typedef int Send(const void *, int, MPI_Datatype, int, int, MPI_Comm);
static void bounce(Send *send, int count, MPI_Datatype t) {
    if (leads) send(out, count, t, peer, 1, WORLD);
    MPI_Recv(in, count, t, peer, 1, WORLD, MPI_STATUS_IGNORE);
    if (!leads) send(out, count, t, peer, 1, WORLD);
}
static void pingpong(void) { bounce(MPI_Send, n, F64); }
static void ssend(void) { bounce(MPI_Ssend, n, F64); }
static void bsend(void) { bounce(MPI_Bsend, n, F64); }
static void attach(void) {
    int bytes = 4 * (n * 8 + MPI_BSEND_OVERHEAD);
    plain();
    MPI_Buffer_attach(malloc(bytes), bytes);
}
static void detach(void) { void *at; int bytes; MPI_Buffer_detach(&at, &bytes); free(at); }
static void mprobe(void) {
    MPI_Message message;
    if (leads) MPI_Send(out, n, F64, peer, 1, WORLD);
    MPI_Mprobe(MPI_ANY_SOURCE, 1, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(in, n, F64, &message, MPI_STATUS_IGNORE);
    if (!leads) MPI_Send(out, n, F64, peer, 1, WORLD);
}
static void persist(void) {
    plain();
    MPI_Recv_init(in, n, F64, peer, 1, WORLD, &requests[0]);
    MPI_Send_init(out, n, F64, peer, 1, WORLD, &requests[1]);
}
static void persistent(void) { MPI_Startall(2, requests); MPI_Waitall(2, requests, MPI_STATUSES_IGNORE); }
static void unpersist(void) { MPI_Request_free(&requests[0]); MPI_Request_free(&requests[1]); }

/* As a stencil code does it: the data is freshly written before, and read after. */
static void halo(void) {
    double sum = 0;
    for (int i = 0; i < n; i += 8) *(volatile double *)&out[i] = out[i];
    MPI_Irecv(in, n, F64, peer, 1, WORLD, &requests[0]);
    MPI_Isend(out, n, F64, peer, 1, WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < n; i += 8) sum += in[i];
    sink = sum;
}

static void burst(int depth, double *into, MPI_Request *r, MPI_Comm comm) {
    for (int i = 0; i < depth; i++)
        if (leads) MPI_Isend(out, n, F64, peer, 1, comm, &r[i]);
        else MPI_Irecv(into + (long)i * n, n, F64, peer, 1, comm, &r[i]);
    MPI_Waitall(depth, r, MPI_STATUSES_IGNORE);
    if (leads) MPI_Recv(NULL, 0, F64, peer, 2, comm, MPI_STATUS_IGNORE);
    else MPI_Send(NULL, 0, F64, peer, 2, comm);
}
static void windowed(void) { buffers((long)n * WINDOW * THREADS); }
static void streamed(void) { buffers((long)n * STREAM); }
static void rate(void) { burst(WINDOW, in, requests, WORLD); }
static void stream(void) { burst(STREAM, in, requests, WORLD); }

static void *thread_main(void *arg) {
    long t = (long)arg;
    MPI_Request own[WINDOW];
    for (int i = 0; i < THREAD_ROUNDS; i++) burst(WINDOW, in + t * n * WINDOW, own, comms[t]);
    return NULL;
}
static void thread_comms(void) { windowed(); for (int t = 0; t < THREADS; t++) MPI_Comm_dup(WORLD, &comms[t]); }
static void free_thread_comms(void) { for (int t = 0; t < THREADS; t++) MPI_Comm_free(&comms[t]); }
static void threads(void) {
    pthread_t ids[THREADS];
    for (long t = 0; t < THREADS; t++) pthread_create(&ids[t], NULL, thread_main, (void *)t);
    for (int t = 0; t < THREADS; t++) pthread_join(ids[t], NULL);
}

/* Matching: SIZE messages, each with its own tag, met in reverse order. */
static void queued(void) { buffers(size); }
static int queue_arrived(void) { return leads || holds(in, peer, 0, size); }
static void posted(void) {
    if (!leads) for (int i = 0; i < size; i++) MPI_Irecv(&in[i], 1, F64, peer, i, WORLD, &requests[i]);
    MPI_Barrier(WORLD);
    if (leads) for (int i = size; i--;) MPI_Send(&out[i], 1, F64, peer, i, WORLD);
    else MPI_Waitall(size, requests, MPI_STATUSES_IGNORE);
}
static void unexpected(void) {
    if (leads) {
        for (int i = 0; i < size; i++) MPI_Isend(&out[i], 1, F64, peer, i, WORLD, &requests[i]);
        MPI_Waitall(size, requests, MPI_STATUSES_IGNORE);
    } else
        for (int i = size; i--;) MPI_Recv(&in[i], 1, F64, peer, i, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
}

/* Datatypes */
static void typed(void) { bounce(MPI_Send, 1, type); }
static void untype(void) { MPI_Type_free(&type); }
static void strided(void) { buffers(2L * n); MPI_Type_vector(n, 1, 2, F64, &type); MPI_Type_commit(&type); }
static int strided_arrived(void) {
    for (long i = 0; i < 2L * n; i++) if (in[i] != (i % 2 ? 0 : value(peer, i))) return 0;
    return 1;
}
static void face(void) { /* SIZE: the cube's edge; the face is two cells deep in the fastest axis */
    int whole[] = {size, size, size}, part[] = {size, size, 2}, start[] = {0, 0, 1};
    buffers((long)size * size * size);
    MPI_Type_create_subarray(3, whole, part, start, MPI_ORDER_C, F64, &type);
    MPI_Type_commit(&type);
}
static int face_arrived(void) {
    for (long i = 0; i < (long)size * size * size; i++)
        if (in[i] != (i % size == 1 || i % size == 2 ? value(peer, i) : 0)) return 0;
    return 1;
}
static void particles(void) { /* SIZE: records of eight words, of which words 0-2 and 5 travel */
    int lengths[] = {3, 1};
    MPI_Aint offsets[] = {0, 40};
    MPI_Datatype members[] = {F64, MPI_INT64_T}, record, padded;
    buffers(8L * size);
    MPI_Type_create_struct(2, lengths, offsets, members, &record);
    MPI_Type_create_resized(record, 0, 64, &padded);
    MPI_Type_contiguous(size, padded, &type);
    MPI_Type_commit(&type);
    MPI_Type_free(&record);
    MPI_Type_free(&padded);
}
static int particles_arrived(void) {
    for (long i = 0; i < 8L * size; i++) if (in[i] != (i % 8 < 3 || i % 8 == 5 ? value(peer, i) : 0)) return 0;
    return 1;
}

/* Collectives */
static void per_rank(void) { buffers((long)n * ranks); }
static void barrier(void) { MPI_Barrier(WORLD); }
static void bcast(void) { /* the root moves on, so that one call cannot run ahead of the next */
    for (int root = 0; root < 2; root++) MPI_Bcast(rank == root ? out : in, n, F64, root, WORLD);
}
static int bcast_arrived(void) { return holds(in, rank == 1 ? 0 : 1, 0, n); }
static void allreduce(void) { MPI_Allreduce(out, in, n, F64, MPI_SUM, WORLD); }
static void iallreduce(void) {
    MPI_Iallreduce(out, in, n, F64, MPI_SUM, WORLD, requests);
    MPI_Wait(requests, MPI_STATUS_IGNORE);
}
static void reduce(void) { for (int root = 0; root < 2; root++) MPI_Reduce(out, in, n, F64, MPI_SUM, root, WORLD); }
static int summed(void) { return holds_total(0, n); }
static int summed_at_roots(void) { return rank > 1 || summed(); }
static void reduce_scatter(void) { MPI_Reduce_scatter_block(out, in, n, F64, MPI_SUM, WORLD); }
static int own_block_summed(void) { return holds_total((long)rank * n, n); }
static void allgather(void) { MPI_Allgather(out, n, F64, in, n, F64, WORLD); }
static void alltoall(void) { MPI_Alltoall(out, n, F64, in, n, F64, WORLD); }
static int blocks_hold(long first) {
    for (int r = 0; r < ranks; r++) if (!holds(in + (long)r * n, r, first, n)) return 0;
    return 1;
}
static int gathered(void) { return blocks_hold(0); }
static int transposed(void) { return blocks_hold((long)rank * n); }
static void gather(void) { for (int root = 0; root < 2; root++) MPI_Gather(out, n, F64, in, n, F64, root, WORLD); }
static int gathered_at_roots(void) { return rank > 1 || gathered(); }
static void scatter(void) { for (int root = 0; root < 2; root++) MPI_Scatter(out, n, F64, in, n, F64, root, WORLD); }
static int scattered(void) { return holds(in, 1, (long)rank * n, n); }
static void scan(void) { MPI_Scan(out, in, n, F64, MPI_SUM, WORLD); MPI_Barrier(WORLD); }
static int prefix_summed(void) {
    for (long i = 0; i < n; i++) if (in[i] != (rank + 1) * (value(0, i) + value(rank, i)) / 2) return 0;
    return 1;
}
static int *counts, *starts, *byte_starts;
static MPI_Datatype *types;
static void listed(void) {
    per_rank();
    counts = malloc(3 * ranks * sizeof *counts), starts = counts + ranks, byte_starts = starts + ranks;
    types = malloc(ranks * sizeof *types);
    for (int r = 0; r < ranks; r++) counts[r] = n, starts[r] = r * n, byte_starts[r] = r * n * 8, types[r] = F64;
}
static void unlist(void) { free(counts), free(types); }
static void gatherv(void) { for (int root = 0; root < 2; root++) MPI_Gatherv(out, n, F64, in, counts, starts, F64, root, WORLD); }
static void allgatherv(void) { MPI_Allgatherv(out, n, F64, in, counts, starts, F64, WORLD); }
static void alltoallv(void) { MPI_Alltoallv(out, counts, starts, F64, in, counts, starts, F64, WORLD); }
static void alltoallw(void) { MPI_Alltoallw(out, counts, byte_starts, types, in, counts, byte_starts, types, WORLD); }
static void ring(void) { buffers(2L * n); MPI_Cart_create(WORLD, 1, &ranks, (int[]){1}, 0, &comms[0]); }
static void free_ring(void) { MPI_Comm_free(&comms[0]); }
static void neighbours(void) { MPI_Neighbor_allgather(out, n, F64, in, n, F64, comms[0]); }
static int from_neighbours(void) { return holds(in, (rank + ranks - 1) % ranks, 0, n) && holds(in + n, (rank + 1) % ranks, 0, n); }
static void restart(void) { MPI_Start(requests); MPI_Wait(requests, MPI_STATUS_IGNORE); }
static void free_request(void) { MPI_Request_free(requests); }
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
enum { PARTITIONS = 8 };
static void prepared(void) { plain(); MPI_Allreduce_init(out, in, n, F64, MPI_SUM, WORLD, MPI_INFO_NULL, requests); }
static void partition(void) { /* SIZE: that of each partition */
    buffers((long)n * PARTITIONS);
    MPI_Precv_init(in, PARTITIONS, n, F64, peer, 1, WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Psend_init(out, PARTITIONS, n, F64, peer, 1, WORLD, MPI_INFO_NULL, &requests[1]);
}
static void partitioned(void) {
    MPI_Startall(2, requests);
    for (int i = 0; i < PARTITIONS; i++) MPI_Pready(i, requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}
static int partitions_arrived(void) { return holds(in, peer, 0, (long)n * PARTITIONS); }
#endif
static void dup_comm(void) { MPI_Comm c; MPI_Comm_dup(WORLD, &c); MPI_Comm_free(&c); }
static void split_comm(void) { MPI_Comm c; MPI_Comm_split(WORLD, rank / 2, -rank, &c); MPI_Comm_free(&c); }

/* One-sided: each rank works on its peer's window. */
static double *exposed;
static long updates, fetched;
static void allocated(void) {
    updates = 0;
    plain();
    MPI_Win_allocate(n * 8L, 8, MPI_INFO_NULL, WORLD, &exposed, &win);
    memset(exposed, 0, n * 8L);
    MPI_Barrier(WORLD);
    MPI_Win_lock_all(0, win);
}
static void created(void) { plain(); MPI_Win_create(in, n * 8L, 8, MPI_INFO_NULL, WORLD, &win); }
static void free_win(void) { MPI_Win_free(&win); }
static void unlock_win(void) { MPI_Win_unlock_all(win); free_win(); }
static void put(void) { MPI_Put(out, n, F64, peer, 0, n, F64, win); MPI_Win_flush(peer, win); }
static int put_arrived(void) { MPI_Win_sync(win); return holds(exposed, peer, 0, n); }
static void accumulate(void) {
    MPI_Accumulate(out, n, F64, peer, 0, n, F64, MPI_SUM, win);
    MPI_Win_flush(peer, win);
    updates++;
}
static int accumulated(void) {
    MPI_Win_sync(win);
    for (long i = 0; i < n; i++) if (exposed[i] != updates * (value(peer, i) - salt) + salt) return 0;
    return 1;
}
static void fetch_add(void) {
    const long one = 1;
    MPI_Fetch_and_op(&one, &fetched, MPI_LONG, peer, 0, MPI_SUM, win);
    MPI_Win_flush(peer, win);
    updates++;
}
static int counted(void) { return fetched == updates - 1; }
static void fence(void) { MPI_Win_fence(0, win); MPI_Put(out, n, F64, peer, 0, n, F64, win); MPI_Win_fence(0, win); }
static void published(void) {
    allocated();
    memcpy(exposed, out, n * 8L);
    MPI_Win_sync(win);
    MPI_Barrier(WORLD);
}
static void get(void) { MPI_Get(in, n, F64, peer, 0, n, F64, win); MPI_Win_flush(peer, win); }
static int got(void) { salt = 0; return from_peer(); }
static void lockable(void) { allocated(); MPI_Win_unlock_all(win); MPI_Barrier(WORLD); }
static void lock(void) { MPI_Win_lock(MPI_LOCK_EXCLUSIVE, peer, 0, win); MPI_Put(out, n, F64, peer, 0, n, F64, win); MPI_Win_unlock(peer, win); }
static int locked_put_arrived(void) {
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, win);
    int right = holds(exposed, peer, 0, n);
    MPI_Win_unlock(rank, win);
    return right;
}
static void strided_window(void) {
    MPI_Type_vector(n, 1, 2, F64, &type);
    MPI_Type_commit(&type);
    n *= 2, allocated(), n /= 2;
}
static void strided_put(void) { MPI_Put(out, 1, type, peer, 0, 1, type, win); MPI_Win_flush(peer, win); }
static int strided_put_arrived(void) { MPI_Win_sync(win); memcpy(in, exposed, n * 16L); return strided_arrived(); }
static void free_strided_window(void) { unlock_win(); untype(); }

/* I/O: the ranks' data interleaves in the file, 64 bytes at a time. */
static char path[64];
static void opened(void) {
    int pid = getpid();
    plain();
    MPI_Bcast(&pid, 1, MPI_INT, 0, WORLD);
    snprintf(path, sizeof path, "/tmp/mpibench.%d", pid);
    MPI_File_open(WORLD, path, MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
}
static void interleaved(void) {
    n = (n + 7) / 8 * 8;
    opened();
    MPI_Type_vector(n / 8, 8, 8 * ranks, F64, &type);
    MPI_Type_commit(&type);
    MPI_File_set_view(file, rank * 64, F64, type, "native", MPI_INFO_NULL);
}
static void write_read(void) {
    MPI_File_write_at_all(file, 0, out, n, F64, MPI_STATUS_IGNORE);
    MPI_File_read_at_all(file, 0, in, n, F64, MPI_STATUS_IGNORE);
}
static int read_back(void) {
    double block[8];
    MPI_File_sync(file);
    int fd = open(path, O_RDONLY), right = holds(in, rank, 0, n);
    for (long i = 0; i < n; i += 8)
        right &= pread(fd, block, sizeof block, (i * ranks + rank * 8) * 8) == sizeof block && holds(block, rank, i, 8);
    close(fd);
    return right;
}
static void close_plain_file(void) { MPI_File_close(&file); }
static void close_file(void) { close_plain_file(); untype(); }
/* Or each rank has one block of the file. */
static void independent(void) {
    MPI_File_write_at(file, rank * (n * 8L), out, n, F64, MPI_STATUS_IGNORE);
    MPI_File_read_at(file, rank * (n * 8L), in, n, F64, MPI_STATUS_IGNORE);
}
static void contiguous(void) {
    MPI_File_write_at_all(file, rank * (n * 8L), out, n, F64, MPI_STATUS_IGNORE);
    MPI_File_read_at_all(file, rank * (n * 8L), in, n, F64, MPI_STATUS_IGNORE);
}
static int block_read_back(void) { return holds(in, rank, 0, n); }

static const struct Case {
    const char *name;
    void (*setup)(void), (*step)(void);
    int (*check)(void);
    void (*teardown)(void);
    int operations; /* in one step; 0 means SIZE of them */
} CASES[] = {
    {"pingpong", plain, pingpong, from_peer, NULL, 2},
    {"ssend", plain, ssend, from_peer, NULL, 2},
    {"bsend", attach, bsend, from_peer, detach, 2},
    {"mprobe", plain, mprobe, from_peer, NULL, 2},
    {"persistent", persist, persistent, from_peer, unpersist, 1},
    {"halo", plain, halo, from_peer, NULL, 1},
    {"rate", windowed, rate, from_leader, NULL, WINDOW},
    {"stream", streamed, stream, from_leader, NULL, STREAM},
    {"threads", thread_comms, threads, from_leader, free_thread_comms, THREADS * THREAD_ROUNDS * WINDOW},
    {"posted", queued, posted, queue_arrived, NULL, 0},
    {"unexpected", queued, unexpected, queue_arrived, NULL, 0},
    {"strided", strided, typed, strided_arrived, untype, 2},
    {"face", face, typed, face_arrived, untype, 2},
    {"particles", particles, typed, particles_arrived, untype, 2},
    {"barrier", plain, barrier, NULL, NULL, 1},
    {"bcast", plain, bcast, bcast_arrived, NULL, 2},
    {"reduce", plain, reduce, summed_at_roots, NULL, 2},
    {"allreduce", plain, allreduce, summed, NULL, 1},
    {"iallreduce", plain, iallreduce, summed, NULL, 1},
    {"reduce_scatter", per_rank, reduce_scatter, own_block_summed, NULL, 1},
    {"allgather", per_rank, allgather, gathered, NULL, 1},
    {"alltoall", per_rank, alltoall, transposed, NULL, 1},
    {"gather", per_rank, gather, gathered_at_roots, NULL, 2},
    {"scatter", per_rank, scatter, scattered, NULL, 2},
    {"scan", plain, scan, prefix_summed, NULL, 1},
    {"gatherv", listed, gatherv, gathered_at_roots, unlist, 2},
    {"allgatherv", listed, allgatherv, gathered, unlist, 1},
    {"alltoallv", listed, alltoallv, transposed, unlist, 1},
    {"alltoallw", listed, alltoallw, transposed, unlist, 1},
    {"neighbours", ring, neighbours, from_neighbours, free_ring, 1},
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
    {"allreduce_init", prepared, restart, summed, free_request, 1},
    {"partitioned", partition, partitioned, partitions_arrived, unpersist, 1},
#endif
    {"dup", plain, dup_comm, NULL, NULL, 1},
    {"split", plain, split_comm, NULL, NULL, 1},
    {"put", allocated, put, put_arrived, unlock_win, 1},
    {"accumulate", allocated, accumulate, accumulated, unlock_win, 1},
    {"fetch_add", allocated, fetch_add, counted, unlock_win, 1},
    {"fence", created, fence, from_peer, free_win, 1},
    {"get", published, get, got, unlock_win, 1},
    {"lock", lockable, lock, locked_put_arrived, free_win, 1},
    {"strided_put", strided_window, strided_put, strided_put_arrived, free_strided_window, 1},
    {"file", interleaved, write_read, read_back, close_file, 1},
    {"independent", opened, independent, block_read_back, close_plain_file, 1},
    {"contiguous", opened, contiguous, block_read_back, close_plain_file, 1},
};

static double batch(const struct Case *c, long steps) {
    MPI_Barrier(WORLD);
    double start = MPI_Wtime();
    for (long i = 0; i < steps; i++) c->step();
    double seconds = MPI_Wtime() - start;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, F64, MPI_MAX, WORLD);
    return seconds;
}

static double loopback_bytes(void) {
    double bytes = 0;
    FILE *counter = fopen("/sys/class/net/lo/statistics/rx_bytes", "r");
    if (counter && fscanf(counter, "%lf", &bytes) != 1) bytes = 0;
    if (counter) fclose(counter);
    return bytes;
}

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static void measure(const struct Case *c, const char *label) {
    double samples[SAMPLES];
    long steps = 1;
    n = (size + 7) / 8;
    requests = malloc((WINDOW + (c->operations ? 0 : size)) * sizeof *requests);
    c->setup();
    batch(c, 1);
    while (batch(c, steps) < BATCH_SECONDS) steps *= 2;
    double operations = (double)steps * (c->operations ? c->operations : size), before = loopback_bytes();
    for (int i = 0; i < SAMPLES; i++) samples[i] = batch(c, steps);
    double wire = (loopback_bytes() - before) / SAMPLES / operations;
    qsort(samples, SAMPLES, sizeof *samples, ascending);

    refill(1);
    batch(c, 1);
    int right = !c->check || c->check();
    MPI_Allreduce(MPI_IN_PLACE, &right, 1, MPI_INT, MPI_LAND, WORLD);
    if (rank == 0) {
        if (right) printf("%s\t%.1f\t%.1f\n", label, samples[SAMPLES / 2] * 1e9 / operations, wire);
        else printf("%s\tWRONG\n", label);
        fflush(stdout);
    }
    if (c->teardown) c->teardown();
    free(out), free(in), free(requests);
}

int main(int argc, char **argv) {
    int multiple = argc > 1 && !strcmp(argv[1], "--multiple"), provided;
    if (multiple) MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    else MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    peer = rank ^ 1, leads = rank % 2 == 0;
    static char library[MPI_MAX_LIBRARY_VERSION_STRING];
    MPI_Get_library_version(library, &(int){0});
    if (rank == 0) printf("# %.*s\n", (int)strcspn(library, "\n"), library);
    for (int a = 1 + multiple; a < argc; a++) {
        const struct Case *found = NULL;
        size_t length = strcspn(argv[a], ":");
        for (size_t i = 0; i < sizeof CASES / sizeof *CASES; i++)
            if (strlen(CASES[i].name) == length && !strncmp(CASES[i].name, argv[a], length)) found = &CASES[i];
        size = argv[a][length] ? atoi(argv[a] + length + 1) : 8;
        if (!found || size <= 0 || ranks % 2) {
            fprintf(stderr, "cannot run '%s' on %d ranks\n", argv[a], ranks);
            MPI_Abort(WORLD, 2);
        }
        measure(found, argv[a]);
    }
    MPI_Finalize();
    return 0;
}
