/* Keeps argv[1] requests and objects of the tools alive at once. Given argv[2], the last receive overlaps an early one. */
#include "check.h"

static MPI_Comm world = WORLD;

static void requests(int count, int overlaps) {
    int *in = calloc(count, sizeof *in), out = rank, next = (rank + 1) % size, before = (rank + size - 1) % size;
    MPI_Request *all = malloc(2 * count * sizeof *all);
    for (int i = 0; i < count; i++) MPI_Irecv(in + i, 1, MPI_INT, before, 0, WORLD, all + i);
    if (overlaps) MPI_Irecv(in + count - 2, 1, MPI_INT, before, 1, WORLD, all + count);
    MPI_Barrier(WORLD);
    for (int i = 0; i < count; i++) MPI_Issend(&out, 1, MPI_INT, next, 0, WORLD, all + count + i);
    for (int i = 0; i < 2 * count; i++) MPI_Wait(all + i, MPI_STATUS_IGNORE);
    CHECK(in[0] == before && in[count - 1] == before);
    free(in), free(all);
}

/* Reads a variable after a collective on each of many communicators. */
static void variables(int count) {
    int index, length;
    unsigned long long calls[size];
    MPI_T_pvar_session *sessions = malloc(count * sizeof *sessions);
    MPI_T_pvar_handle *handles = malloc(count * sizeof *handles);
    MPI_Comm *comms = malloc(count * sizeof *comms);
    CHECK(!MPI_T_pvar_get_index("coll_monitoring_messages_count", MPI_T_PVAR_CLASS_SIZE, &index));
    for (int i = 0; i < count; i++) MPI_Comm_dup(WORLD, comms + i);
    unsigned long long first = 0;
    for (int i = 0; i < count; i++) {
        CHECK(!MPI_T_pvar_session_create(sessions + i));
        CHECK(!MPI_T_pvar_handle_alloc(sessions[i], index, &world, handles + i, &length));
        CHECK(!MPI_T_pvar_start(sessions[i], handles[i]));
        MPI_Barrier(comms[i]);
        CHECK(!MPI_T_pvar_read(sessions[i], handles[i], calls));
        if (i == 0) first = calls[(rank + 1) % size];
        CHECK(calls[(rank + 1) % size] == first + i && calls[rank] == 0);
    }
    for (int i = 0; i < count; i++) MPI_T_pvar_session_free(sessions + i), MPI_Comm_free(comms + i);
    free(sessions), free(handles), free(comms);
}

static void on_event(MPI_T_event_instance event, MPI_T_event_registration registration, MPI_T_cb_safety safety, void *calls) {
    (void)event, (void)registration, (void)safety;
    ++*(int *)calls;
}

/* Only the first of the registrations has a callback. */
static void events(int count) {
    int index, calls = 0;
    MPI_Comm self = MPI_COMM_SELF;
    MPI_T_event_registration *all = malloc(count * sizeof *all);
    CHECK(!MPI_T_event_get_index("collective_started", &index));
    for (int i = 0; i < count; i++) {
        CHECK(!MPI_T_event_handle_alloc(index, &self, MPI_INFO_NULL, all + i));
        if (i == 0) MPI_T_event_register_callback(all[0], MPI_T_CB_REQUIRE_NONE, MPI_INFO_NULL, &calls, on_event);
        MPI_Barrier(self);
    }
    CHECK(calls == count);
    for (int i = 0; i < count; i++) CHECK(!MPI_T_event_handle_free(all[i], NULL, NULL));
    free(all);
}

int main(int argc, char **argv) {
    int count = atoi(argv[1]);
    start();
    MPI_T_init_thread(MPI_THREAD_SINGLE, &(int){0});
    requests(count, argc > 2);
    variables(count);
    events(count);
    MPI_T_finalize();
    return MPI_Finalize();
}
