/* With an argument, makes that mistake under the default handler. */
#include "check.h"

static MPI_Comm raised_on;
static int raised;

static void note(MPI_Comm *comm, int *code, ...) {
    raised_on = *comm;
    raised = *code;
}

static void handles_are_checked(void) {
    enum { MANY = 100000 };
    static MPI_Info infos[MANY];
    int n;
    for (int i = 0; i < MANY; i++) CHECK(MPI_Info_create(&infos[i]) == MPI_SUCCESS);
    MPI_Info stale = infos[MANY - 1];
    CHECK(MPI_Info_f2c(MPI_Info_c2f(stale)) == stale && MPI_Type_f2c(MPI_Type_c2f(MPI_INT)) == MPI_INT);
    for (int i = 0; i < MANY; i++) CHECK(MPI_Info_free(&infos[i]) == MPI_SUCCESS && infos[i] == MPI_INFO_NULL);
    MPI_Info_create(&infos[0]);
    CHECK_CLASS(MPI_Info_get_nkeys(stale, &n), MPI_ERR_INFO);
    CHECK_CLASS(MPI_Comm_size((MPI_Comm)infos[0], &n), MPI_ERR_COMM);
    CHECK_CLASS(MPI_Comm_size((MPI_Comm)MPI_INT, &n), MPI_ERR_COMM);
    srand(1);
    for (int i = 0; i < 2000; i++) {
        long garbage = i < 100 ? i : (long)rand() << (i % 34);
        if ((MPI_Comm)garbage == WORLD) continue;
        CHECK_CLASS(MPI_Comm_size((MPI_Comm)garbage, &n), MPI_ERR_COMM);
        CHECK_CLASS(MPI_Group_size((MPI_Group)(garbage | 0x400), &n), MPI_ERR_GROUP);
    }
    MPI_Comm world = WORLD;
    CHECK_CLASS(MPI_Comm_free(&world), MPI_ERR_COMM);
    CHECK_CLASS(MPI_Comm_size(WORLD, NULL), MPI_ERR_ARG);
}

static void codes_can_be_added(void) {
    char text[MPI_MAX_ERROR_STRING];
    int class, code, length, flag, *last;
    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    MPI_Add_error_string(code, "the solver diverged");
    MPI_Error_string(code, text, &length);
    CHECK(class > MPI_ERR_LASTCODE && class_of(code) == class && !strcmp(text, "the solver diverged") && length == 19);
    MPI_Comm_get_attr(WORLD, MPI_LASTUSEDCODE, &last, &flag);
    CHECK(flag && *last >= class);
    MPI_Error_string(MPI_ERR_TRUNCATE, text, &length);
    CHECK(strstr(text, "MPI_ERR_TRUNCATE"));
    CHECK(MPI_Comm_call_errhandler(WORLD, code) == MPI_SUCCESS && raised == code);
}

/* Enough communicators come and go that the handlers which nothing needs are swept away. */
static void requests_outlive_their_communicator(void) {
    enum { MANY = 3000 };
    MPI_Comm comm, others[MANY];
    MPI_Request request;
    int two[2] = {0}, one;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Irecv(&one, 1, MPI_INT, rank, 0, comm, &request);
    MPI_Send(two, 2, MPI_INT, rank, 0, comm);
    MPI_Comm_free(&comm);
    for (int i = 0; i < MANY; i++) MPI_Comm_dup(WORLD, &others[i]);
    for (int i = 0; i < MANY; i++) MPI_Comm_free(&others[i]);
    raised = MPI_SUCCESS;
    CHECK_CLASS(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE);
    CHECK(raised == MPI_SUCCESS);
}

static void null_handles_have_names(void) {
    char name[MPI_MAX_OBJECT_NAME];
    int length;
    CHECK(MPI_Comm_get_name(MPI_COMM_NULL, name, &length) == MPI_SUCCESS && !strcmp(name, "MPI_COMM_NULL"));
    CHECK(MPI_Type_get_name(MPI_DATATYPE_NULL, name, &length) == MPI_SUCCESS && !strcmp(name, "MPI_DATATYPE_NULL"));
    CHECK(MPI_Win_get_name(MPI_WIN_NULL, name, &length) == MPI_SUCCESS && !strcmp(name, "MPI_WIN_NULL"));
}

/* Runs after the thread's own variables have been destroyed. */
static void explain_at_exit(void) {
    char text[MPI_MAX_ERROR_STRING];
    int length;
    CHECK(MPI_Error_string(MPI_ERR_ARG, text, &length) == MPI_SUCCESS && length > 0);
    CHECK(MPI_File_sync(MPI_FILE_NULL) != MPI_SUCCESS);
}

int main(int argc, char **argv) {
    const char *mistake = argc > 1 ? argv[1] : "";
    if (!strcmp(mistake, "early")) MPI_Comm_rank(WORLD, &rank);
    start();
    if (!strcmp(mistake, "count")) MPI_Send(&rank, -3, MPI_INT, 0, 0, WORLD);

    MPI_Errhandler handler, original, got;
    MPI_Comm copy;
    MPI_Comm_create_errhandler(note, &handler);
    MPI_Comm_set_errhandler(WORLD, original = handler);
    MPI_Errhandler_free(&handler);
    MPI_Comm_split(WORLD, 0, 0, &copy);
    MPI_Comm_get_errhandler(copy, &got);
    CHECK(handler == MPI_ERRHANDLER_NULL && got == original);
    MPI_Errhandler_free(&got);
    CHECK(MPI_Send(&rank, 1, MPI_INT, 0, -9, copy) == raised && class_of(raised) == MPI_ERR_TAG && raised_on == copy);
    CHECK_CLASS(MPI_Send(&rank, 1, MPI_DATATYPE_NULL, 0, 0, copy), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Send(&rank, 1, MPI_INT, -17, 0, copy), MPI_ERR_RANK);
    CHECK_CLASS(MPI_Bcast(&rank, 1, MPI_INT, -17, copy), MPI_ERR_ROOT);

    handles_are_checked();
    CHECK(raised_on == WORLD);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, original);
    CHECK(class_of(MPI_Type_size(MPI_DATATYPE_NULL, &size)) == MPI_ERR_TYPE && raised_on == MPI_COMM_SELF);
    codes_can_be_added();
    requests_outlive_their_communicator();
    null_handles_have_names();
    atexit(explain_at_exit);

    MPI_Finalize();
    if (!strcmp(mistake, "late")) MPI_Barrier(WORLD);
    if (!strcmp(mistake, "later")) MPI_Barrier(copy);
}
