/* What the tool interface says of itself. */
#include "tour.h"

#define NAME name, &(int){sizeof name}

static void categories(void) {
    char name[100];
    int index, cvars, pvars, below, first_stamp, stamp, members[100];
    CHECK(!MPI_T_category_changed(&first_stamp) && !MPI_T_category_get_index("monitoring", &index));
    CHECK(!MPI_T_category_get_info(index, NULL, NULL, NULL, NULL, &cvars, &pvars, &below) && cvars && pvars);
    CHECK(!MPI_T_category_get_cvars(index, 100, members));
    CHECK(!MPI_T_cvar_get_info(members[cvars - 1], NAME, NULL, NULL, NULL, NULL, NULL, NULL, NULL) && strstr(name, "monitoring"));
    CHECK(!MPI_T_category_get_pvars(index, 100, members));
    CHECK(!MPI_T_pvar_get_info(members[pvars - 1], NAME, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL) && strstr(name, "monitoring"));
    members[below] = -1;
    CHECK(!MPI_T_category_get_categories(index, 100, members) && members[below] == -1);
    CHECK(!MPI_T_category_changed(&stamp) && stamp == first_stamp);
}

static void variables(void) {
    char name[100];
    int index, count, value;
    MPI_T_enum choices;
    CHECK(!MPI_T_cvar_get_index("single_copy", &index) && !MPI_T_cvar_get_info(index, NULL, NULL, NULL, NULL, &choices, NULL, NULL, NULL, NULL));
    CHECK(!MPI_T_enum_get_info(choices, &count, NAME) && count == 2);
    CHECK(!MPI_T_enum_get_item(choices, 1, &value, NAME) && value == 1 && !strcmp(name, "true"));

    MPI_T_pvar_session session;
    MPI_T_pvar_handle handle;
    CHECK(!MPI_T_pvar_session_create(&session) && !MPI_T_pvar_get_index("pml_monitoring_flush", MPI_T_PVAR_CLASS_GENERIC, &index));
    CHECK(!MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count));
    char prefix[count];
    CHECK(!MPI_T_pvar_write(session, handle, "traffic") && !MPI_T_pvar_read(session, handle, prefix) && !strcmp(prefix, "traffic"));
    CHECK(MPI_T_pvar_readreset(session, handle, prefix) == MPI_T_ERR_PVAR_NO_ATOMIC && !MPI_T_pvar_reset(session, handle));
    CHECK(!MPI_T_pvar_start(session, handle) && !MPI_T_pvar_stop(session, handle) && !MPI_T_pvar_read(session, handle, prefix) && !prefix[0]);
    CHECK(!MPI_T_pvar_handle_free(session, &handle) && handle == MPI_T_PVAR_HANDLE_NULL && !MPI_T_pvar_session_free(&session));
}

#if MPI_VERSION >= 4
static void note_time(MPI_T_event_instance event, MPI_T_event_registration registration, MPI_T_cb_safety safety, void *time) {
    int source;
    (void)registration, (void)safety;
    CHECK(!MPI_T_event_get_source(event, &source) && source == 0 && !MPI_T_event_get_timestamp(event, time));
}

static void events(void) {
    char name[100];
    int index, category, count, members[100], elements = 2, bind;
    MPI_Datatype types[2];
    MPI_Aint places[2];
    MPI_Info info;
    CHECK(!MPI_T_event_get_index("collective_started", &index) && !MPI_T_event_get_num(&count) && index < count);
    CHECK(!MPI_T_event_get_info(index, NAME, NULL, types, places, &elements, NULL, &info, NULL, NULL, &bind) && says(info, "colour", NULL));
    CHECK(!strcmp(name, "collective_started") && elements == 1 && types[0] == MPI_UNSIGNED_LONG_LONG && bind == MPI_T_BIND_MPI_COMM);
    CHECK(!MPI_T_category_get_index("collectives", &category) && !MPI_T_category_get_num_events(category, &count) && count > 0);
    CHECK(!MPI_T_category_get_events(category, 100, members) && members[0] == index);

    MPI_T_event_registration registration;
    MPI_T_source_order order;
    MPI_Count rate, most, before, during = -1, after;
    MPI_Comm comm = WORLD;
    CHECK(!MPI_T_source_get_num(&count) && count == 1 && !MPI_T_source_get_info(0, NAME, NULL, NULL, &order, &rate, &most, &info) && rate > 0);
    CHECK(!MPI_T_event_handle_alloc(index, &comm, info, &registration) && !MPI_T_event_set_dropped_handler(registration, NULL));
    CHECK(!MPI_T_event_register_callback(registration, MPI_T_CB_REQUIRE_NONE, info, &during, note_time));
    MPI_Info_set(info, "colour", "red");
    CHECK(!MPI_T_event_handle_set_info(registration, info) && !MPI_T_event_callback_set_info(registration, MPI_T_CB_REQUIRE_NONE, info));
    MPI_Info_free(&info);
    CHECK(!MPI_T_event_handle_get_info(registration, &info) && says(info, "colour", NULL));
    CHECK(!MPI_T_event_callback_get_info(registration, MPI_T_CB_REQUIRE_NONE, &info) && says(info, "colour", NULL));
    CHECK(!MPI_T_source_get_timestamp(0, &before) && !MPI_Barrier(WORLD) && !MPI_T_source_get_timestamp(0, &after));
    CHECK(before <= during && during <= after && after <= most && !MPI_T_event_handle_free(registration, NULL, NULL));
}
#endif

static void tools(void) {
    int provided;
    CHECK(!MPI_T_init_thread(MPI_THREAD_SINGLE, &provided));
    categories(), variables();
#if MPI_VERSION >= 4
    events();
#endif
    CHECK(!MPI_T_finalize());
}
