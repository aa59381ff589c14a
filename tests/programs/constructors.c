/* No rank leaves a communicator's constructor before the last has entered it. The argument is an empty folder. */
#include "check.h"
#include <sys/stat.h>
#include <unistd.h>

int main(int argc, char **argv) {
    MPI_Comm comm, grid;
    MPI_Group everyone;
    MPI_Request request;
    int no = 0, yes = 1, step = 0;
    char name[16];
    start();
    CHECK(argc == 2 && chdir(argv[1]) == 0);
    MPI_Comm_group(WORLD, &everyone);
    MPI_Cart_create(WORLD, 1, &size, &no, 0, &grid);
#define WAITS(call) \
    snprintf(name, sizeof name, "%d", step); \
    if (rank == step++ % size) usleep(20000), mkdir(name, 0700); \
    call; \
    CHECK(access(name, F_OK) == 0); \
    if (comm != MPI_COMM_NULL) MPI_Comm_free(&comm)
    WAITS(MPI_Comm_dup(WORLD, &comm));
    WAITS(MPI_Comm_dup_with_info(WORLD, MPI_INFO_NULL, &comm));
    WAITS((MPI_Comm_idup(WORLD, &comm, &request), MPI_Wait(&request, MPI_STATUS_IGNORE)));
    WAITS(MPI_Comm_create(WORLD, MPI_GROUP_EMPTY, &comm));
    WAITS(MPI_Comm_create_group(WORLD, everyone, 0, &comm));
    WAITS(MPI_Comm_create_from_group(everyone, "all", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm));
    WAITS(MPI_Comm_split(WORLD, rank, 0, &comm));
    WAITS(MPI_Cart_create(WORLD, 1, &yes, &no, 0, &comm));
    WAITS(MPI_Cart_sub(grid, &no, &comm));
    WAITS(MPI_Graph_create(WORLD, 1, &no, &no, 0, &comm));
    WAITS(MPI_Dist_graph_create_adjacent(WORLD, 0, &no, MPI_UNWEIGHTED, 0, &no, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &comm));
    WAITS(MPI_Dist_graph_create(WORLD, 0, &no, &no, &no, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &comm));

    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm);
    MPI_Comm_size(comm, &step);
    CHECK(step == size);
    /* A session that is left open does not fail the job. */
    MPI_Session session;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    return MPI_Finalize();
}
