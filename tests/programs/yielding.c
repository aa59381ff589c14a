/* Where ranks outnumber processors, a loop of tests or flushes goes on yielding after a yield that was slow. */
#include "check.h"

#include <unistd.h>

enum { POLLS = 100000 };
static int is_slow, yields;
static MPI_Win win;

/* Takes the place of the C library's. */
int sched_yield(void) {
    if (is_slow) usleep(20000);
    return yields++, 0;
}

static void probe(void) { MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &(int){0}, MPI_STATUS_IGNORE); }
static void flush(void) { MPI_Win_flush(0, win); }

static int yields_after_slow_ones(void (*poll)(void)) {
    is_slow = 1, yields = 0;
    for (int i = 0; i < POLLS && yields < 10; i++) poll();
    is_slow = 0, yields = 0;
    for (int i = 0; i < POLLS; i++) poll();
    return yields;
}

int main(void) {
    start();
    CHECK(yields_after_slow_ones(probe) > POLLS / 10);
    MPI_Win_allocate(1, 1, MPI_INFO_NULL, WORLD, &(void *){0}, &win), MPI_Win_lock_all(0, win);
    /* A loop of flushes may as well be at work, so it yields more seldom. */
    int count = yields_after_slow_ones(flush);
    CHECK(count > POLLS / 200 && count < POLLS / 20);
    MPI_Win_unlock_all(win), MPI_Win_free(&win);
    return MPI_Finalize();
}
