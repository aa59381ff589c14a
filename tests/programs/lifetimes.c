/* Handles that have outlived their objects. Run it with `--initial-errhandler mpi_errors_return`. */
#include "check.h"

static void stale_handles_stay_stale(void) {
    MPI_Request request, stale_request;
    MPI_Info info, stale_info;
    int number;
    for (int i = 0; i < 60000; i++) {
        MPI_Info_create(&info), MPI_Irecv(&number, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &request);
        if (i == 0) stale_info = info, stale_request = request;
        else CHECK(info != stale_info && request != stale_request);
        MPI_Info_free(&info), MPI_Send(&i, 1, MPI_INT, 0, 0, MPI_COMM_SELF), MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    CHECK_CLASS(MPI_Info_get_nkeys(stale_info, &number), MPI_ERR_INFO);
    CHECK_CLASS(MPI_Wait(&stale_request, MPI_STATUS_IGNORE), MPI_ERR_REQUEST);
}

typedef struct {
    MPI_Comm comm;
    MPI_Win win;
    MPI_File file;
} Objects;

static Objects derived_from(MPI_Comm parent) {
    Objects made;
    CHECK(!MPI_Comm_dup(parent, &made.comm) && !MPI_Win_create_dynamic(MPI_INFO_NULL, made.comm, &made.win));
    CHECK(!MPI_File_open(made.comm, "/dev/null", MPI_MODE_RDONLY, MPI_INFO_NULL, &made.file));
    return made;
}

static int work(Objects them) { return !MPI_Barrier(them.comm) && !MPI_Win_fence(0, them.win) && !MPI_File_set_atomicity(them.file, 0); }

static void are_refused(Objects them) {
    CHECK_CLASS(MPI_Barrier(them.comm), MPI_ERR_COMM);
    CHECK_CLASS(MPI_Win_fence(0, them.win), MPI_ERR_WIN);
    CHECK_CLASS(MPI_File_set_atomicity(them.file, 0), MPI_ERR_FILE);
}

static Objects in_a_session(MPI_Session *session) {
    MPI_Group everyone, again;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, session), MPI_Group_from_session_pset(*session, "mpi://WORLD", &everyone);
    MPI_Group_union(MPI_GROUP_EMPTY, everyone, &again), MPI_Comm_create_from_group(again, "lifetimes", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    return derived_from(comm);
}

static void check_initial_handler(MPI_Comm comm) {
    MPI_Errhandler handler;
    CHECK(!MPI_Comm_get_errhandler(comm, &handler) && handler == MPI_ERRORS_RETURN);
}

int main(void) {
    char name[32];
    int found;
    MPI_Session first, second;
    CHECK(MPI_Comm_rank(WORLD, &rank) != MPI_SUCCESS);
    start();
    check_initial_handler(WORLD), check_initial_handler(MPI_COMM_SELF);
    MPI_Info_get(MPI_INFO_ENV, "mpi_initial_errhandler", sizeof name - 1, name, &found);
    CHECK(found && !strcmp(name, "mpi_errors_return"));
    stale_handles_stay_stale();

    Objects of_world = derived_from(WORLD), of_first = in_a_session(&first), of_second = in_a_session(&second);
    MPI_Session_finalize(&first), are_refused(of_first);
    CHECK(work(of_world) && work(of_second));
    MPI_Finalize(), are_refused(of_world);
    CHECK(work(of_second));
    MPI_Session_finalize(&second), are_refused(of_second);
}
