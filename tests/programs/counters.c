/* Atomic operations on single words, in a window that lets the adapter carry them out. */
#include "check.h"

#include <stddef.h>
#include <stdint.h>

enum { ROUNDS = 120 };

struct words { int64_t tickets, lock, guarded, sums[3], bits; double total; };

#define AT(field) 0, offsetof(struct words, field)

int main(void) {
    start();
    struct words *words;
    MPI_Win window;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_accumulate_granularity", "8");
    MPI_Win_allocate(sizeof *words, 1, info, WORLD, &words, &window);
    MPI_Info_free(&info);
    *words = (struct words){0};
    MPI_Barrier(WORLD);

    int64_t one = 1, none = 0, me = rank + 1, ticket, last = -1, drawn = 0, found, addends[] = {1, -2, 3};
    MPI_Win_lock_all(0, window);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, AT(tickets), MPI_SUM, window);
        MPI_Accumulate(addends, 3, MPI_INT64_T, AT(sums), 3, MPI_INT64_T, MPI_SUM, window);
        MPI_Accumulate(&(double){0.5}, 1, MPI_DOUBLE, AT(total), 1, MPI_DOUBLE, MPI_SUM, window);
        MPI_Win_flush(0, window);
        CHECK(ticket > last);
        drawn += last = ticket;
        if (round % 10) continue;
        do {
            MPI_Compare_and_swap(&me, &none, &found, MPI_INT64_T, AT(lock), window);
            MPI_Win_flush(0, window);
        } while (found != 0);
        MPI_Get(&found, 1, MPI_INT64_T, AT(guarded), 1, MPI_INT64_T, window);
        MPI_Win_flush(0, window);
        found++;
        MPI_Put(&found, 1, MPI_INT64_T, AT(guarded), 1, MPI_INT64_T, window);
        MPI_Win_flush(0, window);
        MPI_Fetch_and_op(&none, &found, MPI_INT64_T, AT(lock), MPI_REPLACE, window);
        MPI_Win_flush(0, window);
        CHECK(found == me);
    }
    /* One origin's operations on a word take effect in order, with no flush between them. */
    int64_t bit = 1 << rank, seen[8];
    for (int i = 0; i < 8; i++) MPI_Fetch_and_op(&bit, &seen[i], MPI_INT64_T, AT(bits), MPI_SUM, window);
    MPI_Win_unlock_all(window);
    for (int i = 1; i < 8; i++) CHECK(seen[i] > seen[i - 1]);

    MPI_Allreduce(MPI_IN_PLACE, &drawn, 1, MPI_INT64_T, MPI_SUM, WORLD);
    int64_t all = ROUNDS * size;
    CHECK(drawn == all * (all - 1) / 2);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window);
    CHECK(rank > 0 || (words->guarded == all / 10 && words->sums[1] == -2 * all && words->total == all / 2.0));
    CHECK(rank > 0 || words->bits == 8 * ((1 << size) - 1));
    MPI_Win_unlock(rank, window);
    MPI_Win_free(&window);
    MPI_Finalize();
}
