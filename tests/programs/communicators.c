/* Every way to make a communicator gives the right members, and a context of its own. */
#include "check.h"

static int rank_in(MPI_Comm comm) {
    int found;
    MPI_Comm_rank(comm, &found);
    return found;
}

static int size_of(MPI_Comm comm) {
    int found;
    MPI_Comm_size(comm, &found);
    return found;
}

static int compared(MPI_Comm a, MPI_Comm b) {
    int result;
    MPI_Comm_compare(a, b, &result);
    return result;
}

/* The sum of the world ranks of the members, or of the remote members. */
static int sum_and_free(MPI_Comm *comm) {
    int sum;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, *comm);
    MPI_Comm_free(comm);
    CHECK(*comm == MPI_COMM_NULL);
    return sum;
}

static int sum_of_parity(int parity) {
    int sum = 0;
    for (int r = parity; r < size; r += 2) sum += r;
    return sum;
}

static MPI_Group of_parity(int parity) {
    MPI_Group world, picked;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_range_incl(world, parity < size, (int[][3]){{parity, size - 1, 2}}, &picked);
    MPI_Group_free(&world);
    return picked;
}

static void duplicates_keep_their_messages_apart(void) {
    enum { MANY = 100000 };
    MPI_Comm *comms = malloc(MANY * sizeof *comms);
    MPI_Request request;
    MPI_Comm_idup(WORLD, &comms[0], &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 1; i < 4; i++) MPI_Comm_dup(i % 2 ? comms[i - 1] : WORLD, &comms[i]);
    /* All at once, since on a busy machine so many barriers in a row would take minutes. */
    static MPI_Request made[MANY];
    for (int i = 4; i < MANY; i++) MPI_Comm_idup(comms[i % 4], &comms[i], &made[i]);
    MPI_Waitall(MANY - 4, made + 4, MPI_STATUSES_IGNORE);
    CHECK(compared(comms[7], WORLD) == MPI_CONGRUENT && compared(WORLD, WORLD) == MPI_IDENT);
    int sent[4] = {0, 1, 2, 3}, received;
    MPI_Request sends[4];
    for (int i = 0; i < 4; i++) MPI_Isend(&sent[i], 1, MPI_INT, (rank + 1) % size, 0, comms[i], &sends[i]);
    for (int i = 3; i >= 0; i--) {
        MPI_Recv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comms[i], MPI_STATUS_IGNORE);
        CHECK(received == i);
    }
    MPI_Waitall(4, sends, MPI_STATUSES_IGNORE);
    for (int i = 0; i < MANY; i++) MPI_Comm_free(&comms[i]);
    free(comms);
}

static void splits(void) {
    MPI_Comm comm;
    MPI_Comm_split(WORLD, 0, -rank, &comm);
    CHECK(rank_in(comm) == size - 1 - rank && compared(comm, WORLD) == (size > 1 ? MPI_SIMILAR : MPI_CONGRUENT));
    MPI_Comm_free(&comm);
    MPI_Comm_split(WORLD, rank % 2 ? MPI_UNDEFINED : 5, 0, &comm);
    CHECK(rank % 2 ? comm == MPI_COMM_NULL : rank_in(comm) == rank / 2 && sum_and_free(&comm) == sum_of_parity(0));
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm);
    CHECK(size_of(comm) >= 1 && size_of(comm) <= size);
    MPI_Comm_free(&comm);
}

static void from_groups(void) {
    MPI_Group mine = of_parity(rank % 2), even = of_parity(0);
    MPI_Comm comm;
    MPI_Comm_create(WORLD, mine, &comm);
    CHECK(sum_and_free(&comm) == sum_of_parity(rank % 2));
    /* Only some ranks take part in this one, which must not put the next out of step. */
    if (rank % 2 == 0) {
        MPI_Comm_create_group(WORLD, even, 3, &comm);
        CHECK(sum_and_free(&comm) == sum_of_parity(0));
    }
    MPI_Comm_create(WORLD, even, &comm);
    CHECK(rank % 2 ? comm == MPI_COMM_NULL : sum_and_free(&comm) == sum_of_parity(0));
#if MPI_VERSION >= 4
    MPI_Comm_create_from_group(mine, "parity", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    CHECK(sum_and_free(&comm) == sum_of_parity(rank % 2));
    if (size > 1) {
        MPI_Group other = of_parity(1 - rank % 2);
        MPI_Intercomm_create_from_groups(mine, 0, other, 0, "both", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
        CHECK(sum_and_free(&comm) == sum_of_parity(1 - rank % 2));
        MPI_Group_free(&other);
    }
#endif
    MPI_Group_free(&mine);
    MPI_Group_free(&even);
}

#if MPI_VERSION >= 5
/* A communicator finds its session's buffer, however many groups lie between the two. */
static void from_a_session(void) {
    MPI_Session session;
    MPI_Group world, mine;
    MPI_Comm alone;
    char buffer[MPI_BSEND_OVERHEAD + sizeof(int)];
    int received = -1;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Session_attach_buffer(session, buffer, sizeof buffer);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &world);
    MPI_Group_incl(world, 1, &rank, &mine);
    MPI_Comm_create_from_group(mine, "alone", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &alone);
    MPI_Bsend(&rank, 1, MPI_INT, 0, 0, alone);
    MPI_Recv(&received, 1, MPI_INT, 0, 0, alone, MPI_STATUS_IGNORE);
    CHECK(received == rank);
    MPI_Comm_free(&alone), MPI_Group_free(&mine), MPI_Group_free(&world), MPI_Session_finalize(&session);
}
#endif

static void between_groups(void) {
    int odd = rank % 2, evens = (size + 1) / 2, remote_size;
    MPI_Comm half, inter, comm;
    MPI_Comm_split(WORLD, odd, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, !odd, 9, &inter);
    MPI_Comm_remote_size(inter, &remote_size);
    CHECK(remote_size == size - size_of(half));
    MPI_Comm_dup(inter, &comm);
    CHECK(compared(comm, inter) == MPI_CONGRUENT && compared(half, inter) == MPI_UNEQUAL);
    CHECK(sum_and_free(&comm) == sum_of_parity(!odd));

    MPI_Intercomm_merge(inter, !odd, &comm);
    CHECK(rank_in(comm) == rank / 2 + (odd ? 0 : size - evens));
    MPI_Comm_free(&comm);
    MPI_Intercomm_merge(inter, 1, &comm);
    CHECK(sum_and_free(&comm) == size * (size - 1) / 2);

    /* Neighbours pair up; a colour that only one side has gives nothing. */
    MPI_Comm_split(inter, rank / 2, 0, &comm);
    CHECK((rank ^ 1) < size ? sum_and_free(&comm) == (rank ^ 1) : comm == MPI_COMM_NULL);
    MPI_Group local, first;
    MPI_Comm_group(inter, &local);
    MPI_Group_incl(local, 1, (int[]){0}, &first);
    MPI_Comm_create(inter, first, &comm);
    CHECK(rank < 2 ? sum_and_free(&comm) == !rank : comm == MPI_COMM_NULL);
    MPI_Group_free(&local), MPI_Group_free(&first), MPI_Comm_free(&inter), MPI_Comm_free(&half);
}

static void topologies(void) {
    int dims[2] = {0, 0}, coords[2], found, source, destination;
    MPI_Comm grid, row, graph;
    MPI_Dims_create(size, 2, dims);
    MPI_Cart_create(WORLD, 2, dims, (int[]){0, 1}, 1, &grid);
    MPI_Cart_coords(grid, rank, 2, coords);
    MPI_Cart_rank(grid, (int[]){coords[0], coords[1] - dims[1]}, &found);
    CHECK(found == rank);
    MPI_Cart_shift(grid, 0, 1, &source, &destination);
    CHECK(source == (coords[0] == 0 ? MPI_PROC_NULL : rank - dims[1]));
    MPI_Cart_sub(grid, (int[]){0, 1}, &row);
    CHECK(size_of(row) == dims[1] && rank_in(row) == coords[1]);
    MPI_Comm_free(&row), MPI_Comm_free(&grid);

    /* Each rank declares an edge of the ring that is not its own. */
    int from = (rank + 1) % size, to = (rank + 2) % size, in_weight, out_weight;
    MPI_Dist_graph_create(WORLD, 1, &from, (int[]){1}, &to, &from, MPI_INFO_NULL, 0, &graph);
    MPI_Dist_graph_neighbors(graph, 1, &source, &in_weight, 1, &destination, &out_weight);
    CHECK(source == (rank + size - 1) % size && in_weight == source && destination == from && out_weight == rank);
    MPI_Topo_test(graph, &found);
    CHECK(found == MPI_DIST_GRAPH);
    MPI_Comm_free(&graph);

    MPI_Graph_create(WORLD, 1, (int[]){2}, (int[]){0, 0}, 0, &graph);
    CHECK((graph == MPI_COMM_NULL) == (rank > 0));
    if (rank == 0) {
        MPI_Graph_neighbors_count(graph, 0, &found);
        CHECK(found == 2);
        MPI_Comm_free(&graph);
    }
}

static void mistakes(void) {
    MPI_Comm comm, world = WORLD;
    MPI_Group odd = of_parity(1);
    int number;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    CHECK_CLASS(MPI_Comm_free(&world), MPI_ERR_COMM);
    CHECK_CLASS(MPI_Intercomm_merge(WORLD, 0, &comm), MPI_ERR_COMM);
    CHECK_CLASS(MPI_Comm_remote_group(WORLD, &(MPI_Group){0}), MPI_ERR_COMM);
    CHECK_CLASS(MPI_Cartdim_get(WORLD, &number), MPI_ERR_TOPOLOGY);
    CHECK_CLASS(MPI_Cart_create(WORLD, 1, (int[]){size + 1}, (int[]){0}, 0, &comm), MPI_ERR_ARG);
    if (rank == 0 && size > 1) CHECK_CLASS(MPI_Comm_create(MPI_COMM_SELF, odd, &comm), MPI_ERR_GROUP);
    MPI_Group_free(&odd);
}

int main(void) {
    start();
    duplicates_keep_their_messages_apart();
    splits();
    from_groups();
#if MPI_VERSION >= 5
    from_a_session();
#endif
    if (size > 1) between_groups();
    topologies();
    mistakes();
    return MPI_Finalize();
}
