/* Windows and every operation on them. */
#include "tour.h"

static void operate(MPI_Win win, int *memory) {
    MPI_Request request;
    int got[2], values[] = {1, 2, 4, 8};
#define THERE next, 1, 1, MPI_INT
    MPI_Win_lock_all(0, win);
    MPI_Put(&rank, 1, MPI_INT, THERE, win), MPI_Win_flush(next, win), MPI_Get(&got[0], 1, MPI_INT, THERE, win);
    MPI_Win_flush_local_all(win), CHECK(got[0] == rank);
    MPI_Rput(&size, 1, MPI_INT, THERE, win, &request), await(&request), MPI_Win_flush(next, win);
    MPI_Rget(&got[1], 1, MPI_INT, THERE, win, &request), await(&request);
    CHECK(SAME(got, rank, size));
    MPI_Accumulate(&values[0], 1, MPI_INT, THERE, MPI_SUM, win);
    MPI_Raccumulate(&values[1], 1, MPI_INT, THERE, MPI_SUM, win, &request), await(&request);
    MPI_Get_accumulate(&values[2], 1, MPI_INT, &got[0], 1, MPI_INT, THERE, MPI_SUM, win);
    MPI_Rget_accumulate(&values[3], 1, MPI_INT, &got[1], 1, MPI_INT, THERE, MPI_SUM, win, &request), await(&request);
    MPI_Win_flush_all(win), MPI_Barrier(WORLD), MPI_Win_sync(win);
    CHECK(SAME(got, size + 3, size + 7) && memory[1] == size + 15);
    MPI_Win_unlock_all(win), MPI_Barrier(WORLD);

    MPI_Group group;
    int is_over;
    MPI_Win_get_group(win, &group), MPI_Win_post(group, 0, win), MPI_Win_test(win, &is_over), CHECK(!is_over);
    MPI_Win_start(group, 0, win), MPI_Put(&rank, 1, MPI_INT, THERE, win), MPI_Win_complete(win);
    while (!is_over) MPI_Win_test(win, &is_over);
    CHECK(memory[1] == previous);
    MPI_Group_free(&group), MPI_Win_free(&win);
}

static void windows(void) {
    MPI_Info info = info_of("accumulate_ordering", "none"), used;
    MPI_Aint bytes;
    MPI_Win win;
    Place unit;
    int own[2], *memory, *first;
    MPI_Win_create(own, sizeof own, sizeof(int), MPI_INFO_NULL, SELF, &win), MPI_Win_set_info(win, info), MPI_Info_free(&info);
    MPI_Win_get_info(win, &used), CHECK(says(used, "accumulate_ordering", "none"));
    MPI_Win_get_info(win, &used), CHECK(says(used, "mpi_memory_alloc_kinds", "mpi,system"));
    MPI_Win_free(&win);
    MPI_Win_create(own, sizeof own, sizeof(int), MPI_INFO_NULL, WORLD, &win), operate(win, own);
    MPI_Win_allocate(sizeof own, sizeof(int), MPI_INFO_NULL, WORLD, &memory, &win), operate(win, memory);
    MPI_Win_allocate_shared(sizeof own, sizeof(int), MPI_INFO_NULL, WORLD, &memory, &win);
    MPI_Win_shared_query(win, MPI_PROC_NULL, &bytes, &unit, &first);
    CHECK(bytes == sizeof own && unit == sizeof(int) && first + 2 * rank == memory);
    operate(win, memory);
}
