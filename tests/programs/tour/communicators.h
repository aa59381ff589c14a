/* Groups, hints, graphs, and collectives among neighbours. */
#include "tour.h"

/* Whether a group consists of these ranks of the world. Frees the group. */
#define HOLDS(group, ...) holds(&group, (int[]){__VA_ARGS__}, sizeof((int[]){__VA_ARGS__}) / sizeof(int))

static int holds(MPI_Group *group, int *ranks, int count) {
    MPI_Group world, expected;
    int likeness;
    MPI_Comm_group(WORLD, &world), MPI_Group_incl(world, count, ranks, &expected), MPI_Group_compare(*group, expected, &likeness);
    MPI_Group_free(&world), MPI_Group_free(&expected), MPI_Group_free(group);
    return likeness == MPI_IDENT;
}

static void groups(void) {
    MPI_Group world, ends, upper, made;
    int place, places[3];
    MPI_Comm_group(WORLD, &world), MPI_Group_incl(world, 2, (int[]){2, 0}, &ends), MPI_Group_excl(world, 1, (int[]){0}, &upper);
    MPI_Group_rank(ends, &place), CHECK(place == (rank == 1 ? MPI_UNDEFINED : rank == 0));
    MPI_Group_translate_ranks(world, 3, (int[]){0, 1, MPI_PROC_NULL}, ends, places), CHECK(SAME(places, 1, MPI_UNDEFINED, MPI_PROC_NULL));
    MPI_Group_union(ends, upper, &made), CHECK(HOLDS(made, 2, 0, 1));
    MPI_Group_intersection(ends, upper, &made), CHECK(HOLDS(made, 2));
    MPI_Group_difference(ends, upper, &made), CHECK(HOLDS(made, 0));
    MPI_Group_range_excl(world, 1, (int[][3]){{2, 0, -2}}, &made), CHECK(HOLDS(made, 1));
    CHECK(HOLDS(upper, 1, 2) && HOLDS(ends, 2, 0) && HOLDS(world, 0, 1, 2));

    MPI_Comm side, inter;
    int is_inter;
    MPI_Comm_split(WORLD, !rank, 0, &side), MPI_Intercomm_create(side, 0, WORLD, !rank, 0, &inter);
    MPI_Comm_test_inter(side, &is_inter), CHECK(!is_inter);
    MPI_Comm_test_inter(inter, &is_inter), MPI_Comm_remote_group(inter, &made);
    CHECK(is_inter && (rank ? HOLDS(made, 0) : HOLDS(made, 1, 2)));
    MPI_Comm_free(&inter);

    char port[MPI_MAX_PORT_NAME] = "";
    if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, WORLD);
    if (rank == 0) MPI_Comm_accept(port, MPI_INFO_NULL, 0, side, &inter), MPI_Close_port(port);
    else MPI_Comm_connect(port, MPI_INFO_NULL, 0, side, &inter);
    MPI_Comm_remote_group(inter, &made), CHECK(rank ? HOLDS(made, 0) : HOLDS(made, 1, 2));
    MPI_Comm_disconnect(&inter), MPI_Comm_free(&side);
}

static int comm_says(MPI_Comm comm, const char *key, const char *expected) {
    MPI_Info info;
    MPI_Comm_get_info(comm, &info);
    return says(info, key, expected);
}

/* Hints do not pass to a duplicate, and setting one leaves the others. */
static void hints(void) {
    MPI_Info no_tag = info_of("mpi_assert_no_any_tag", "true"), exact = info_of("mpi_assert_exact_length", "true");
    MPI_Comm comm, copy;
    MPI_Info_set(exact, "mpi_memory_alloc_kinds", "cuda"), MPI_Info_set(exact, "colour", "red");
    MPI_Comm_dup_with_info(WORLD, no_tag, &comm), MPI_Comm_set_info(comm, exact), MPI_Comm_dup(comm, &copy);
    CHECK(comm_says(comm, "mpi_assert_no_any_tag", "true") && comm_says(comm, "mpi_assert_exact_length", "true"));
    CHECK(comm_says(comm, "mpi_memory_alloc_kinds", "mpi,system") && comm_says(comm, "colour", NULL));
    CHECK(comm_says(copy, "mpi_assert_no_any_tag", "false"));
    MPI_Comm_free(&copy);
#if MPI_VERSION >= 4
    MPI_Request request;
    MPI_Comm_idup_with_info(comm, exact, &copy, &request), await(&request);
    CHECK(comm_says(copy, "mpi_assert_no_any_tag", "false") && comm_says(copy, "mpi_assert_exact_length", "true"));
    MPI_Comm_free(&copy);
#endif
    MPI_Comm_free(&comm), MPI_Info_free(&no_tag), MPI_Info_free(&exact);
}

static void graphs(void) {
    int index[] = {1, 3}, edges[] = {1, 0, 1}, got[2][3], nodes, edge_count, place;
    MPI_Comm graph;
    MPI_Cart_map(WORLD, 1, (int[]){2}, (int[]){0}, &place), CHECK(place == (rank < 2 ? rank : MPI_UNDEFINED));
    MPI_Graph_map(WORLD, 2, index, edges, &place), CHECK(place == (rank < 2 ? rank : MPI_UNDEFINED));
    MPI_Graph_create(WORLD, 2, index, edges, 0, &graph);
    if (rank == 2) return CHECK(graph == MPI_COMM_NULL);
    MPI_Graphdims_get(graph, &nodes, &edge_count), MPI_Graph_get(graph, 2, 3, got[0], got[1]);
    CHECK(nodes == 2 && edge_count == 3 && SAME(got[0], 1, 3) && SAME(got[1], 1, 0, 1));
    MPI_Graph_neighbors(graph, 1, 2, got[0]), CHECK(SAME(got[0], 0, 1));
    MPI_Comm_free(&graph);
}

#if MPI_VERSION >= 4
#define PERSISTENTLY(Name, ...) MPI_##Name##_init(__VA_ARGS__, MPI_INFO_NULL, &request), MPI_Start(&request), await(&request), MPI_Request_free(&request)
#else
#define PERSISTENTLY(Name, ...) MPI_##Name(__VA_ARGS__)
#endif

#define IN_EACH_FORM(first, second, Name, name, ...) \
    for (int form = 0; form < 3; form++) { \
        int in[2] = {-1, -1}; \
        MPI_Request request; \
        if (form == 0) MPI_##Name(__VA_ARGS__); \
        else if (form == 1) MPI_I##name(__VA_ARGS__, &request), await(&request); \
        else PERSISTENTLY(Name, __VA_ARGS__); \
        CHECK(SAME(in, first, second)); \
    }

/* Each rank has two neighbours. From the first it gets block `a`, and from the second block `b`. */
static void exchange(MPI_Comm comm, int first, int a, int second, int b) {
    int out[2] = {10 * rank, 10 * rank + 1}, one = 10 * first, other = 10 * second;
    Count ones[] = {1, 1};
    Place forwards[] = {0, 1}, backwards[] = {1, 0};
    MPI_Aint bytes[] = {0, 4}, bytes_backwards[] = {4, 0};
    MPI_Datatype ints[] = {MPI_INT, MPI_INT};
    IN_EACH_FORM(one, other, Neighbor_allgather, neighbor_allgather, out, 1, MPI_INT, in, 1, MPI_INT, comm)
    IN_EACH_FORM(other, one, Neighbor_allgatherv, neighbor_allgatherv, out, 1, MPI_INT, in, ones, backwards, MPI_INT, comm)
    IN_EACH_FORM(one + a, other + b, Neighbor_alltoall, neighbor_alltoall, out, 1, MPI_INT, in, 1, MPI_INT, comm)
    IN_EACH_FORM(other + b, one + a, Neighbor_alltoallv, neighbor_alltoallv, out, ones, forwards, MPI_INT, in, ones, backwards, MPI_INT, comm)
    IN_EACH_FORM(other + b, one + a, Neighbor_alltoallw, neighbor_alltoallw, out, ones, bytes, ints, in, ones, bytes_backwards, ints, comm)
    MPI_Comm_free(&comm);
}

static void neighbours(void) {
    MPI_Comm comm;
    int sources, destinations, is_weighted, length, is_periodic, coordinate;
    MPI_Dist_graph_create_adjacent(WORLD, 2, (int[]){previous, previous}, (int[]){1, 2}, 2, (int[]){next, next}, (int[]){1, 2}, MPI_INFO_NULL, 0, &comm);
    MPI_Dist_graph_neighbors_count(comm, &sources, &destinations, &is_weighted);
    CHECK(sources == 2 && destinations == 2 && is_weighted);
    exchange(comm, previous, 0, previous, 1);
    /* What is sent downwards arrives from above, even where both neighbours are one process. */
    MPI_Cart_create(WORLD, 1, &size, (int[]){1}, 0, &comm);
    MPI_Cart_get(comm, 1, &length, &is_periodic, &coordinate), CHECK(length == size && is_periodic && coordinate == rank);
    exchange(comm, previous, 1, next, 0);
    MPI_Cart_create(SELF, 1, (int[]){1}, (int[]){1}, 0, &comm), exchange(comm, rank, 1, rank, 0);
    MPI_Cart_create(WORLD, 1, (int[]){2}, (int[]){1}, 0, &comm);
    if (rank < 2) exchange(comm, !rank, 1, !rank, 0);
}

static void communicators(void) { groups(), hints(), graphs(), neighbours(); }
