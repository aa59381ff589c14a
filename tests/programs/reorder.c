/* Topologies with `reorder`. Takes the two dimensions of a grid. For each constructor it prints the weight of the edges
   that leave a host, a package and an L3 cache. Every graph is that grid, with weights if it is distributed. */
#include "check.h"

enum { LEVELS = 3, HEAVY = 100, MOST = 64 };

static int dims[2], periods[2], nodes, place[LEVELS];

/* Numbers each of this rank's domains by the lowest rank in it, or -1 if the rank is within none. */
static void find_place(void) {
    const char *names[LEVELS] = {"Machine", "hwloc://Package", "L3Cache"};
    for (int level = 0; level < LEVELS; level++) {
        MPI_Comm domain;
        MPI_Info info;
        MPI_Info_create(&info);
        MPI_Info_set(info, "mpi_hw_resource_type", names[level]);
        MPI_Comm_split_type(WORLD, level ? MPI_COMM_TYPE_HW_GUIDED : MPI_COMM_TYPE_SHARED, 0, info, &domain);
        place[level] = -1;
        if (domain != MPI_COMM_NULL) MPI_Allreduce(&rank, &place[level], 1, MPI_INT, MPI_MIN, domain), MPI_Comm_free(&domain);
        MPI_Info_free(&info);
    }
}

/* Edges along the first dimension are the heavy ones. */
static int neighbours(int node, int *ranks, int *weights) {
    int count = 0;
    for (int other = 0; node < nodes && other < nodes; other++) {
        int rows = abs(node / dims[1] - other / dims[1]), columns = abs(node % dims[1] - other % dims[1]);
        if (rows + columns == 1) ranks[count] = other, weights[count++] = rows ? HEAVY : 1;
    }
    return count;
}

/* Checks that messages come from the right neighbours, and prints what they cross. Returns the new rank. */
static int judge(const char *name, MPI_Comm comm, int is_weighted) {
    if (comm == MPI_COMM_NULL) return MPI_UNDEFINED;
    int own[1 + LEVELS], theirs[4][1 + LEVELS], ranks[4], weights[4], cuts[LEVELS] = {0}, heard = 0;
    MPI_Comm_rank(comm, &own[0]);
    memcpy(own + 1, place, sizeof place), memset(theirs, -1, sizeof theirs);
    MPI_Neighbor_allgather(own, 1 + LEVELS, MPI_INT, theirs, 1 + LEVELS, MPI_INT, comm);
    int count = neighbours(own[0], ranks, weights);
    for (int edge = 0; edge < count; edge++)
        for (int slot = 0; slot < 4; slot++) {
            if (theirs[slot][0] != ranks[edge]) continue;
            heard++;
            for (int level = 0; level < LEVELS; level++)
                cuts[level] += !memcmp(theirs[slot] + 1, place, (level + 1) * sizeof(int)) ? 0 : is_weighted ? weights[edge] : 1;
        }
    CHECK(heard == count);
    MPI_Allreduce(MPI_IN_PLACE, cuts, LEVELS, MPI_INT, MPI_SUM, comm);
    if (own[0] == 0) printf("%s %d %d %d\n", name, cuts[0] / 2, cuts[1] / 2, cuts[2] / 2);
    MPI_Comm_free(&comm);
    return own[0];
}

/* The process that has become rank N has the edges that the old rank N gave, in their order. */
static void check_adjacent(MPI_Comm comm) {
    int node, in, out, is_weighted, ranks[4], weights[4], found[4][4];
    MPI_Comm_rank(comm, &node);
    int count = neighbours(node, ranks, weights);
    MPI_Dist_graph_neighbors_count(comm, &in, &out, &is_weighted);
    CHECK(in == count && out == count && is_weighted);
    MPI_Dist_graph_neighbors(comm, 4, found[0], found[1], 4, found[2], found[3]);
    for (int list = 0; list < 4; list++) CHECK(!memcmp(found[list], list % 2 ? weights : ranks, count * sizeof(int)));
}

int main(int argc, char **argv) {
    start();
    CHECK(argc == 3 && size <= MOST);
    dims[0] = atoi(argv[1]), dims[1] = atoi(argv[2]), nodes = dims[0] * dims[1];
    find_place();
    int index[MOST], degrees[MOST], all[MOST], edges[4 * MOST], weights[4 * MOST], mapped[2], count = 0;
    for (int node = 0; node < nodes; node++) {
        all[node] = node, degrees[node] = neighbours(node, edges + count, weights + count);
        index[node] = count += degrees[node];
    }

    /* The map calls are local, so ranks may make them one after another. */
    if (rank > 0) MPI_Recv(NULL, 0, MPI_INT, rank - 1, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Cart_map(WORLD, 2, dims, periods, &mapped[0]);
    MPI_Graph_map(WORLD, nodes, index, edges, &mapped[1]);
    if (rank + 1 < size) MPI_Send(NULL, 0, MPI_INT, rank + 1, 0, WORLD);

    MPI_Comm comm;
    MPI_Cart_create(WORLD, 2, dims, periods, 0, &comm);
    CHECK(judge("given", comm, 0) == (rank < nodes ? rank : MPI_UNDEFINED));
    MPI_Cart_create(WORLD, 2, dims, periods, 1, &comm);
    CHECK(judge("grid", comm, 0) == mapped[0]);
    MPI_Graph_create(WORLD, nodes, index, edges, 1, &comm);
    CHECK(judge("graph", comm, 0) == mapped[1]);
    MPI_Dist_graph_create(WORLD, rank == size - 1 ? nodes : 0, all, degrees, edges, weights, MPI_INFO_NULL, 1, &comm);
    judge("distributed", comm, 1);
    count = neighbours(rank, edges, weights);
    MPI_Dist_graph_create_adjacent(WORLD, count, edges, weights, count, edges, weights, MPI_INFO_NULL, 1, &comm);
    check_adjacent(comm);
    judge("adjacent", comm, 1);
    MPI_Finalize();
}
