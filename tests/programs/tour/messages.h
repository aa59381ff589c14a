/* Sends and receives, their buffers, requests and statuses. */
#include "tour.h"

/* Sends two numbers on by `send`, to a receive that is posted already. */
#define AROUND(send) \
    do { \
        int out[2] = {rank, __LINE__}, in[2] = {0}; \
        MPI_Request receive, request = MPI_REQUEST_NULL; \
        MPI_Irecv(in, 2, MPI_INT, previous, 7, WORLD, &receive), MPI_Barrier(WORLD); \
        send; \
        await(&request), await(&receive); \
        if (request != MPI_REQUEST_NULL) MPI_Request_free(&request); \
        CHECK(SAME(in, previous, __LINE__)); \
    } while (0)
#define ONWARD out, 2, MPI_INT, next, 7, WORLD

static void every_mode(void) {
    static char room[1000];
    char *detached;
    Count bytes;
    MPI_Buffer_attach(room, sizeof room);
    AROUND(MPI_Send(ONWARD));
    AROUND(MPI_Ssend(ONWARD));
    AROUND(MPI_Bsend(ONWARD));
    AROUND(MPI_Rsend(ONWARD));
    AROUND(MPI_Isend(ONWARD, &request));
    AROUND(MPI_Issend(ONWARD, &request));
    AROUND(MPI_Ibsend(ONWARD, &request));
    AROUND(MPI_Irsend(ONWARD, &request));
    AROUND(MPI_Send_init(ONWARD, &request); MPI_Start(&request));
    AROUND(MPI_Ssend_init(ONWARD, &request); MPI_Start(&request));
    AROUND(MPI_Bsend_init(ONWARD, &request); MPI_Start(&request));
    AROUND(MPI_Rsend_init(ONWARD, &request); MPI_Start(&request));
    MPI_Buffer_detach(&detached, &bytes);
    CHECK(detached == room && bytes == sizeof room);
}

static void statuses(void) {
    MPI_Status status;
    MPI_Count many;
    Count elements;
    int flag;
    MPI_Status_set_elements(&status, MPI_2INT, 3), MPI_Status_set_cancelled(&status, 1);
    MPI_Get_elements(&status, MPI_2INT, &elements), MPI_Test_cancelled(&status, &flag);
    CHECK(elements == 3 && flag && count_of(&status, MPI_2INT) == MPI_UNDEFINED);
    MPI_Status_set_elements_x(&status, MPI_INT, 5000000000), MPI_Get_elements_x(&status, MPI_INT, &many);
    MPI_Get_elements(&status, MPI_INT, &elements);
    CHECK(many == 5000000000 && elements == (sizeof elements == 8 ? many : MPI_UNDEFINED));

    MPI_Fint fortran[sizeof status / sizeof(MPI_Fint)];
    MPI_Status back;
    status.MPI_SOURCE = 4, status.MPI_TAG = 5, status.MPI_ERROR = MPI_ERR_TAG;
    MPI_Status_c2f(&status, fortran);
#if MPI_VERSION >= 5
    MPI_F08_status modern;
    int source, tag, error;
    MPI_Status_f2f08(fortran, &modern), MPI_Status_f082c(&modern, &back);
    MPI_Status_get_source(&back, &source), MPI_Status_get_tag(&back, &tag), MPI_Status_get_error(&back, &error);
    CHECK(source == 4 && tag == 5 && error == MPI_ERR_TAG && modern.MPI_TAG == 5);
    MPI_Status_set_source(&back, MPI_ANY_SOURCE), MPI_Status_set_tag(&back, 6), MPI_Status_set_error(&back, MPI_SUCCESS);
    CHECK(back.MPI_SOURCE == MPI_ANY_SOURCE && back.MPI_TAG == 6 && back.MPI_ERROR == MPI_SUCCESS);
    MPI_Status_c2f08(&status, &modern), memset(fortran, 0, sizeof fortran), MPI_Status_f082f(&modern, fortran);
#endif
    MPI_Status_f2c(fortran, &back), MPI_Get_elements_x(&back, MPI_INT, &many);
    CHECK(back.MPI_SOURCE == 4 && back.MPI_TAG == 5 && many == 5000000000);
}

#if MPI_VERSION >= 5
/* A request that is only looked at stays, and one that is null or inactive does not count. */
static void looking_at_requests(void) {
    MPI_Request requests[4] = {MPI_REQUEST_NULL};
    MPI_Status statuses[4];
    int in[3], indices[4], count, index, flag;
    MPI_Recv_init(&in[0], 1, MPI_INT, 0, 1, SELF, &requests[1]);
    MPI_Request_get_status_any(2, requests, &index, &flag, statuses), MPI_Request_get_status_some(2, requests, &count, indices, statuses);
    CHECK(flag && index == MPI_UNDEFINED && count == MPI_UNDEFINED);
    MPI_Irecv(&in[1], 1, MPI_INT, 0, 2, SELF, &requests[2]), MPI_Irecv(&in[2], 1, MPI_INT, 0, 3, SELF, &requests[3]);
    MPI_Request_get_status_any(4, requests, &index, &flag, statuses), MPI_Request_get_status_some(4, requests, &count, indices, statuses);
    CHECK(!flag && index == MPI_UNDEFINED && count == 0);
    MPI_Send(&size, 1, MPI_INT, 0, 3, SELF);
    while (!flag) MPI_Request_get_status_any(4, requests, &index, &flag, statuses);
    MPI_Request_get_status_some(4, requests, &count, indices, statuses + 1), MPI_Request_get_status_all(4, requests, &flag, MPI_STATUSES_IGNORE);
    CHECK(index == 3 && statuses[0].MPI_TAG == 3 && count == 1 && indices[0] == 3 && statuses[1].MPI_TAG == 3 && !flag);
    MPI_Send(&rank, 1, MPI_INT, 0, 2, SELF);
    while (!flag) MPI_Request_get_status_all(4, requests, &flag, statuses);
    CHECK(statuses[1].MPI_TAG == MPI_ANY_TAG && statuses[2].MPI_TAG == 2 && requests[2] != MPI_REQUEST_NULL && in[1] == rank);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE), MPI_Request_free(&requests[1]);
}

/* A communicator's buffer goes before its session's, and that before the process's. */
static void buffers_at_each_level(void) {
    static char tiny[1], room[5000];
    char *detached;
    Count bytes;
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Request request;
    /* Long enough to need the buffer. */
    static int out[1100], in[1100];
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session), MPI_Group_from_session_pset(session, "mpi://SELF", &group);
    MPI_Comm_create_from_group(group, "buffers", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm);
#define FITS() (out[0]++, !MPI_Bsend(out, 1100, MPI_INT, 0, 0, comm) && !MPI_Recv(in, 1100, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE) && in[0] == out[0])
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    CHECK(FITS() && !MPI_Buffer_flush());
    MPI_Buffer_iflush(&request), await(&request);
    MPI_Session_attach_buffer(session, tiny, sizeof tiny);
    CHECK(!FITS() && !MPI_Session_flush_buffer(session));
    MPI_Comm_attach_buffer(comm, room, sizeof room);
    CHECK(FITS() && !MPI_Comm_flush_buffer(comm));
    MPI_Comm_iflush_buffer(comm, &request), await(&request), MPI_Comm_detach_buffer(comm, &detached, &bytes);
    CHECK(detached == room && bytes == sizeof room && !FITS());
    MPI_Session_iflush_buffer(session, &request), await(&request), MPI_Session_detach_buffer(session, &detached, &bytes);
    CHECK(detached == tiny && bytes == sizeof tiny && FITS());
    MPI_Buffer_detach(&detached, &bytes);
    CHECK(detached == MPI_BUFFER_AUTOMATIC && !FITS());
    MPI_Comm_free(&comm), MPI_Group_free(&group), MPI_Session_finalize(&session);
}
#endif

static void messages(void) {
    every_mode(), statuses();
#if MPI_VERSION >= 5
    looking_at_requests(), buffers_at_each_level();
#endif
}
