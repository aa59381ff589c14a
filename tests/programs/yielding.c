/* Where ranks outnumber processors, a loop of tests goes on yielding after a yield that was slow. */
#include "check.h"

#include <unistd.h>

enum { POLLS = 100000 };
static int is_slow, yields;

/* Takes the place of the C library's. */
int sched_yield(void) {
    if (is_slow) usleep(20000);
    return yields++, 0;
}

static void poll_in_vain(void) { MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &(int){0}, MPI_STATUS_IGNORE); }

int main(void) {
    start();
    is_slow = 1, yields = 0;
    for (int poll = 0; poll < POLLS && yields < 10; poll++) poll_in_vain();
    is_slow = 0, yields = 0;
    for (int poll = 0; poll < POLLS; poll++) poll_in_vain();
    CHECK(yields > POLLS / 10);
    return MPI_Finalize();
}
