/* Gets stuck, seems to, or makes a mistake that only a check finds, in the way that argv[1] names. */
#include "check.h"
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

#define WAY(name) if (!strcmp(argv[1], name))
#define IGNORE MPI_STATUS_IGNORE
static int ints[1 << 18];
static MPI_Request request;

static void receive(int from, int tag) {
    MPI_Recv(ints, 1, MPI_INT, from, tag, WORLD, IGNORE); /* the line in reports */
}

static void *idle(void *unused) {
    for (;;) pause();
    return unused;
}

static void *await_signal(void *number) {
    sigset_t set;
    sigemptyset(&set), sigaddset(&set, *(int *)number);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    sigwait(&set, &(int){0});
    return NULL;
}

static void *doze(void *unused) {
    for (;;) sleep(1000);
    return unused;
}

static void *read_in_vain(void *unused) {
    int ends[2];
    CHECK(!pipe(ends) && read(ends[0], ints, 1));
    return unused;
}

static void *await_semaphore(void *semaphore) {
    for (;;) sem_wait(semaphore);
    return NULL;
}

static pthread_t run(void *(*work)(void *), void *argument) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, work, argument));
    return thread;
}

static void *await_thread(void *semaphore) {
    pthread_join(run(await_semaphore, semaphore), NULL);
    return NULL;
}

static void *receive_from_next(void *unused) {
    receive((rank + 1) % size, 43);
    return unused;
}

/* Two threads are each asleep half of the time, with no time limit. In the end one sends what all ranks wait for. */
static sem_t turns[2];
/* One for both, or the later one would wait for a thread that has ended. */
static double last_turn;

static void *take_turns(void *own) {
    for (; MPI_Wtime() < last_turn; sem_wait(own)) sem_post(&turns[own == turns]);
    sem_post(&turns[own == turns]);
    for (int to = 0; to < size && own == turns; to++) MPI_Send(&size, 1, MPI_INT, to, 42, WORLD);
    return NULL;
}

static volatile sig_atomic_t is_signalled;

static void note_signal(int signal) {
    is_signalled = signal;
}

/* A rank's very first message, or one behind so many that it cannot leave at once, is received as another type. */
static void mistype(int earlier) {
    for (int i = 0; i < earlier; i++) {
        if (rank == 0) MPI_Isend(ints, 256, MPI_INT, 1, 4, WORLD, &request), MPI_Request_free(&request);
    }
    if (rank == 0) MPI_Send(ints, 1, MPI_FLOAT, 1, 5, WORLD);
    if (rank == 1) usleep(300000), receive(0, 5);
    exit(MPI_Finalize());
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    MPI_Init_thread(NULL, NULL, strstr(argv[1], "threads") ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED, &(int){0});
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
    int next = (rank + 1) % size, before = (rank + size - 1) % size;
    WAY("first") mistype(0);
    WAY("queued") mistype(10000);
    signal(SIGUSR1, note_signal);
    MPI_Barrier(WORLD);

    WAY("ring") receive(next, 42);
    WAY("ring-with-child") {
        if (rank == 1 && fork() == 0) idle(NULL);
        receive(next, 42);
    }
    WAY("ring-with-brief-child") {
        if (rank == 1 && fork() == 0) sleep(2), _exit(0);
        receive(next, 42);
    }
    WAY("ring-with-orphan") {
        if (rank == 1) CHECK(system("sleep 1000 &") == 0);
        receive(next, 42);
    }
    WAY("ring-with-timer") {
        if (rank == 1) setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_sec = 1000}, NULL);
        receive(next, 42);
    }
    WAY("ring-with-sigio") {
        int ends[2];
        if (rank == 1) CHECK(!pipe(ends) && !fcntl(ends[0], F_SETOWN, getpid()) && !fcntl(ends[0], F_SETFL, O_ASYNC));
        receive(next, 42);
    }
    sem_t *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    sem_init(shared, 1, 0), sem_init(&turns[0], 0, 0), sem_init(&turns[1], 0, 0);
    WAY("ring-with-dozing-thread") run(doze, NULL), receive(next, 42);
    WAY("ring-with-reading-thread") run(read_in_vain, NULL), receive(next, 42);
    WAY("ring-with-shared-semaphore") run(await_semaphore, shared), receive(next, 42);
    WAY("ring-with-pausing-thread") run(idle, NULL), receive(next, 42);
    WAY("ring-with-sigwait") signal(SIGUSR1, SIG_DFL), run(await_signal, &(int){SIGUSR2}), receive(next, 42);
    WAY("ring-with-idle-threads") {
        signal(SIGUSR1, SIG_DFL);
        run(idle, NULL), run(await_thread, turns), run(await_signal, &(int){SIGHUP}), receive(next, 42);
    }
    WAY("ring-of-threads") run(receive_from_next, NULL), receive(next, 42);
    WAY("rescued-by-threads") {
        pthread_t threads[2];
        last_turn = MPI_Wtime() + 3;
        for (int i = 0; i < 2 && rank == 1; i++) threads[i] = run(take_turns, &turns[i]);
        receive(1, 42);
        for (int i = 0; i < 2 && rank == 1; i++) pthread_join(threads[i], NULL);
    }
    WAY("polling") {
        MPI_Irecv(ints, 1, MPI_INT, next, 42, WORLD, &request);
        for (int done = 0; !done;) MPI_Test(&request, &done, IGNORE);
    }
    WAY("deadlock-set") {
        /* Ranks 0 to 2 wait for each other, in three ways, though rank 0 would take a message from anyone. The others
         * work until they get a signal. */
        MPI_Comm trio;
        MPI_Comm_split(WORLD, rank < 3, 0, &trio);
        if (rank == 0) MPI_Irecv(ints + 1, 1, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, &request), receive(1, 42);
        if (rank == 1) MPI_Probe(MPI_ANY_SOURCE, 42, trio, IGNORE);
        if (rank == 2) MPI_Barrier(WORLD);
        for (int found; !is_signalled; usleep(1000)) {
            if (rank == 3) MPI_Iprobe(0, 42, WORLD, &found, IGNORE);
        }
        receive(0, 43);
    }
    WAY("no-deadlock-set") {
        /* Three pairs seem to wait for each other. The last rank frees them: by a wildcard, by one request of two, and
         * by a broadcast that rank 4 passes on to rank 5 from within its receive. */
        MPI_Comm relay;
        MPI_Request both[2];
        MPI_Comm_split(WORLD, rank >= 4, (int[]){0, 0, 0, 0, 2, 3, 0, 1}[rank], &relay);
        if (rank >= 6) sleep(6);
        if (rank >= 4) MPI_Ibcast(ints + 2, 1, MPI_INT, 0, relay, &request);
        if (rank == 7) MPI_Send(ints, 1, MPI_INT, 0, 42, WORLD), MPI_Send(ints, 1, MPI_INT, 2, 42, WORLD);
        if (rank == 0) receive(MPI_ANY_SOURCE, 42);
        if (rank == 2) {
            for (int i = 0; i < 2; i++) MPI_Irecv(ints + i, 1, MPI_INT, i ? 7 : 3, 42, WORLD, &both[i]);
            MPI_Waitany(2, both, &(int){0}, IGNORE);
            CHECK(was_cancelled(&both[0]));
        }
        if (rank == 1 || rank == 3 || rank == 4) receive(rank ^ 1, 42);
        if (rank >= 4) MPI_Wait(&request, IGNORE);
        if (rank == 0 || rank == 2 || rank == 5) MPI_Send(ints, 1, MPI_INT, rank ^ 1, 42, WORLD);
    }
    WAY("deserted") {
        /* Rank 1 sends more after its last long wait, and exits unfinalized. */
        if (rank == 0) sleep(1), MPI_Send(ints, 1, MPI_INT, 1, 42, WORLD), receive(1, 42), receive(1, 42);
        if (rank == 1) receive(0, 42), MPI_Ssend(ints, 1, MPI_INT, 0, 42, WORLD), exit(0);
    }
    WAY("wrong-tag") {
        if (rank == 0) MPI_Send(ints, 1, MPI_INT, 1, 7, WORLD);
        if (rank == 1) MPI_Probe(0, 8, WORLD, IGNORE);
    }
    WAY("head-on") MPI_Ssend(ints, 1 << 18, MPI_INT, next, 3, WORLD);
    WAY("roots") {
        MPI_Bcast(ints, 1, MPI_INT, rank, WORLD);
        MPI_Bcast(ints, 1, MPI_INT, 0, WORLD);
    }
    WAY("slow") {
        if (rank == 0) pause();
        receive(0, 42);
    }
    WAY("relay") {
        /* Each rank in turn waits long, while one works under a lock that the others want. */
        MPI_Win window;
        int *cell;
        MPI_Win_allocate(sizeof *cell, 1, MPI_INFO_NULL, WORLD, &cell, &window);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        usleep(1100000);
        MPI_Win_unlock(0, window);
        MPI_Win_free(&window);
    }

    WAY("types") {
        if (rank == 0) MPI_Send(ints, 2, MPI_INT, 1, 5, WORLD);
        if (rank == 1) MPI_Irecv(ints, 2, MPI_FLOAT, MPI_ANY_SOURCE, 5, WORLD, &request), MPI_Wait(&request, IGNORE);
    }
    /* The same 16 bytes, as an int, a float and a double, or with two ints. */
    MPI_Datatype mine;
    MPI_Type_create_struct(3, (int[]){1, 1, 1}, (MPI_Aint[]){0, 4, 8}, (MPI_Datatype[]){MPI_INT, rank == 1 ? MPI_FLOAT : MPI_INT, MPI_DOUBLE}, &mine);
    MPI_Type_commit(&mine);
    WAY("prefix") {
        if (rank == 0) MPI_Send(ints, 1, MPI_INT, 1, 5, WORLD);
        if (rank == 1) MPI_Recv(ints, 2, mine, 0, 5, WORLD, IGNORE);
    }
    WAY("flooded") {
        /* A sound program, whose first float finds its receiver over the limit on unexpected messages. */
        static MPI_Request flood[2000];
        for (int i = 0; i < 2000 && rank == 0; i++) MPI_Isend(ints, 256, MPI_INT, 1, 4, WORLD, flood + i);
        MPI_Barrier(WORLD);
        if (rank == 0) MPI_Send(ints, 1, MPI_FLOAT, 1, 5, WORLD), MPI_Waitall(2000, flood, MPI_STATUSES_IGNORE);
        if (rank == 1) MPI_Recv(ints, 1, MPI_FLOAT, 0, 5, WORLD, IGNORE);
        for (int i = 0; i < 2000 && rank == 1; i++) MPI_Recv(ints, 256, MPI_INT, 0, 4, WORLD, IGNORE);
    }
    WAY("persistent") {
        (rank == 0 ? MPI_Send_init(ints, 2, mine, 1, 5, WORLD, &request) : MPI_Recv_init(ints, 3, mine, 0, 5, WORLD, &request));
        MPI_Start(&request);
        MPI_Wait(&request, IGNORE);
    }
    WAY("matched") {
        MPI_Message message;
        if (rank == 0) MPI_Send(ints, 1 << 15, mine, 1, 5, WORLD);
        if (rank == 1) MPI_Mprobe(0, 5, WORLD, &message, IGNORE), MPI_Mrecv(ints, 1 << 15, mine, &message, IGNORE);
    }
    WAY("bcast") MPI_Bcast(ints, 2, mine, 0, WORLD);
    WAY("igather") MPI_Igather(ints, 1, mine, ints + 4, 1, mine, 1, WORLD, &request), MPI_Wait(&request, IGNORE);
    WAY("alltoallw") {
        int counts[] = {1, 1}, places[] = {0, 16};
        MPI_Alltoallw(MPI_IN_PLACE, NULL, NULL, NULL, ints, counts, places, (MPI_Datatype[]){mine, mine}, WORLD);
    }
#if MPI_VERSION >= 4
    WAY("reduction") MPI_Allreduce_init(ints, ints + 1, 1, rank == 1 ? MPI_FLOAT : MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &request);
#endif
    WAY("put") {
        MPI_Win window;
        MPI_Win_create(ints, 16, 1, MPI_INFO_NULL, WORLD, &window);
        MPI_Win_fence(0, window);
        MPI_Put(ints + 4, 2, MPI_INT, next, 0, 1, mine, window);
        MPI_Win_fence(0, window);
    }
    WAY("misordered") {
        if (rank == 0) MPI_Barrier(WORLD);
        MPI_Iallreduce(MPI_IN_PLACE, ints, 1, MPI_INT, MPI_SUM, WORLD, &request);
        if (rank != 0) MPI_Barrier(WORLD);
        MPI_Wait(&request, IGNORE);
    }
    MPI_Type_free(&mine);
    WAY("restarted") {
        MPI_Ssend_init(ints, 8, MPI_INT, next, 5, WORLD, &request);
        MPI_Startall(1, &request);
        ints[3]++;
        MPI_Recv(ints + 8, 8, MPI_INT, before, 5, WORLD, IGNORE);
        MPI_Wait(&request, IGNORE);
    }
    WAY("overlap") {
        MPI_Irecv(ints, 8, MPI_INT, next, 5, WORLD, &request);
        MPI_Irecv(ints + 7, 8, MPI_INT, next, 6, WORLD, &request);
    }
    WAY("modified") {
        MPI_Issend(ints, 8, MPI_INT, next, 5, WORLD, &request);
        ints[3]++;
        MPI_Recv(ints + 8, 8, MPI_INT, before, 5, WORLD, IGNORE);
        MPI_Wait(&request, IGNORE);
    }
    WAY("leaks") {
        MPI_Comm copy;
        MPI_Comm_dup(WORLD, &copy);
        MPI_Recv_init(ints + 3, 1, MPI_INT, next, 8, WORLD, &request);
        MPI_Irecv(ints, 1, MPI_INT, next, 5, WORLD, &request);
        MPI_Send(ints + 1, 1, MPI_INT, next, 6, WORLD);
        MPI_Sendrecv_replace(ints + 2, 1, MPI_INT, next, 7, before, 7, WORLD, IGNORE);
    }
    MPI_Finalize();
}
