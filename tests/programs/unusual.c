/* A sound program that comes close to many mistakes, for three ranks and allocator.c. With an argument it makes one. */
#include "check.h"
#include <sys/wait.h>
#include <unistd.h>

#define IGNORE MPI_STATUS_IGNORE

static int out, in, next, before;
static MPI_Win window;

static void reduce_past_a_bystander(void) {
    MPI_Comm half, both;
    MPI_Comm_split(WORLD, rank == 0, rank, &half);
    MPI_Intercomm_create(half, 0, WORLD, rank == 0, 0, &both);
    MPI_Reduce(&out, &in, 1, MPI_INT, MPI_SUM, rank == 0 ? 0 : rank == 1 ? MPI_ROOT : MPI_PROC_NULL, both);
    MPI_Barrier(both);
    MPI_Comm_free(&both), MPI_Comm_free(&half);
}

static void use_heap_blocks(int overruns) {
    int *first = calloc(1001, sizeof(int)), *second = calloc(1001, sizeof(int));
    MPI_Aint addresses[2];
    MPI_Datatype both;
    MPI_Message message = MPI_MESSAGE_NO_PROC;
    CHECK(second == first + 1001);
    MPI_Get_address(first, addresses), MPI_Get_address(second, addresses + 1);
    MPI_Type_create_hindexed_block(2, 1001, addresses, MPI_INT, &both);
    MPI_Type_commit(&both);
    MPI_Bcast(MPI_BOTTOM, 1, both, 0, WORLD);
    MPI_Sendrecv_replace(MPI_BOTTOM, 1, both, next, 0, before, 0, WORLD, IGNORE);
    if (overruns) MPI_Bcast(first, 2002, MPI_INT, 0, WORLD);
    MPI_Mrecv(second, 5000, MPI_INT, &message, IGNORE);
    MPI_Type_free(&both);
}

static int flush(MPI_Comm comm, int key, void *value, void *state) {
    (void)comm, (void)key, (void)value, (void)state;
    return MPI_Win_flush_all(window);
}

static int close_window(MPI_Comm comm, int key, void *value, void *state) {
    (void)comm, (void)key, (void)value, (void)state;
    MPI_Win_unlock_all(window);
    return MPI_Win_free(&window);
}

static void change_buffers_before_waiting(void) {
    int key, *cells;
    MPI_Request request;
    MPI_Isend(&out, 1, MPI_INT, next, 0, WORLD, &request);
    MPI_Recv(&in, 1, MPI_INT, before, 0, WORLD, IGNORE);
    for (int done = 0; !done;) MPI_Request_get_status(request, &done, IGNORE);
    out++;
    MPI_Wait(&request, IGNORE);

    MPI_Win_allocate(3 * sizeof *cells, sizeof *cells, MPI_INFO_NULL, WORLD, &cells, &window);
    MPI_Win_lock_all(0, window);
    MPI_Rput(&out, 1, MPI_INT, next, 0, 1, MPI_INT, window, &request);
    MPI_Win_flush(next, window);
    out++;
    MPI_Wait(&request, IGNORE);

    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, flush, &key, NULL);
    MPI_Comm_set_attr(WORLD, key, NULL);
    MPI_Put(&out, 1, MPI_INT, next, 1, 1, MPI_INT, window);
    MPI_Rput(&out, 1, MPI_INT, next, 2, 1, MPI_INT, window, &request);
    MPI_Comm_delete_attr(WORLD, key);
    out++;
    MPI_Wait(&request, IGNORE);
    MPI_Win_flush_all(window);

    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, close_window, &key, NULL);
    MPI_Comm_set_attr(WORLD, key, NULL);
    MPI_Put(&out, 1, MPI_INT, next, 0, 1, MPI_INT, window);
    MPI_Comm_delete_attr(WORLD, key);
}

static void finalize_amid_a_session(void) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Request requests[2];
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "unusual", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Isend(&out, 1, MPI_INT, next, 0, comm, requests);
    if (rank == 0) MPI_Ibarrier(comm, requests + 1);
    MPI_Finalize();
    if (rank > 0) MPI_Ibarrier(comm, requests + 1);
    MPI_Recv(&in, 1, MPI_INT, before, 0, comm, IGNORE);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Comm_free(&comm), MPI_Group_free(&group), MPI_Session_finalize(&session);
}

int main(int argc, char **argv) {
    int status;
    (void)argv;
    start();
    next = (rank + 1) % size, before = (rank + size - 1) % size;
    if (fork() == 0) _exit(0);
    CHECK(wait(&status) > 0 && status == 0);
    reduce_past_a_bystander();
    use_heap_blocks(argc > 1);
    change_buffers_before_waiting();
    if (argc > 1) return MPI_Finalize();
    finalize_amid_a_session();
}
