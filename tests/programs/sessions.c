#include "check.h"

static void meet(const char *tag) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    char name[MPI_MAX_PSET_NAME_LEN];
    int length = sizeof name, one = 1, sum;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session);
    MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, &length, name);
    CHECK(!strcmp(name, "mpi://WORLD") && length == 12);
    CHECK_CLASS(MPI_Group_from_session_pset(session, "mpi://ELSEWHERE", &group), MPI_ERR_ARG);
    MPI_Group_from_session_pset(session, name, &group);
    MPI_Comm_create_from_group(group, tag, MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm);
    MPI_Comm_size(comm, &size);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK(size == 3 && sum == 3);
    CHECK_CLASS(MPI_Bcast(&one, 1, MPI_INT, size, comm), MPI_ERR_ROOT);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    CHECK(MPI_Session_finalize(&session) == MPI_SUCCESS && session == MPI_SESSION_NULL);
}

int main(void) {
    int flag;
    meet("first");
    meet("again");
    MPI_Initialized(&flag);
    CHECK(!flag);
    start();
    meet("beside the world model");
    MPI_Finalize();
    meet("after it");
}
