/* Spawns two programs at once and then another job, and joins all three jobs in one communicator. */
#include "check.h"

static int sum(int value, MPI_Comm comm) {
    int total;
    MPI_Allreduce(&value, &total, 1, MPI_INT, MPI_SUM, comm);
    return total;
}

/* Every process sends a large message to the next. */
static void ring(MPI_Comm comm) {
    enum { COUNT = 400000 };
    static int out[COUNT], in[COUNT];
    int me, all;
    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &all);
    int before = (me + all - 1) % all;
    for (int i = 0; i < COUNT; i++) out[i] = me + i;
    MPI_Sendrecv(out, COUNT, MPI_INT, (me + 1) % all, 0, in, COUNT, MPI_INT, before, 0, comm, MPI_STATUS_IGNORE);
    for (int i = 0; i < COUNT; i++) CHECK(in[i] == before + i);
}

/* The first two jobs meet the third, of which only the first job's rank 0 knows. */
static void unite(MPI_Comm ours, MPI_Comm bridge, int remote_leader, int high, int parents) {
    MPI_Comm inter, all;
    MPI_Intercomm_create(ours, 0, bridge, remote_leader, 5, &inter);
    MPI_Intercomm_merge(inter, high, &all);
    CHECK(sum(1, all) == parents + 3 + 2);
    ring(all);
    MPI_Comm_disconnect(&all);
    MPI_Comm_disconnect(&inter);
}

static void as_parent(char *program) {
    MPI_Comm children, merged, third, bridge = MPI_COMM_NULL;
    int codes[3] = {-1, -1, -1}, count;

    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK_CLASS(MPI_Comm_spawn("./no such program", MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, WORLD, &children, codes), MPI_ERR_SPAWN);
    CHECK(children == MPI_COMM_NULL && (rank != 0 || class_of(codes[1]) == MPI_ERR_SPAWN));
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);

    /* Only the root's arguments count. */
    char *commands[] = {program, program}, *first[] = {"0", "two words", NULL}, *second[] = {"1", "", NULL};
    char **arguments[] = {first, second};
    MPI_Info infos[] = {MPI_INFO_NULL, MPI_INFO_NULL};
    if (rank == size - 1) MPI_Comm_spawn_multiple(2, commands, arguments, (int[]){1, 2}, infos, rank, WORLD, &children, codes);
    else MPI_Comm_spawn_multiple(-1, NULL, NULL, NULL, NULL, size - 1, WORLD, &children, codes);
    MPI_Comm_remote_size(children, &count);
    CHECK(count == 3 && codes[0] == MPI_SUCCESS && codes[2] == MPI_SUCCESS);
    CHECK(sum(1, children) == 3);
    MPI_Intercomm_merge(children, 0, &merged);

    if (rank == 0) {
        MPI_Info hints;
        MPI_Info_create(&hints), MPI_Info_set(hints, "mpi_initial_errhandler", "mpi_errors_return"), MPI_Info_set(hints, "env", "DISH=cr\xeape");
        MPI_Comm_spawn(program, (char *[]){"third", NULL}, 2, hints, 0, MPI_COMM_SELF, &third, MPI_ERRCODES_IGNORE);
        MPI_Intercomm_merge(third, 0, &bridge);
        MPI_Bcast(&size, 1, MPI_INT, 0, bridge);
    }
    unite(merged, bridge, 1, 0, size);
    MPI_Comm_disconnect(&children);
    CHECK(children == MPI_COMM_NULL);
}

static void as_child(MPI_Comm parent, char **argv) {
    MPI_Comm merged, again;
    int parents, *app, found, length;
    char name[MPI_MAX_OBJECT_NAME];
    MPI_Comm_get_parent(&again);
    MPI_Comm_get_name(parent, name, &length);
    CHECK(again == parent && !strcmp(name, "MPI_COMM_PARENT"));

    if (!strcmp(argv[1], "third")) {
        MPI_Errhandler handler;
        MPI_Comm_get_errhandler(parent, &handler);
        CHECK(handler == MPI_ERRORS_RETURN && !strcmp(getenv("DISH"), "cr\xeape"));
        MPI_Intercomm_merge(parent, 1, &merged);
        MPI_Bcast(&parents, 1, MPI_INT, 0, merged);
        unite(WORLD, merged, 0, 1, parents);
        return;
    }
    MPI_Comm_get_attr(WORLD, MPI_APPNUM, &app, &found);
    CHECK(found && *app == (rank > 0) && *app == atoi(argv[1]) && !strcmp(argv[2], rank ? "" : "two words"));
    MPI_Comm_remote_size(parent, &parents);
    CHECK(sum(1, parent) == parents);
    MPI_Intercomm_merge(parent, 1, &merged);
    unite(merged, MPI_COMM_NULL, 0, 0, parents);
    MPI_Comm_disconnect(&parent);
    MPI_Comm_get_parent(&again);
    CHECK(again == MPI_COMM_NULL);
}

int main(int argc, char **argv) {
    MPI_Comm parent;
    start();
    MPI_Comm_get_parent(&parent);
    CHECK((parent == MPI_COMM_NULL) == (argc == 1));
    if (parent == MPI_COMM_NULL) as_parent(getenv("SPAWN_INSTEAD") ? getenv("SPAWN_INSTEAD") : argv[0]);
    else as_child(parent, argv);
    return MPI_Finalize();
}
