/* MPI_T, before, during and after MPI. Run it with `--mca connect_timeout 77 --mca pml_monitoring_enable 2`. */
#include "check.h"

typedef unsigned long long Count;
static MPI_T_pvar_session session;

static void control_variables(void) {
    int index, count, value, scope, length = 8;
    char name[8];
    MPI_Datatype type;
    MPI_T_cvar_handle handle;
    CHECK(MPI_T_cvar_get_index("no such thing", &index) == MPI_T_ERR_INVALID_NAME);
    CHECK(!MPI_T_cvar_get_index("connect_timeout", &index));
    CHECK(!MPI_T_cvar_get_info(index, name, &length, NULL, &type, NULL, NULL, NULL, NULL, &scope));
    CHECK(!strcmp(name, "connect") && length == 16 && type == MPI_INT && scope == MPI_T_SCOPE_ALL_EQ);
    CHECK(!MPI_T_cvar_handle_alloc(index, NULL, &handle, &count) && count == 1);
    CHECK(!MPI_T_cvar_read(handle, &value) && value == 77);
    CHECK(MPI_T_cvar_write(handle, &(int){-1}) == MPI_T_ERR_INVALID && !MPI_T_cvar_write(handle, &(int){78}));
    CHECK(!MPI_T_cvar_handle_free(&handle) && handle == MPI_T_CVAR_HANDLE_NULL);
    CHECK(MPI_T_cvar_read(handle, &value) == MPI_T_ERR_INVALID_HANDLE);
    CHECK(MPI_T_cvar_handle_alloc(-1, NULL, &handle, &count) == MPI_T_ERR_INVALID_INDEX);
}

static void what_was_written_holds_for_good(void) {
    int index, count, value;
    MPI_T_cvar_handle handle;
    CHECK(!MPI_T_cvar_get_index("connect_timeout", &index) && !MPI_T_cvar_handle_alloc(index, NULL, &handle, &count));
    CHECK(!MPI_T_cvar_read(handle, &value) && value == 78);
    CHECK(MPI_T_cvar_write(handle, &value) == MPI_T_ERR_CVAR_SET_NEVER);
}

static void categories_hold_everything(void) {
    int categories, cvars, pvars, own_cvars, own_pvars;
    MPI_T_category_get_num(&categories), MPI_T_cvar_get_num(&cvars), MPI_T_pvar_get_num(&pvars);
    CHECK(pvars == 15);
    for (int index = 0; index < categories; index++) {
        CHECK(!MPI_T_category_get_info(index, NULL, NULL, NULL, NULL, &own_cvars, &own_pvars, NULL));
        cvars -= own_cvars, pvars -= own_pvars;
    }
    CHECK(cvars == 0 && pvars == 0);
}

/* Every result may be declined with a null pointer, and the length beside a null buffer is not read. */
static void results_are_optional(void) {
    int length, index = -1;
    char text[4] = "xyz";
    MPI_T_enum booleans;
#define GARBAGE (length = -12345, &length)
    CHECK(!MPI_T_cvar_get_info(0, NULL, GARBAGE, NULL, NULL, NULL, text, NULL, NULL, NULL) && length > 1);
    CHECK(!MPI_T_pvar_get_info(0, text, NULL, NULL, NULL, NULL, NULL, NULL, GARBAGE, NULL, NULL, NULL, NULL) && length > 1);
    CHECK(!MPI_T_category_get_info(0, NULL, GARBAGE, text, &(int){0}, NULL, NULL, NULL) && length == sizeof "monitoring");
    CHECK(!MPI_T_cvar_get_index("end_deadlock", &index));
    CHECK(!MPI_T_cvar_get_info(index, NULL, NULL, NULL, NULL, &booleans, NULL, NULL, NULL, NULL));
    CHECK(!MPI_T_enum_get_info(booleans, NULL, NULL, GARBAGE) && length == sizeof "boolean");
    CHECK(!MPI_T_enum_get_item(booleans, 1, NULL, NULL, GARBAGE) && length == sizeof "true");
    CHECK(!MPI_T_category_get_cvars(0, 0, NULL) && !MPI_T_category_get_pvars(0, 0, NULL));
    CHECK(!MPI_T_category_get_categories(0, 0, NULL));
    int indices[2] = {-1, -1};
    CHECK(!MPI_T_category_get_pvars(0, 1, indices) && indices[0] == 0 && indices[1] == -1);
#if MPI_VERSION >= 4
    MPI_Datatype types[2] = {MPI_CHAR, MPI_CHAR};
    MPI_Aint places[4] = {-1, -1, -1, -1};
#define EVENT_INFO(types, places, length) MPI_T_event_get_info(0, NULL, NULL, NULL, types, places, length, NULL, NULL, NULL, NULL, NULL)
    CHECK(!EVENT_INFO(NULL, NULL, GARBAGE) && length == 3);
    CHECK(!EVENT_INFO(types, places, NULL) && types[0] == MPI_CHAR && places[0] == -1);
    CHECK(!EVENT_INFO(types, NULL, (length = 1, &length)) && length == 3);
    CHECK(types[0] == MPI_UNSIGNED_LONG_LONG && types[1] == MPI_CHAR);
    CHECK(!EVENT_INFO(NULL, places, (length = 4, &length)) && length == 3 && places[2] == 12 && places[3] == -1);
    CHECK(!MPI_T_source_get_info(0, NULL, GARBAGE, text, NULL, NULL, NULL, NULL, NULL) && length == sizeof "ferry");
    CHECK(!MPI_T_category_get_events(0, 0, NULL));
#endif
    CHECK(!strcmp(text, "xyz"));
}

static MPI_T_pvar_handle open_variable(const char *name, int class, int expected_count) {
    int index, count;
    MPI_Comm comm = WORLD;
    MPI_T_pvar_handle handle;
    CHECK(!MPI_T_pvar_get_index(name, class, &index));
    CHECK(!MPI_T_pvar_handle_alloc(session, index, &comm, &handle, &count) && count == expected_count);
    return handle;
}

static void performance_variables(void) {
    int next = (rank + 1) % size, numbers[6] = {0};
    Count values[size];
    CHECK(!MPI_T_pvar_session_create(&session));
    MPI_T_pvar_handle bytes = open_variable("pml_monitoring_messages_size", MPI_T_PVAR_CLASS_SIZE, size);
    MPI_T_pvar_handle calls = open_variable("coll_monitoring_a2a_count", MPI_T_PVAR_CLASS_COUNTER, 1);
    for (int round = 0; round < 2; round++) {
        CHECK(!(round ? MPI_T_pvar_stop : MPI_T_pvar_start)(session, MPI_T_PVAR_ALL_HANDLES));
        MPI_Sendrecv_replace(numbers, 6, MPI_INT, next, 0, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Barrier(WORLD);
        CHECK(!MPI_T_pvar_read(session, calls, values) && values[0] == 1);
        CHECK(!MPI_T_pvar_read(session, bytes, values));
        for (int peer = 0; peer < size; peer++) CHECK(values[peer] == (peer == next ? sizeof numbers : 0));
    }
    CHECK(MPI_T_pvar_reset(session, calls) == MPI_T_ERR_PVAR_NO_WRITE);
    MPI_T_pvar_session stale = session;
    CHECK(!MPI_T_pvar_session_free(&session));
    CHECK(MPI_T_pvar_read(stale, calls, values) == MPI_T_ERR_INVALID_SESSION);
}

#if MPI_VERSION >= 4
static void on_send(MPI_T_event_instance event, MPI_T_event_registration registration, MPI_T_cb_safety safety, void *calls) {
    struct { Count bytes; int to, tag; } data;
    int tag;
    (void)registration, (void)safety;
    CHECK(!MPI_T_event_copy(event, &data) && data.bytes == 4 && data.to == rank && data.tag == 9);
    CHECK(!MPI_T_event_read(event, 2, &tag) && tag == 9);
    ++*(int *)calls;
}

static void on_free(MPI_T_event_registration registration, MPI_T_cb_safety safety, void *calls) {
    (void)registration, (void)safety;
    *(int *)calls += 10;
}

static void events(void) {
    int index, calls = 0, number = 0;
    MPI_Comm comm = WORLD;
    MPI_T_event_registration registration;
    CHECK(!MPI_T_event_get_index("message_sent", &index));
    CHECK(!MPI_T_event_handle_alloc(index, &comm, MPI_INFO_NULL, &registration));
    CHECK(!MPI_T_event_register_callback(registration, MPI_T_CB_REQUIRE_THREAD_SAFE, MPI_INFO_NULL, &calls, on_send));
    MPI_Sendrecv_replace(&number, 1, MPI_INT, 0, 9, 0, 9, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    MPI_Sendrecv_replace(&number, 1, MPI_INT, rank, 9, rank, 9, WORLD, MPI_STATUS_IGNORE);
    CHECK(!MPI_T_event_handle_free(registration, &calls, on_free));
    MPI_Sendrecv_replace(&number, 1, MPI_INT, rank, 9, rank, 9, WORLD, MPI_STATUS_IGNORE);
    CHECK(calls == 11);
}
#else
static void events(void) {}
#endif

int main(void) {
    int provided, count;
    CHECK(MPI_T_cvar_get_num(&count) == MPI_T_ERR_NOT_INITIALIZED);
    CHECK(!MPI_T_init_thread(MPI_THREAD_SINGLE, &provided) && provided == MPI_THREAD_SINGLE);
    control_variables();
    categories_hold_everything();
    results_are_optional();
    start();
    what_was_written_holds_for_good();
    performance_variables();
    events();
    MPI_Finalize();
    what_was_written_holds_for_good();
    CHECK(!MPI_T_finalize() && MPI_T_finalize() == MPI_T_ERR_NOT_INITIALIZED);
}
