/* `serve [FILE]` prints a port's name, accepts once, and stays until the file exists.
 * `call NAME` connects; `call NAME early|late` also crashes, before
 * or after disconnecting; with no argument, a job meets itself. */
#include <arpa/inet.h>
#include <unistd.h>

#include "check.h"

static void greet_and_leave(MPI_Comm other) {
    int one = 1, total, remote;
    MPI_Comm_remote_size(other, &remote);
    MPI_Allreduce(&one, &total, 1, MPI_INT, MPI_SUM, other);
    CHECK(total == remote);
    MPI_Comm_disconnect(&other);
}

static void by_name(void) {
    char port[MPI_MAX_PORT_NAME], found[MPI_MAX_PORT_NAME];
    MPI_Comm half, other;
    MPI_Info brief;
    MPI_Comm_split(WORLD, rank == 0, 0, &half);
    MPI_Info_create(&brief);
    MPI_Info_set(brief, "timeout", "0.05");
    CHECK_CLASS(MPI_Lookup_name("ocean", MPI_INFO_NULL, found), MPI_ERR_NAME);
    CHECK_CLASS(MPI_Comm_connect("nowhere:27", MPI_INFO_NULL, 0, WORLD, &other), MPI_ERR_PORT);
    CHECK_CLASS(MPI_Comm_accept("nowhere:27", MPI_INFO_NULL, 0, WORLD, &other), MPI_ERR_PORT);
    MPI_Barrier(WORLD);
    if (rank == 0) {
        MPI_Open_port(MPI_INFO_NULL, port);
        MPI_Publish_name("ocean", MPI_INFO_NULL, port);
    }
    MPI_Barrier(WORLD);
    CHECK(MPI_Lookup_name("ocean", MPI_INFO_NULL, found) == MPI_SUCCESS);

    /* A caller that gave up must not take the place of the next. */
    CHECK_CLASS(MPI_Comm_connect(found, brief, 0, WORLD, &other), MPI_ERR_PORT);
    CHECK((rank == 0 ? MPI_Comm_accept : MPI_Comm_connect)(found, MPI_INFO_NULL, 0, half, &other) == MPI_SUCCESS);
    greet_and_leave(other);

    if (rank == 0) {
        CHECK(MPI_Unpublish_name("ocean", MPI_INFO_NULL, port) == MPI_SUCCESS);
        CHECK_CLASS(MPI_Lookup_name("ocean", MPI_INFO_NULL, found), MPI_ERR_NAME);
        CHECK(MPI_Close_port(port) == MPI_SUCCESS);
        CHECK_CLASS(MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other), MPI_ERR_PORT);
    }
}

static void by_socket(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    char after = 0;
    MPI_Comm other;
    CHECK_CLASS(MPI_Comm_join(-1, &other), MPI_ERR_ARG);
    if (rank == 0) CHECK(!bind(fd, (void *)&address, length) && !listen(fd, 1) && !getsockname(fd, (void *)&address, &length));
    MPI_Bcast(&address, length, MPI_BYTE, 0, WORLD);
    if (rank > 1) return;
    if (rank == 0) fd = accept(fd, NULL, NULL);
    else CHECK(!connect(fd, (void *)&address, length));
    CHECK(MPI_Comm_join(fd, &other) == MPI_SUCCESS);
    /* The socket is left as it was found. */
    CHECK(write(fd, "x", 1) == 1 && read(fd, &after, 1) == 1 && after == 'x');
    greet_and_leave(other);
}

int main(int argc, char **argv) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm other;
    start();
    if (argc == 1) {
        MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
        MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
        by_name();
        by_socket();
        return MPI_Finalize();
    }
    if (!strcmp(argv[1], "serve")) {
        if (rank == size - 1) MPI_Open_port(MPI_INFO_NULL, port), puts(port), fflush(stdout);
        MPI_Comm_accept(rank == size - 1 ? port : NULL, MPI_INFO_NULL, size - 1, WORLD, &other);
    } else {
        MPI_Comm_connect(argv[2], MPI_INFO_NULL, 0, WORLD, &other);
        if (argc > 3 && !strcmp(argv[3], "early")) _exit(3);
    }
    greet_and_leave(other);
    if (argc > 3) {
        /* Once the server has said that it is disconnected too. */
        while (access("disconnected", F_OK)) usleep(1000);
        _exit(3);
    }
    if (argc == 3 && !strcmp(argv[1], "serve")) {
        MPI_Barrier(WORLD);
        fclose(fopen("disconnected", "w"));
        while (access(argv[2], F_OK)) usleep(1000);
        for (int found, i = 0; i < 100; i++) MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &found, MPI_STATUS_IGNORE);
    }
    return MPI_Finalize();
}
